#include "orchestrator/leader/survival/slot_placement.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace psrun::placement {
namespace {

using Servers = std::vector<ProcessId>;

bool among(const Servers& servers, ProcessId server) {
  return std::ranges::count(servers, server) > 0;
}

/// A step costs a message for each slot, so an elastic job has only enough of them to double.
int slot_count(const JobSpec& spec, int nodes, int servers) {
  constexpr int kLeastRoom = 4;
  const int room = std::min(spec.cluster.node_count, std::max(kLeastRoom, 2 * nodes));
  return servers * ((room + nodes - 1) / nodes);
}

class Balancer {
 public:
  Balancer(const JobSpec& spec, const Plan& plan, View& view) : plan_(plan), slots_(view.slots) {
    for (const Member& server : view.servers) {
      if (server.leaves || server.stage == Member::Stage::kExcused) continue;
      load_[server.process] = 0;
      nodes_.insert(node_of(server.process));
    }
    copies_ = std::min<std::size_t>(spec.replicas, load_.size());
  }

  void run() {
    for (Slot& slot : slots_) keep_what_may_stay(slot.wanted);
    for (Slot& slot : slots_) {
      while (slot.wanted.size() < copies_) ++load_[slot.wanted.emplace_back(best_for(slot.wanted))];
    }
    while (copies_ > 0 && (even_out_copies() || even_out_primaries())) continue;
  }

 private:
  int node_of(ProcessId server) const { return plan_.processes[server].node; }

  std::ptrdiff_t neighbours(ProcessId server, const Servers& others) const {
    return std::ranges::count(others, node_of(server), [this](ProcessId s) { return node_of(s); });
  }

  void keep_what_may_stay(Servers& wanted) {
    for (const ProcessId server : std::exchange(wanted, {})) {
      const bool crowds = nodes_.size() >= copies_ && neighbours(server, wanted) > 0;
      if (load_.contains(server) && !crowds) ++load_[wanted.emplace_back(server)];
    }
  }

  /// On another node if possible, and then the emptiest. Among equals, the next after the primary.
  ProcessId best_for(const Servers& others) const {
    const auto cost = [&](const auto& entry) {
      const auto [server, load] = entry;
      return std::tuple(among(others, server), neighbours(server, others), load,
                        !others.empty() && server < others.front());
    };
    return std::ranges::min_element(load_, {}, cost)->first;
  }

  /// Only backups move, if there are any, so that a job of a fixed size keeps its primaries.
  bool even_out_copies() {
    const int least = std::ranges::min_element(load_, {}, [](auto& e) { return e.second; })->second;
    bool moved = false;
    for (Slot& slot : slots_) {
      ProcessId& last = slot.wanted.back();
      if (load_[last] < least + 2) continue;
      const Servers others(slot.wanted.begin(), slot.wanted.end() - 1);
      const ProcessId best = best_for(others);
      if (load_[last] < load_[best] + 2) continue;
      --load_[std::exchange(last, best)];
      ++load_[best];
      moved = true;
    }
    return moved;
  }

  bool even_out_primaries() {
    std::map<ProcessId, int> led;
    for (const Slot& slot : slots_) ++led[slot.wanted.front()];
    bool swapped = false;
    for (Slot& slot : slots_) {
      ProcessId& primary = slot.wanted.front();
      ProcessId& idlest =
          *std::ranges::min_element(slot.wanted, {}, [&](auto s) { return led[s]; });
      if (led[primary] < led[idlest] + 2) continue;
      --led[primary];
      ++led[idlest];
      std::swap(primary, idlest);
      swapped = true;
    }
    return swapped;
  }

  const Plan& plan_;
  std::vector<Slot>& slots_;
  std::map<ProcessId, int> load_;  ///< Copies on each server that may hold any.
  std::set<int> nodes_;
  std::size_t copies_ = 0;
};

/// A copy in progress dies with its primary.
void begin_term(Slot& slot) {
  ++slot.term;
  slot.joining = kNoProcess;
}

}  // namespace

void deal_slots(const JobSpec& spec, const Plan& plan, View& view) {
  const auto servers = static_cast<int>(view.servers.size());
  for (int i = 0; i < slot_count(spec, plan.founders, servers); ++i)
    view.slots.push_back({.wanted = {view.servers[i % servers].process}});
  balance(spec, plan, view);
  for (Slot& slot : view.slots) slot.holders = slot.wanted;
}

void balance(const JobSpec& spec, const Plan& plan, View& view) {
  Balancer(spec, plan, view).run();
}

void drop_copies_of(ProcessId server, View& view) {
  for (Slot& slot : view.slots) {
    if (slot.joining == server) slot.joining = kNoProcess;
    if (slot.holders.front() == server) begin_term(slot);
    if (slot.holders.size() > 1) std::erase(slot.holders, server);
  }
}

void add_holder(const Copied& copied, View& view) {
  if (copied.slot < 0 || copied.slot >= std::ssize(view.slots)) return;
  Slot& slot = view.slots[copied.slot];
  if (slot.joining != kNoProcess && slot.join == copied.join)
    slot.holders.push_back(std::exchange(slot.joining, kNoProcess));
}

bool awaits_home(const JobSpec& spec, const View& view, const Slot& slot) {
  return !spec.cluster.elastic() && !view.is_ending && !slot.wanted.empty() &&
         slot.holders.front() != slot.wanted.front();
}

void move_on(View& view) {
  std::set<ProcessId> ended;
  for (const Member& server : view.servers) {
    if (server.has_ended()) ended.insert(server.process);
  }
  for (Slot& slot : view.slots) {
    Servers lacking = slot.wanted;
    std::erase_if(lacking, [&](ProcessId server) { return among(slot.holders, server); });
    if (lacking.empty() && !slot.wanted.empty()) {
      if (slot.holders.front() != slot.wanted.front()) begin_term(slot);
      slot.holders = slot.wanted;
    }
    std::erase_if(lacking, [&](ProcessId server) { return ended.contains(server); });
    if (among(lacking, slot.joining)) continue;
    slot.joining = lacking.empty() ? kNoProcess : lacking.front();
    if (!lacking.empty()) ++slot.join;
  }
}

}  // namespace psrun::placement
