#include "planner/slots.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"

namespace psrun {
namespace {

std::vector<int> carriers(const JobSpec& spec) {
  std::vector<int> ranks = spec.find_role(kTrainerRole)->nodes;
  if (!ranks.empty()) return ranks;
  ranks.resize(spec.cluster.node_count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// `shares` has an entry for each rank.
void place(const std::vector<int>& shares, JobSpec& spec) {
  RoleSpec& trainers = *spec.find_role(kTrainerRole);
  const std::vector<int> ranks = carriers(spec);
  const int first = shares[ranks.front()];
  if (std::ranges::all_of(ranks, [&](int rank) { return shares[rank] == first; })) {
    trainers.count = {first, Count::Per::kNode};
    return;
  }
  for (const int rank : ranks)
    trainers.endpoints.insert(trainers.endpoints.end(), shares[rank], {spec.cluster.hosts[rank]});
}

}  // namespace

void take_all_slots(const std::vector<Slots>& slots, JobSpec& spec) {
  int total = 0;
  for (const int rank : carriers(spec)) total += slots[rank].count;
  if (total > kMaxProcesses)
    throw usage_error(cat(total, " slots are over the limit of ", kMaxProcesses, " a job"));
  spec.find_role(kTrainerRole)->count = {total};
  fill_slots(slots, spec);
}

void fill_slots(const std::vector<Slots>& slots, JobSpec& spec) {
  const Count count = spec.find_role(kTrainerRole)->count;
  if (count.per != Count::Per::kJob) return;
  const std::vector<int> ranks = carriers(spec);
  std::vector<int> shares(slots.size());
  int left = count.number;
  for (const int rank : ranks) {
    shares[rank] = std::min(left, slots[rank].count);
    left -= shares[rank];
  }
  const auto has_room = [&](int rank) { return shares[rank] < slots[rank].most; };
  while (left > 0) {
    const bool all_full = std::ranges::none_of(ranks, has_room);
    for (const int rank : ranks) {
      if (left == 0 || !(all_full || has_room(rank))) continue;
      ++shares[rank];
      --left;
    }
  }
  place(shares, spec);
}

Strings overfilled_hosts(const std::vector<Slots>& slots, const JobSpec& spec,
                         const Machine& machine) {
  Strings hosts;
  for (const int rank : carriers(spec)) {
    const int count =
        count_on_node(spec, *spec.find_role(kTrainerRole), spec.cluster.position(rank), machine);
    if (count <= slots[rank].count) continue;
    hosts.push_back(cat(spec.cluster.hosts[rank], " (", count, " in ",
                        counted(slots[rank].count, "slot"), ")"));
  }
  return hosts;
}

}  // namespace psrun
