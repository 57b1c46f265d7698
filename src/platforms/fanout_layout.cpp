#include "platforms/fanout_layout.hpp"

#include <algorithm>

#include "base/names.hpp"
#include "platforms/query.hpp"

namespace psrun {

FanoutLayout::FanoutLayout(const PlatformQuery& query, Strings hosts)
    : hosts_(std::move(hosts)), range_(range_asked_for(query.flags)) {
  const auto count = static_cast<int>(hosts_.size());
  // N:N with no host to spare is N.
  if (range_ && range_->least == range_->most && count == range_->most) range_.reset();
  if (!range_) return;
  if (count < range_->least) {
    throw query.flags.error("nnodes", cat("the job has only ", counted(count, "host"),
                                          "; add more, or lower the range"));
  }
  if (is_loopback(hosts_.front()) && !std::ranges::all_of(hosts_, is_loopback)) {
    throw usage_error(cat(hosts_.front(), " is a loopback address, at which the other hosts ",
                          "cannot find the job; list this machine by its network address"));
  }
  // So that the job starts once all hosts are there, and waits for no others.
  range_->most = std::min(range_->most, count);
}

FlagValues FanoutLayout::flags_of(int node) const {
  if (!range_) return {{"cluster_node_ips", join(hosts_, ",")}, {"node_ip", hosts_[node]}};
  // 1:1 would be no range.
  FlagValues flags = {{"master", hosts_.front()},
                      {"node_ip", hosts_[node]},
                      {"nnodes", cat(range_->least, ":", std::max(range_->most, 2))}};
  if (hosts_.size() == 1) flags["last_call"] = "0";
  if (node < range_->most) flags["rank"] = cat(node);
  return flags;
}

void FanoutLayout::imagine_first_node(Platform& platform) const {
  (range_ ? platform.overrides : platform.defaults) = flags_of(0);
  platform.override_origin = "--";
}

void check_fanout_range(const JobSpec& spec) {
  if (spec.cluster.elastic() || !spec.cluster.hosts.empty()) return;
  throw usage_error(
      "--nnodes: this job cannot be resized; give counts for each node, or drop the range");
}

}  // namespace psrun
