// Who the job's trainers are now, for a trainer that can outlive a change among them.
#pragma once

#include <sstream>

#include <psrun/sdk.hpp>
#include <psrun/view_file.hpp>

namespace psrun {

struct Membership {
  int epoch = 0;  // Goes up when a trainer comes, goes or is replaced.
  int index = 0;  // Among `trainers`. It is -1 once this one's node leaves, and in other roles.
  int trainer_count = 1;
  std::vector<std::string> trainers;  // Their endpoints, the oldest first.
};

// Calling it declares that this process need not be restarted when nodes come or go, and it must
// then be called within --grace of each change. It is cheap enough for every step.
inline Membership membership() {
  static std::mutex mutex;
  static sdk_detail::ViewFile file;
  static const std::optional<Identity> self = identity();
  static std::optional<Membership> now;
  if (!self) return {};
  const std::lock_guard lock(mutex);
  const int taken_up = now ? now->epoch : -1;
  if (const auto text = file.read_if_new()) {
    now = {.index = -1, .trainer_count = 0};
    std::istringstream lines(*text);
    for (std::string kind, name, life, endpoint, rest; lines >> kind; std::getline(lines, rest)) {
      if (kind == "epoch") lines >> now->epoch;
      if (kind != "trainer") continue;
      lines >> name >> life >> endpoint;
      if (name == self->name) now->index = now->trainer_count;
      now->trainers.push_back(endpoint);
      ++now->trainer_count;
    }
  } else if (!now) {
    now = {0, self->role == "trainer" ? self->index : -1, self->trainer_count, self->trainers};
  }
  if (now->epoch != taken_up) sdk_detail::Health::instance().member(now->epoch);
  return *now;
}

}  // namespace psrun
