#include <gtest/gtest.h>

#include <map>
#include <set>

#include "orchestrator/leader/survival/slot_placement.hpp"
#include "unit/jobs.hpp"

namespace psrun {
namespace {

struct Servers {
  Servers(int nodes, int on_each, int copies) : spec(job_of(nodes * on_each, 1, nodes)) {
    spec.replicas = copies;
    plan = make_plan(spec, imagine_roster(spec, {}));
    for (const PlannedProcess& server : plan.of_role(spec, kServerRole))
      view.servers.push_back({server.id});
    placement::deal_slots(spec, plan, view);
  }

  /// Every copy that is begun gets done.
  void settle() {
    for (std::vector<Slot> before; view.slots != before;) {
      before = view.slots;
      placement::move_on(view);
      for (int slot = 0; slot < std::ssize(view.slots); ++slot)
        placement::add_holder({slot, view.slots[slot].join}, view);
    }
  }

  JobSpec spec;
  Plan plan;
  View view;
};

TEST(Slots, CopiesAreOnDifferentNodesAndEvenlySpread) {
  for (int nodes = 1; nodes <= 6; ++nodes) {
    for (int on_each = 1; on_each <= 4; ++on_each) {
      for (int copies = 1; copies <= std::min(3, nodes * on_each); ++copies) {
        const Servers job(nodes, on_each, copies);
        std::map<ProcessId, int> held;
        for (int index = 0; const Slot& slot : job.view.slots) {
          std::set<int> hosts;
          for (const ProcessId holder : slot.holders) {
            hosts.insert(job.plan.processes[holder].node);
            ++held[holder];
          }
          EXPECT_EQ(slot.holders.front(), index++) << "a fixed job's saves stay where they were";
          EXPECT_EQ(std::ssize(std::set(slot.holders.begin(), slot.holders.end())), copies);
          EXPECT_EQ(std::ssize(hosts), std::min(copies, nodes));
        }
        for (const auto& [server, count] : held) EXPECT_LE(count, copies + 1) << nodes << on_each;
      }
    }
  }
}

TEST(Slots, ABackupTakesOverAndGivesTheSlotBackOnceItIsCopied) {
  Servers job(3, 1, 2);
  const std::vector<Slot> first = job.view.slots;
  placement::drop_copies_of(0, job.view);
  EXPECT_EQ(job.view.slots[0].holders, std::vector{first[0].holders[1]});
  EXPECT_EQ(job.view.slots[0].term, 1);
  placement::move_on(job.view);
  placement::add_holder({0, job.view.slots[0].join - 1}, job.view);
  EXPECT_EQ(job.view.slots[0].joining, 0) << "word of an earlier copy counts for nothing";
  job.settle();
  for (int slot = 0; slot < 3; ++slot) EXPECT_EQ(job.view.slots[slot].holders, first[slot].holders);
  EXPECT_EQ(job.view.slots[0].term, 2);
}

TEST(Slots, AFixedJobsSaveWaitsForASlotThatIsAwayUnlessTheJobIsEnding) {
  Servers job(3, 1, 2);
  const auto waits = [&] { return placement::awaits_home(job.spec, job.view, job.view.slots[0]); };
  EXPECT_FALSE(waits());
  placement::drop_copies_of(0, job.view);
  EXPECT_TRUE(waits());
  job.view.is_ending = true;
  EXPECT_FALSE(waits());
  job.view.is_ending = false;
  job.spec.cluster.min_nodes = 1;
  EXPECT_FALSE(waits());
}

TEST(Slots, AllMoveOffAServerThatLeavesAndNoOthersMove) {
  Servers job(4, 1, 1);
  job.view.servers[1].leaves = true;
  placement::balance(job.spec, job.plan, job.view);
  job.settle();
  for (int slot = 0; slot < 4; ++slot)
    EXPECT_EQ(job.view.slots[slot].holders.front() == slot, slot != 1);
}

}  // namespace
}  // namespace psrun
