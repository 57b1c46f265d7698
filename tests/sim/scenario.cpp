#include "sim/scenario.hpp"

#include "planner/frameworks/framework.hpp"

namespace psrun::sim {
namespace {

using Kind = Fault::Kind;
using Story = Scenario::Story;

/// By then every node has arrived and the job has begun, and trainers have yet to finish.
constexpr Time kMidRun = 2500ms;

/// Returns the number of processes.
int shape_job(Scenario& scenario, Random& random, int nodes) {
  JobSpec& spec = scenario.spec;
  spec.cluster.node_count = nodes;
  spec.roles = {make_role(kServerRole), make_role(kTrainerRole)};
  spec.roles[0].count = {random.below(2 * nodes + 1)};
  spec.roles[1].count = {2 + random.below(2 * nodes)};
  if (random.chance(20)) spec.roles[0].nodes = {random.below(nodes)};
  spec.timeouts = {.server_wait = random.up_to(2s),
                   .grace = 1s,
                   .grace_after_request = 2s,
                   .settle = 3s,
                   .join = 8s,
                   .node = 2s};
  scenario.claim_ranks = random.chance(60);
  scenario.through_wire = nodes < 10 && random.chance(10);
  for (int host = 0; host < nodes; ++host) scenario.arrivals.push_back(random.up_to(1s));
  scenario.delay = random.up_to(30ms);
  scenario.duplicate_percent = random.below(20);
  return spec.roles[0].count.number + spec.roles[1].count.number;
}

/// A set-up, a start order, and a job that ends with one trainer.
void add_shape(Scenario& scenario, Random& random) {
  JobSpec& spec = scenario.spec;
  if (random.chance(25)) spec.roles[1].after = {0};
  if (random.chance(25)) spec.end_with = "trainer.1";
  if (random.chance(75)) return;
  for (RoleSpec& role : spec.roles) role.after.push_back(2);
  RoleSpec& setup = spec.roles.emplace_back(make_role(kSetupRole));
  setup.count = {1, Count::Per::kNode};
  setup.sets_up = true;
}

void add_harmless_faults(Scenario& scenario, Random& random) {
  const int nodes = scenario.spec.cluster.node_count;
  scenario.loss_percent = random.below(6);
  scenario.one_prints = random.chance(30);
  // Longer than an outage, during which a node cannot know that the job moves.
  scenario.spec.debug = !scenario.one_prints && random.chance(30);
  if (scenario.one_prints || scenario.spec.debug) {
    scenario.spec.timeouts.stall = 2800ms;
  } else {
    add_shape(scenario, random);
  }
  // Far enough apart that they do not add up to a long outage.
  for (Time at = random.up_to(2s); at < 12s; at += 3s + random.up_to(1s)) {
    constexpr Kind kKinds[] = {Kind::kPartition, Kind::kFreeze,   Kind::kReset,
                               Kind::kCtrlZ,     Kind::kQuestion, Kind::kUserSignal};
    scenario.faults.push_back(
        {kKinds[random.below(6)], random.below(nodes), at, random.up_to(1500ms)});
  }
}

Recovery some_restarts(Random& random) {
  constexpr const char* kWhat[] = {"job", "job", "job", "trainer", "process"};
  return {1 + random.below(3), kWhat[random.below(5)]};
}

void add_recoverable_faults(Scenario& scenario, Random& random) {
  const int nodes = scenario.spec.cluster.node_count;
  Recovery& recovery = scenario.spec.recovery;
  recovery = some_restarts(random);
  scenario.failure_percent = 40;
  scenario.failures_allowed = recovery.max_restarts;
  if (random.chance(20)) {
    recovery = {.tolerated = 1 + random.below(3)};
    scenario.failures_allowed =
        std::min(recovery.tolerated, scenario.spec.roles[1].count.number - 1);
    return;
  }
  if (nodes == 1 || !recovery.whole_job() || random.chance(40)) return;
  --scenario.failures_allowed;
  scenario.faults.push_back({random.chance(50) ? Kind::kCrash : Kind::kPartition,
                             1 + random.below(nodes - 1), kMidRun, random.up_to(6s)});
}

void add_chaos(Scenario& scenario, Random& random) {
  JobSpec& spec = scenario.spec;
  if (random.chance(40)) spec.recovery = some_restarts(random);
  if (random.chance(20)) spec.recovery.tolerated = 1 + random.below(3);
  if (random.chance(30)) add_shape(scenario, random);
  if (random.chance(30)) spec.timeouts.stall = 1s + random.up_to(3s);
  if (random.chance(15)) spec.timeouts.ready = random.up_to(3s) + 1ms;
  if (random.chance(15)) spec.timeouts.job = random.up_to(10s) + 1ms;
  if (random.chance(5)) scenario.arrivals[random.below(spec.cluster.node_count)] = 30s;
  scenario.loss_percent = random.below(30);
  scenario.failure_percent = random.below(20);
  scenario.failures_allowed = 100;
  for (int count = random.below(4); count > 0; --count) {
    scenario.faults.push_back({static_cast<Kind>(random.below(9)),
                               random.below(spec.cluster.node_count), random.up_to(9s),
                               random.chance(25) ? 40s : random.up_to(5s)});
  }
}

Fault any_fault(const Scenario& scenario, Random& random, int host, Time at) {
  // The referee cannot tell a frozen node's failures from those of the next attempt.
  const Kind stuck = scenario.story == Story::kChaos ? Kind::kPartition : Kind::kFreeze;
  const Kind kinds[] = {Kind::kCrash,     Kind::kGuardianKilled, Kind::kSupervisorKilled,
                        Kind::kPartition, Kind::kDeaf,           Kind::kMute,
                        Kind::kNotice,    Kind::kReset,          stuck};
  return {kinds[random.below(9)], host, at, random.up_to(random.chance(20) ? 20s : 5s)};
}

/// Strikes hosts from `first` on.
void add_comings_and_goings(Scenario& scenario, Random& random, int first) {
  const int hosts = static_cast<int>(scenario.arrivals.size());
  for (int host = std::max(first, 1); host < hosts; ++host) {
    if (random.chance(40)) scenario.arrivals[host] = random.up_to(8s);
  }
  for (int count = first < hosts ? random.below(9) : 0; count > 0; --count) {
    const int host = first + random.below(hosts - first);
    scenario.faults.push_back(any_fault(scenario, random, host, random.up_to(12s)));
  }
}

/// In bursts, so that one often comes while the nodes deal with another.
void add_faults_of_leaders(Scenario& scenario, Random& random) {
  const int hosts = static_cast<int>(scenario.arrivals.size());
  Time at = 1s;
  for (int count = random.below(6); count > 0; --count) {
    at += random.up_to(random.chance(50) ? 100ms : 5s);
    Fault fault =
        any_fault(scenario, random, random.chance(70) ? Fault::kLeader : random.below(hosts), at);
    if (random.chance(40)) {
      fault.kind = random.chance(60) ? Kind::kSplit : Kind::kOneWaySplit;
      fault.side = random.below(1 << hosts);
      fault.lasts += 2s;
    }
    scenario.faults.push_back(fault);
  }
}

void add_one_fault_an_attempt(Scenario& scenario, Random& random) {
  const int hosts = static_cast<int>(scenario.arrivals.size());
  for (int count = 1 + random.below(5); count > 0; --count) {
    const int host = random.chance(75) ? Fault::kLeader : random.below(hosts);
    const Duration at = random.chance(25) ? random.up_to(kSlowExec) : 600ms + random.up_to(6s);
    scenario.fault_in_attempt.push_back(any_fault(scenario, random, host, at));
  }
}

}  // namespace

Scenario make_elastic_scenario(std::uint64_t seed) {
  Random random(seed);
  constexpr Story kStories[] = {Story::kChaos, Story::kResize, Story::kChaos, Story::kFailover};
  Scenario scenario{.seed = seed, .story = kStories[seed % 4]};
  const int hosts = 2 + random.below(random.chance(5) ? 11 : 5);
  shape_job(scenario, random, hosts);
  JobSpec& spec = scenario.spec;
  spec.roles[0].nodes.clear();
  spec.roles[0].count = {random.below(2), Count::Per::kNode};
  spec.roles[1].count = {2, Count::Per::kNode};
  spec.timeouts.last_call = random.up_to(1s);
  scenario.stubborn_percent = random.chance(30) ? 20 : 0;
  scenario.loss_percent = random.below(4);
  const bool chaos = scenario.story == Story::kChaos;
  if (seed % 4 == 0) add_chaos(scenario, random);
  for (Fault& fault : scenario.faults) {
    if (fault.kind == Kind::kFreeze) fault.kind = Kind::kPartition;
  }
  if (!chaos) add_shape(scenario, random);
  if (spec.end_with.empty() && random.chance(30)) {
    spec.roles[0].count.number = 1;
    spec.builtin_servers = spec.roles[0].builtin = true;
  }
  spec.recovery.restart = "job";
  spec.cluster.node_count = 2 + random.below(hosts - 1);
  spec.cluster.min_nodes = 1 + random.below(spec.cluster.node_count);
  for (int host = chaos && random.chance(30) ? hosts : 1; host < hosts; ++host)
    spec.cluster.other_masters.push_back({address_of(host)});
  spec.cluster.leader = address_of(0);
  if (seed % 4 >= 2 && random.chance(70)) spec.cluster.min_nodes = 1;
  if (seed % 4 < 2) add_comings_and_goings(scenario, random, chaos ? 0 : spec.cluster.min_nodes);
  if (chaos) add_faults_of_leaders(scenario, random);
  if (scenario.story == Story::kFailover) add_one_fault_an_attempt(scenario, random);
  return scenario;
}

Scenario make_survival_scenario(std::uint64_t seed) {
  Random random(seed);
  const bool is_chaos = seed % 2 == 0;
  Scenario scenario = make_elastic_scenario(is_chaos ? seed : 4 * seed + 3);
  scenario.survives = true;
  scenario.work_ends = 5s + random.up_to(15s);
  JobSpec& spec = scenario.spec;
  spec.end_with.clear();
  spec.builtin_servers = spec.roles[0].builtin = random.chance(70);
  spec.roles[0].count.number = spec.builtin_servers ? 1 + random.below(2) : 0;
  spec.replicas =
      spec.builtin_servers ? std::min(1 + random.below(3), spec.cluster.min_nodes + 1) : 1;
  if (is_chaos) {
    if (random.chance(30)) spec.recovery = some_restarts(random);
    return scenario;
  }
  scenario.story = Story::kSurvival;
  scenario.fault_in_attempt.clear();
  scenario.arrivals.resize(std::max<std::size_t>(scenario.arrivals.size(), 3));
  const int hosts = spec.cluster.node_count = static_cast<int>(scenario.arrivals.size());
  spec.cluster.min_nodes = 2;
  spec.replicas = spec.builtin_servers ? 2 : 1;
  spec.cluster.other_masters.clear();
  for (int host = 1; host < hosts; ++host) spec.cluster.other_masters.push_back({address_of(host)});
  spec.timeouts.last_call = 2s;
  scenario.loss_percent = 0;  // A new leader would give up on sound nodes.
  scenario.work_ends = 8s;
  for (int count = 1 + random.below(4); count > 0; --count, scenario.work_ends += 15s) {
    const int host = random.chance(50) ? Fault::kLeader : random.below(hosts);
    scenario.faults.push_back(any_fault(scenario, random, host, scenario.work_ends));
    Fault& fault = scenario.faults.back();
    fault.lasts = 7s + random.up_to(2s);  // A leader that is back sooner may lead a new attempt.
    if (fault.kind == Kind::kGuardianKilled) fault.kind = Kind::kNotice;  // It would not return.
  }
  return scenario;
}

Scenario make_scenario(std::uint64_t seed, int nodes) {
  Random random(seed);
  Scenario scenario{.seed = seed,
                    .story = static_cast<Story>(std::min<std::uint64_t>(seed % 10, 5))};
  const int drawn = 1 + random.below(5);
  const int processes = shape_job(scenario, random, nodes > 0 ? nodes : drawn);
  scenario.stubborn_percent = random.chance(30) ? 20 : 0;
  scenario.has_stranger = seed % 3 == 0;
  scenario.leader_guesses = seed % 7 == 0;
  // The other stories need the job to have begun by kMidRun.
  scenario.stale_names =
      (scenario.story < Story::kStop || scenario.story == Story::kChaos) && seed % 11 == 1;
  for (int host = 0; host < std::ssize(scenario.arrivals) && scenario.stale_names; ++host)
    scenario.spec.cluster.hosts.push_back(name_of(host));
  if (scenario.stale_names) scenario.spec.cluster.leader = name_of(0);
  scenario.kernel_tells = random.chance(50);
  switch (scenario.story) {
    case Story::kHarmless: add_harmless_faults(scenario, random); break;
    case Story::kHang:
      scenario.spec.timeouts.stall = 1500ms;
      scenario.stuck_on_disk = seed % 20 >= 10;
      [[fallthrough]];
    case Story::kCascade: scenario.culprit = random.below(processes); break;
    case Story::kStop:
      scenario.faults = {
          {Kind::kStopRequest, random.below(scenario.spec.cluster.node_count), kMidRun}};
      break;
    case Story::kRecovery: add_recoverable_faults(scenario, random); break;
    case Story::kChaos: add_chaos(scenario, random); break;
    case Story::kResize:
    case Story::kFailover:
    case Story::kSurvival: break;
  }
  const JobSpec& spec = scenario.spec;
  const bool has_three_trainers =
      scenario.culprit >= spec.roles[0].count.number && spec.roles[1].count.number > 2;
  if (scenario.story == Story::kCascade && has_three_trainers && nodes == 0)
    scenario.cascade = static_cast<Scenario::Cascade>(seed / 10 % 3);
  const bool one_world = spec.recovery.whole_job() && spec.recovery.tolerated == 0 &&
                         spec.roles[1].after.empty() && spec.end_with.empty();
  if (one_world && random.chance(25)) scenario.spec.framework = &find_framework("mpi");
  return scenario;
}

}  // namespace psrun::sim
