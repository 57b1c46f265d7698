#pragma once

#include <deque>

#include "orchestrator/protocol/messages.hpp"

namespace psrun {

/// A follower's milestones, which ride on every report until the coordinator has them.
class MilestoneQueue {
 public:
  void add(Time now, const Milestone& milestone) { waiting_.emplace_back(now, milestone); }

  void heard(std::int64_t count) {
    for (; first_ < count && !waiting_.empty(); ++first_) waiting_.pop_front();
  }

  /// Whether one report can carry them all.
  bool fits() const { return waiting_.size() <= kMostInAReport; }

  void describe(Time now, Report& report) const {
    report.first_milestone = first_;
    for (const auto& [at, milestone] : waiting_) {
      if (report.milestones.size() == kMostInAReport) break;
      report.milestones.emplace_back(milestone).ago = now - at;
    }
  }

  std::vector<Milestone> take(Time now) {
    std::vector<Milestone> all;
    for (; !waiting_.empty(); waiting_.pop_front(), ++first_)
      all.emplace_back(waiting_.front().second).ago = now - waiting_.front().first;
    return all;
  }

 private:
  static constexpr std::size_t kMostInAReport = 1024;

  std::deque<std::pair<Time, Milestone>> waiting_;
  std::int64_t first_ = 0;
};

}  // namespace psrun
