#pragma once

#include "orchestrator/protocol/messages.hpp"

namespace psrun {

/// A node's line to its leader: sequence numbers, heartbeats and signs of loss.
class LeaderLink {
 public:
  LeaderLink(const Timeouts& limits, Time now) : limits_(limits), heard_at_(now) {}

  bool joined() const { return leader_ != 0; }

  /// Whoever answers first is the leader. False if the directive is another's, or is stale.
  bool accept(Time now, const Directive& directive) {
    if (!joined()) leader_ = directive.leader;
    if (directive.leader != leader_ || directive.sequence <= newest_heard_) return false;
    newest_heard_ = directive.sequence;
    // Only an answer counts, so that a node whose reports get lost stops when the leader gives up
    // on it.
    if (std::exchange(answered_, directive.heard) != directive.heard) heard_at_ = now;
    if (directive.heard > sent_before_drop_) dropped_at_ = kNever;
    // The leader's quorum rests on these echoes.
    if (directive.lease) beat_at_ = now;
    return true;
  }

  /// The next to answer is a new leader, or the old one on a new connection.
  void start_over(Time now) {
    leader_ = newest_heard_ = 0;
    heard_at_ = beat_at_ = now;
    dropped_at_ = kNever;
  }

  /// The sequence number for a report that goes out now.
  std::uint64_t send(Time now) {
    beat_at_ = now + heartbeat_interval(limits_);
    return ++sent_;
  }

  void dropped(Time now) {
    if (!joined() || dropped_at_ != kNever) return;
    dropped_at_ = beat_at_ = now;
    sent_before_drop_ = sent_;
  }

  void resume(Time now) { heard_at_ = now; }
  void redialled(Time now) { redial_after_ = now + 5s; }

  Time beat_at() const { return beat_at_; }
  Time redial_at() const {
    return std::max(heard_at_ + 4 * heartbeat_interval(limits_), redial_after_);
  }
  Time dead_at() const { return after(dropped_at_, kReconnectWait); }
  Time silent_at() const { return after(heard_at_, silence_limit(limits_)); }

 private:
  const Timeouts& limits_;
  NodeId leader_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t sent_before_drop_ = 0;
  std::uint64_t newest_heard_ = 0;
  std::uint64_t answered_ = 0;
  Time heard_at_;
  Time beat_at_{};
  Time redial_after_{};
  Time dropped_at_ = kNever;
};

}  // namespace psrun
