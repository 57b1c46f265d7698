// The messages between servers that hold copies of one slot.
#pragma once

#include "ps/protocol/messages.hpp"

namespace psrun::ps {

enum class PeerOp : uint32_t {
  // The entries of a slot's log, which every copy applies in the same order.
  kRequest,    // A client's, with its route.
  kDeparture,  // A trainer's.
  kLoaded,     // A piece of the tables that the primary has read from its disk.
  kDiskDone,   // The rest of a DiskResult.
  kAbandon,    // Drops any disk work that has begun, and any tables that wait to be adopted.

  kApplied,  // To the primary: the sender has the entries up to `position`.

  // Making a copy.
  kWantPiece,  // To the primary: the joining server has room for one more.
  kTables,     // A piece of the tables.
  kState,      // A piece of all else that the core knows.
  kInstall,    // That was all, as of `position`.

  // A channel's own.
  kProbe,   // Has everything up to `sequence` arrived?
  kHeard,   // Yes.
  kResend,  // No.
};

constexpr bool is_entry(PeerOp op) { return op <= PeerOp::kAbandon; }

struct Envelope {
  static constexpr uint64_t kMark = UINT64_MAX - 2;  // No request begins with it.

  uint64_t mark = kMark;
  uint64_t job = 0;
  uint32_t epoch = 0;
  uint32_t from = 0;
  int32_t from_life = 0;
  int32_t to_life = 0;
  uint64_t sequence = 0;
  uint64_t heard = 0;  // The sender has all of the receiver's messages up to this one.
};

struct PeerMessage {
  PeerOp op = PeerOp::kApplied;
  uint64_t position = 0;
  Route route;
  Request payload;  // A request, or whatever else the message carries in its body.

  uint32_t slot = 0;
  uint32_t term = 0;  // This and `join` are as the sender knows them.
  uint32_t join = 0;
  uint64_t committed = 0;  // Every holder has the entries up to this one.
  Envelope envelope;

  // They make the first frame. An empty one follows, and then the payload.
  auto fields() { return std::tie(envelope, op, position, route, slot, term, join, committed); }

  static bool begins_with(const Frame& frame) {
    return frame.size() >= sizeof(Envelope) && frame.at<Envelope>(0)->mark == Envelope::kMark;
  }

  // None if it is malformed.
  static std::optional<PeerMessage> from(const Frame& first, Request payload) try {
    auto message = unpacked<PeerMessage>(first.bytes());
    message.payload = std::move(payload);
    return message;
  } catch (const Error&) {
    return std::nullopt;
  }

  size_t size() const { return sizeof *this + payload.head.size() + payload.body.size(); }
};

}  // namespace psrun::ps
