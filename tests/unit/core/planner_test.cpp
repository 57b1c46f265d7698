#include <gtest/gtest.h>

#include <set>

#include "base/error.hpp"
#include "planner/frameworks/framework.hpp"
#include "planner/location.hpp"
#include "planner/role_environment.hpp"
#include "sim/scenario.hpp"
#include "unit/jobs.hpp"
#include "unit/refusal.hpp"

namespace psrun {
namespace {

using Ports = std::vector<std::vector<int>>;

TEST(Placement, DealsInBlocksWithExtrasFirst) {
  std::vector<int> nodes;
  for (const PlannedProcess& process : plan_of(job_of(2, 5, 3)).processes)
    nodes.push_back(process.node);
  EXPECT_EQ(nodes, (std::vector{0, 1, 0, 0, 1, 1, 2}));
}

TEST(Placement, AnyJobGetsUniqueEndpointsAndContiguousIndices) {
  sim::Random random(3);
  for (int round = 0; round < 300; ++round) {
    const int servers = random.below(20);
    const int trainers = 1 + random.below(40);
    const JobSpec spec = job_of(servers, trainers, 1 + random.below(9));
    const Plan plan = plan_of(spec);
    ASSERT_EQ(std::ssize(plan.of_role(spec, kServerRole)), servers);
    ASSERT_EQ(std::ssize(plan.of_role(spec, kTrainerRole)), trainers);
    std::set<std::string> endpoints = {plan.meeting.text()};
    for (const PlannedProcess& process : plan.processes) {
      ASSERT_TRUE(endpoints.insert(process.endpoint.text()).second);
      ASSERT_EQ(plan.find(process.name), &process);
      if (process.index > 0) {
        ASSERT_LE(plan.processes[process.id - 1].node, process.node);
      }
    }
    ASSERT_EQ(plan.find(cat("pserver.", servers)), nullptr);
  }
}

TEST(Placement, FollowsTheAttemptsSizeAndNotTheOneAskedFor) {
  const JobSpec spec = job_of(0, 6, 3);
  const auto any = [](int, bool) { return true; };
  const Plan plan =
      make_plan(spec, {make_offer(spec, {0, 2}, {}, any), make_offer(spec, {1, 2}, {}, any)});
  const Machine machine;
  Environment variables = shared_variables({spec, plan, machine});
  EXPECT_EQ(plan.by_node[1].size(), 3U);
  EXPECT_EQ(variables["PSRUN_NODE_COUNT"], "2");
  EXPECT_EQ(variables["PADDLE_NNODES"], "2");
}

TEST(Placement, ARankIsNotAnId) {
  JobSpec spec = job_of(2, 3, 2);
  spec.framework = &find_framework("torch");
  spec.roles[0].in_world = false;
  const Plan plan = plan_of(spec);
  const Machine machine;
  EXPECT_FALSE(process_variables({spec, plan, machine}, plan.processes[1], 0).contains("RANK"));
  EXPECT_EQ(process_variables({spec, plan, machine}, plan.processes[4], 0)["RANK"], "2");
  EXPECT_EQ(plan.local_world_sizes, (std::vector{2, 1}));
}

TEST(Ports, SkipThoseThatAreTakenOrPaddlesOwn) {
  const auto odd = [](int port, bool) { return port % 2 == 1; };
  EXPECT_EQ(make_offer(job_of(2, 1), {}, {}, odd).ports, (Ports{{6171, 6173}, {6175}}));
  const auto late = [](int port, bool) { return port >= 8499; };
  EXPECT_EQ(make_offer(job_of(1, 1), {}, {}, late).ports, (Ports{{8499}, {9000}}));
  EXPECT_THROW(make_offer(job_of(1, 1), {}, {}, [](int port, bool) { return port > 32767; }),
               Error);
}

TEST(Ports, OnlyServersRequireTheStartPort) {
  JobSpec spec = job_of(2, 1);
  spec.start_port = 7000;
  std::vector<int> required;
  const Offer offer = make_offer(spec, {}, {}, [&](int port, bool exact) {
    if (exact) required.push_back(port);
    return port != 7002;
  });
  EXPECT_EQ(required, (std::vector{7000, 7001}));
  EXPECT_EQ(offer.ports[1], std::vector{7003});
}

TEST(Offers, ThatDoNotFitTheJobAreTold) {
  const JobSpec spec = job_of(1, 1);
  EXPECT_TRUE(offer_fits(spec, {}, {"10.0.0.1", "", {{1}, {2}}}));
  EXPECT_FALSE(offer_fits(spec, {}, {"10.0.0.1", "", {{1}, {2, 3}}}));
  EXPECT_FALSE(offer_fits(spec, {}, {"10.0.0.1", "", {{1}, {70000}}}));
  EXPECT_FALSE(offer_fits(spec, {}, {"$(reboot)", "", {{1}, {2}}}));
}

TEST(RoleEnvironment, SharesCoresAndLetsTheUserWin) {
  JobSpec spec = job_of(1, 2);
  spec.variables = {{"CURRENT_ID", "mine"}};
  const Plan plan = plan_of(spec);
  const Machine machine{.usable_cores = 8,
                        .environment = {{"PYTHONUNBUFFERED", ""}, {"Http_Proxy", "x"}}};
  const AttemptContext context{spec, plan, machine};
  const Environment shared = shared_variables(context);
  EXPECT_EQ(shared.at("OMP_NUM_THREADS"), "2");
  EXPECT_EQ(shared.at("CURRENT_ID"), "mine");
  EXPECT_FALSE(shared.contains("PYTHONUNBUFFERED"));
  EXPECT_FALSE(process_variables(context, plan.processes[1], 0).contains("CURRENT_ID"));
  EXPECT_EQ(inherited_variables(context), (Environment{{"PYTHONUNBUFFERED", ""}}));
}

NetworkView view_from(const std::string& address, std::map<std::string, std::string> resolved) {
  return {{{"lo", "127.0.0.1"}, {"link0", "169.254.0.2"}, {"eth1", address}},
          std::move(resolved),
          [address](const std::string&) { return address; }};
}

TEST(Location, AHostWhoseNameIsLoopbackAdvertisesItsRealAddress) {
  const ClusterSpec cluster{.node_count = 2, .hosts = {"a", "b"}, .leader = "a"};
  const Location b =
      locate(cluster, view_from("10.0.0.2", {{"a", "10.0.0.1"}, {"b", "127.0.1.1"}}));
  EXPECT_EQ(b.rank, 1);
  EXPECT_EQ(b.address, "10.0.0.2");
  EXPECT_EQ(b.interface, "eth1");
  EXPECT_EQ(b.leader_address, "10.0.0.1");
}

TEST(Location, RefusesWhatCannotWork) {
  const auto refused = [](const Strings& hosts, const std::string& own) {
    std::map<std::string, std::string> resolved;
    for (const std::string& host : hosts) resolved[host] = host;
    return refusal([&] {
      locate({.node_count = 2, .hosts = hosts, .leader = hosts[0], .own_host = own},
             view_from("10.0.0.2", resolved));
    });
  };
  EXPECT_TRUE(contains(refused({"127.0.0.1", "10.0.0.1"}, ""), "loopback"));
  EXPECT_TRUE(contains(refused({"127.0.0.1", "127.0.0.2"}, ""), "--node_ip"));
  EXPECT_TRUE(
      contains(refused({"10.0.0.1", "10.0.0.2"}, "10.0.0.1"), "not an address of this machine"));
  EXPECT_EQ(refused({"10.0.0.1", "10.0.0.2"}, ""), "(accepted)");
}

}  // namespace
}  // namespace psrun
