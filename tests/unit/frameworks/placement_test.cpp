// How devices, cores and MPI ranks are dealt.

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "orchestrator/bootstrap/pmi1.hpp"
#include "planner/role_environment.hpp"
#include "unit/jobs.hpp"

namespace psrun {
namespace {

Strings devices_dealt(const Strings& gpus, int trainers) {
  JobSpec spec = job_of(0, trainers);
  spec.roles[1].gpus = gpus;
  const Plan plan = plan_of(spec);
  const Machine machine;
  Strings dealt;
  for (const PlannedProcess& process : plan.processes) {
    dealt.push_back(process_variables({spec, plan, machine}, process, 0)["CUDA_VISIBLE_DEVICES"]);
  }
  return dealt;
}

TEST(Devices, AreDealtInBlocksOrSharedInTurn) {
  EXPECT_EQ(devices_dealt({"0", "1", "2", "3"}, 2), (Strings{"0,1", "2,3"}));
  EXPECT_EQ(devices_dealt({"4", "6"}, 3), (Strings{"4", "6", "4"}));
}

TEST(Devices, AreChosenByNameOrElseByPosition) {
  EXPECT_EQ(select_gpus({"2", "1"}, {"1", "2", "5"}), (Strings{"2", "1"}));
  EXPECT_EQ(select_gpus({"0", "2"}, {"1", "2", "5"}), (Strings{"1", "5"}));
  EXPECT_EQ(select_gpus({"1"}, {"GPU-a", "GPU-b"}), Strings{"GPU-b"});
  EXPECT_EQ(select_gpus({"all"}, {"3", "4"}), (Strings{"3", "4"}));
  EXPECT_THROW(select_gpus({"2"}, {"0", "1"}), Error);
}

TEST(Devices, AreNeededOnlyWhereTheirRoleRuns) {
  JobSpec spec = job_of(1, 1, 2);
  spec.roles[1].count.per = Count::Per::kGpu;
  spec.roles[1].nodes = {1};
  EXPECT_NO_THROW(check_devices(spec, {0, 2}, {}));
  EXPECT_THROW(check_devices(spec, {1, 2}, {}), Error);
}

TEST(Cores, AreSplitWithoutOverlapAndThreadsFollowTheQuota) {
  JobSpec spec = job_of(1, 2);
  spec.bind = "cores";
  const Plan plan = plan_of(spec);
  const Machine machine{.cores = {0, 2, 4, 6, 8, 10, 12}, .usable_cores = 4};
  const AttemptContext context{spec, plan, machine};
  std::vector<std::vector<int>> cores;
  for (const PlannedProcess& process : plan.processes) cores.push_back(cores_of(context, process));
  EXPECT_EQ(cores, (std::vector<std::vector<int>>{{0, 2}, {4, 6}, {8, 10, 12}}));
  EXPECT_EQ(shared_variables(context)["OMP_NUM_THREADS"], "1");
  spec.roles[1].count.per = Count::Per::kCpu;
  EXPECT_EQ(count_on_node(spec, spec.roles[1], {}, machine), 4);
}

std::string ask(Pmi1& pmi, ProcessId rank, const std::string& line) {
  Actions out;
  pmi.handle(rank, line, out);
  return out.empty() ? "" : std::get<action::BootstrapReply>(out.front()).line;
}

TEST(Pmi1, TheMappingSaysWhichRanksShareANode) {
  const auto mapping = [](const JobSpec& spec) {
    Pmi1 pmi(plan_of(spec), 0);
    return split(ask(pmi, 0, "cmd=get kvsname=psrun key=PMI_process_mapping"), '=').back();
  };
  EXPECT_EQ(mapping(job_of(0, 6, 3)), "(vector,(0,3,2))");
  EXPECT_EQ(mapping(job_of(0, 3, 2)), "(vector,(0,1,2),(1,1,1))");
  EXPECT_EQ(mapping(job_of(2, 4, 2)), "(vector,(0,2,1),(0,2,2))");
}

TEST(Pmi1, ABarrierWaitsForEveryLocalRankAndIsPassedOnce) {
  const JobSpec spec = job_of(0, 4, 2);
  Pmi1 pmi(plan_of(spec), 0);
  ask(pmi, 0, "cmd=put kvsname=psrun key=near value=a b=c");
  EXPECT_EQ(ask(pmi, 0, "cmd=barrier_in"), "");
  EXPECT_FALSE(pmi.waiting_fence());
  ask(pmi, 1, "cmd=barrier_in");
  EXPECT_EQ(pmi.waiting_fence().value_or(Fence()).entries.at(0).second, "a b=c");

  Actions out;
  const Fence fence{1, {{"far", "d"}}};
  pmi.pass(fence, out);
  EXPECT_TRUE(ask(pmi, 1, "cmd=get key=far").ends_with("value=d"));
  ask(pmi, 0, "cmd=barrier_in");
  pmi.pass(fence, out);
  EXPECT_EQ(out.size(), 2);
}

TEST(Pmi1, ManyNodesShareTheLimitOfAFence) {
  const auto refusal = [](int nodes, std::size_t bytes) {
    Actions out;
    Pmi1 pmi(plan_of(job_of(0, nodes, nodes)), 0);
    const std::string request = "cmd=pmix_fence value=" + std::string(2 * bytes, '0');
    return pmi.handle(0, request, out).value_or(reason::Aborted()).call;
  };
  EXPECT_EQ(refusal(2, 512 << 10), "");
  EXPECT_EQ(refusal(2, 513 << 10), "PMIx_Fence with over 512 KiB, and so fails");
  EXPECT_EQ(refusal(96, 128 << 10), "");
  EXPECT_EQ(refusal(96, 129 << 10), "PMIx_Fence with over 128 KiB, and so fails");
}

TEST(Pmi1, WhatItCannotDoGetsAnAnswerAndNotSilence) {
  const JobSpec spec = job_of(0, 1);
  Pmi1 pmi(plan_of(spec), 0);
  for (const std::string& line :
       Strings{"cmd=init pmi_version=2", "cmd=get key=absent", "cmd=publish_name service=a",
               "endcmd", "cmd=put key=k value=" + std::string(2000, 'v')}) {
    EXPECT_TRUE(contains(ask(pmi, 0, line), "rc=-1")) << line;
  }
  Actions out;
  EXPECT_EQ(pmi.handle(0, "cmd=abort exitcode=-1", out).value_or(reason::Aborted()).code, 255);
}

}  // namespace
}  // namespace psrun
