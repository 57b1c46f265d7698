#pragma once

#include "orchestrator/events.hpp"

namespace psrun {

/// Tells the user whom the job waits for: not at once, not too often, and only if that has changed.
class WaitingNotice {
 public:
  /// Nothing stands for the leader.
  using Awaited = std::optional<MissingNodes>;

  explicit WaitingNotice(Time now) : not_before_(now + 500ms) {}

  Time due(const Awaited& awaited) const {
    const bool is_news = !(awaited && awaited->count == 0) && !(said_ && *said_ == awaited);
    return is_news ? not_before_ : kNever;
  }

  job_event::Waiting say(Time now, const Awaited& awaited) {
    said_.emplace(awaited);
    not_before_ = now + 2s;
    return {awaited};
  }

 private:
  Time not_before_;
  std::optional<Awaited> said_;
};

}  // namespace psrun
