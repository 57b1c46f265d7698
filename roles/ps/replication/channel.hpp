#pragma once

#include <deque>
#include <utility>

#include "ps/protocol/peer_messages.hpp"

namespace psrun::ps {

// The messages between two servers, for one life of each. A broken connection loses some without a
// word, so each is kept until the other side has it, and is taken only in its turn.
class Channel {
 public:
  using Messages = std::vector<PeerMessage>;

  // Each gives what to send.
  PeerMessage send(PeerMessage message) {
    message.envelope = {.sequence = ++sent_, .heard = heard_};
    return unheard_.emplace_back(std::move(message));
  }

  // Asking costs less than sending again to a server that is only slow.
  Messages tick() {
    const uint64_t earlier = std::exchange(sent_by_last_tick_, sent_);
    if (unheard_.empty() || unheard_.front().envelope.sequence > earlier) return {};
    return {signal(PeerOp::kProbe)};
  }

  // `is_next` says whether the message is to be acted on.
  Messages receive(const PeerMessage& message, bool& is_next) {
    const Envelope& envelope = message.envelope;
    while (!unheard_.empty() && unheard_.front().envelope.sequence <= envelope.heard) {
      unheard_.pop_front();
    }
    is_next = message.op < PeerOp::kProbe && envelope.sequence == heard_ + 1;
    heard_ += is_next;
    if (message.op == PeerOp::kResend) return {unheard_.begin(), unheard_.end()};
    if (message.op != PeerOp::kProbe) return {};
    return {signal(envelope.sequence > heard_ ? PeerOp::kResend : PeerOp::kHeard)};
  }

 private:
  PeerMessage signal(PeerOp op) const {
    return {.op = op, .envelope = {.sequence = sent_, .heard = heard_}};
  }

  std::deque<PeerMessage> unheard_;
  uint64_t sent_ = 0;
  uint64_t sent_by_last_tick_ = 0;
  uint64_t heard_ = 0;
};

}  // namespace psrun::ps
