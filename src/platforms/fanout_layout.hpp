#pragma once

#include "platforms/platform.hpp"

namespace psrun {

/// How a fan-out tells its nodes where they are: by the list of hosts or, in an elastic job, by the
/// first host and their own place in the list.
class FanoutLayout {
 public:
  /// Throws a usage error if the hosts cannot make a job of that range.
  FanoutLayout(const PlatformQuery& query, Strings hosts);

  /// Absent if the job keeps its size and its nodes.
  const std::optional<NodeRange>& range() const { return range_; }

  FlagValues flags_of(int node) const;

  /// For --dry_run: the first of the nodes that would be started.
  void imagine_first_node(Platform& platform) const;

 private:
  Strings hosts_;
  std::optional<NodeRange> range_;
};

/// Where a job cannot be resized, N:N would pass for N and its spares be turned away. Throws a
/// usage error.
void check_fanout_range(const JobSpec& spec);

}  // namespace psrun
