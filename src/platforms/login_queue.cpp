#include "platforms/login_queue.hpp"

#include <algorithm>

namespace psrun {

std::optional<std::size_t> LoginQueue::take(Time now) {
  if (now < next_deadline()) return std::nullopt;
  std::erase_if(pending_, [now](const auto& entry) { return entry.second <= now; });
  const std::size_t node = waiting_.extract(waiting_.begin()).value().second;
  pending_[node] = now + kSlowLogin;
  ++tries_[node];
  return node;
}

bool LoginQueue::retry(Time now, std::size_t node) {
  pending_.erase(node);
  if (tries_[node] >= kTries) return false;
  waiting_.emplace(now + std::min<Duration>(50ms * (1 << tries_[node]), kSlowLogin), node);
  return true;
}

Time LoginQueue::next_deadline() const {
  if (waiting_.empty()) return kNever;
  Time room_at = pending_.size() < kAtOnce ? Time() : kNever;
  for (const auto& [node, until] : pending_) room_at = std::min(room_at, until);
  return std::max(room_at, waiting_.begin()->first);
}

}  // namespace psrun
