#include <unistd.h>

#include "base/files.hpp"
#include "platforms/fanout_layout.hpp"
#include "platforms/kubernetes.hpp"
#include "platforms/slurm/node_list.hpp"
#include "platforms/slurm/slurm.hpp"
#include "platforms/slurm/step.hpp"
#include "platforms/ssh/remote_shell.hpp"
#include "unit/refusal.hpp"

namespace psrun {
namespace {

int some_port() { return 6100; }

/// As for --dry_run, so that no name is looked up.
Platform detect(Environment environment, FlagValues flags = {}) {
  environment["SAGEMAKER_BASE_DIR"] = "/nonexistent";
  flags["dry_run"] = "true";
  return detect_platform({environment, flags});
}

Environment with(Environment base, const Environment& changes) {
  for (const auto& [name, value] : changes) base[name] = value;
  return base;
}

Environment batch_script() {
  return {{"SLURM_JOB_ID", "77"}, {"SLURM_JOB_NODELIST", "n[1-4]"}, {"SLURM_NODEID", "0"}};
}

Environment job_step() {
  return with(batch_script(), {{"SLURM_STEP_ID", "1"},
                               {"SLURM_STEP_NODELIST", "n[2,4]"},
                               {"SLURM_STEP_NUM_TASKS", "2"},
                               {"SLURM_NODEID", "1"}});
}

TEST(LocalNodes, EachNodeGetsTheUsersCommandAndItsOwnAddress) {
  const Environment none;
  PlatformQuery query{none, FlagValues{{"local_nodes", "2"}}, {"--local_nodes=2"}, {"job", "-x"}};
  const Fanout fanout = plan_fanout(query, some_port).value_or(Fanout());
  ASSERT_EQ(fanout.nodes.size(), 2U);
  EXPECT_EQ(join(fanout.nodes[1].command, " "),
            own_executable() +
                " --local_nodes=2 --fleet_node --cluster_node_ips 127.0.0.1,127.0.0.2 "
                "--control_port 6100 --node_ip 127.0.0.2 --platform none -- job -x");
  query.program = {"-m", "job"};
  EXPECT_FALSE(has(plan_fanout(query, some_port).value_or(Fanout()).nodes.at(0).command, "--"));
}

TEST(FanoutLayout, ARangeIsToldByTheFirstHostAndEachNodesPlace) {
  const Environment none;
  const auto flags_of = [&](const char* nnodes, const Strings& hosts, int node) {
    return FanoutLayout({none, FlagValues{{"nnodes", nnodes}}}, hosts).flags_of(node);
  };
  EXPECT_EQ(flags_of("1:9", {"a", "b", "c"}, 1),
            (FlagValues{{"master", "a"}, {"nnodes", "1:3"}, {"node_ip", "b"}, {"rank", "1"}}));
  EXPECT_EQ(flags_of("2:2", {"a", "b", "c"}, 2),
            (FlagValues{{"master", "a"}, {"nnodes", "2:2"}, {"node_ip", "c"}}));
  EXPECT_EQ(flags_of("2:2", {"a", "b"}, 1), flags_of("2", {"a", "b"}, 1));
  EXPECT_TRUE(says(refusal([&] { flags_of("3:4", {"a", "b"}, 0); }), "has only 2 hosts"));
  EXPECT_TRUE(says(refusal([&] { flags_of("1:2", {"localhost", "b"}, 0); }), "loopback"));
}

TEST(Platforms, ContradictionsAreRefused) {
  const std::vector<std::pair<FlagValues, std::string>> cases = {
      {{{"local_nodes", "251"}}, "from 1 to 250"},
      {{{"local_nodes", "two"}}, "not 'two'"},
      {{{"local_nodes", "2"}, {"master", "a:1"}}, "--local_nodes and --master"},
      {{{"local_nodes", "2"}, {"hostfile", "h"}}, "--hostfile and --local_nodes"},
      {{{"local_nodes", "2"}, {"platform", "slurm"}}, "cannot rehearse slurm"},
      {{{"hostfile", "h"}, {"cluster_node_ips", "a"}}, "--hostfile and --cluster_node_ips"},
      {{{"ssh", "ssh -p 22"}}, "needs --hostfile"},
      {{{"platform", "slrum"}}, "Did you mean slurm?"},
      {{{"platform", "slurm"}}, "srun or sbatch"},
      {{{"platform", "kubernetes"}}, "completionMode: Indexed"},
      {{{"platform", "sagemaker"}}, "--local_nodes N"},
  };
  for (const auto& each : cases)
    EXPECT_TRUE(says(refusal([&] { detect({}, each.first); }), each.second));
}

TEST(Platforms, DetectionNeverHijacks) {
  EXPECT_EQ(detect(job_step()).name, "slurm");
  EXPECT_EQ(detect(job_step(), {{"nnodes", "2"}}).name, "slurm");
  for (const char* flag : {"cluster_node_ips", "master", "servers", "local_nodes", "nnodes"}) {
    EXPECT_EQ(detect(job_step(), {{flag, "1"}}).name, "") << flag;
  }
  EXPECT_EQ(detect(job_step(), {{"platform", "none"}}).name, "");
  EXPECT_EQ(detect(with(job_step(), {{"PSRUN_NAME", "trainer.0"}})).name, "");
  EXPECT_EQ(detect({{"KUBERNETES_SERVICE_HOST", "x"}}, {{"nnodes", "2"}}).name, "");
  EXPECT_EQ(detect({{"JOB_COMPLETION_INDEX", "1"}}).name, "");
  EXPECT_EQ(detect({{"JOB_COMPLETION_INDEX", "1"}}, {{"nnodes", "1"}, {"rank", "0"}}).name, "");
}

TEST(Slurm, AnInteractiveShellIsNoPlatform) {
  EXPECT_EQ(detect({{"SLURM_JOB_ID", "77"}, {"SLURM_JOB_NODELIST", "n[1-4]"}}).name, "");
  EXPECT_EQ(detect(with(job_step(), {{"SLURM_STEP_ID", "4294967290"}})).name, "");
  const Environment terminal = with(job_step(), {{"SLURM_PTY_PORT", "1"}, {"SLURM_TASK_PID", "0"}});
  EXPECT_EQ(detect(terminal).name, "");
  EXPECT_EQ(detect(with(terminal, {{"SLURM_TASK_PID", cat(::getpid())}})).name, "slurm");
}

TEST(Slurm, AStepGivesHostsRankAndId) {
  FlagValues flags = detect(job_step()).defaults;
  EXPECT_EQ(flags["cluster_node_ips"], "n2,n4");
  EXPECT_EQ(flags["node_ip"], "n4");
  EXPECT_EQ(flags["job_id"], "slurm-77-1");
  EXPECT_TRUE(says(refusal([] {
                     detect(with(job_step(), {{"SLURM_STEP_NUM_TASKS", "8"}}));
                   }),
                   "srun --ntasks=2 --ntasks-per-node=1"));
  EXPECT_TRUE(says(refusal([] { detect(with(job_step(), {{"SLURM_NODEID", "2"}})); }), "NODEID"));
}

TEST(Slurm, NeighbouringJobsAndStepsGetPortsOfTheirOwn) {
  std::map<std::string, int> uses;
  for (int job = 4'000'000; job < 4'000'100; ++job) {
    for (int step = 0; step < 20; ++step) {
      const Environment ids = {{"SLURM_JOB_ID", cat(job)}, {"SLURM_STEP_ID", cat(step)}};
      const std::string port = detect(with(job_step(), ids)).defaults.at("control_port");
      ASSERT_EQ(++uses[port], 1) << job << "." << step;
      ASSERT_LT(std::stoi(port), 32768);
    }
  }
}

TEST(Slurm, ABatchScriptBecomesOneStep) {
  const Environment batch = batch_script();
  const std::string command = join(slurm::step_command({batch, {}, {"--grace=5"}, {"job"}}), " ");
  EXPECT_TRUE(command.starts_with("srun --nodes=4 --ntasks=4 --ntasks-per-node=1 ")) << command;
  EXPECT_TRUE(command.ends_with(own_executable() + " --grace=5 -- job")) << command;
  EXPECT_EQ(slurm::step_command({job_step()}), Strings());
  EXPECT_EQ(slurm::step_command({with(batch, {{"SLURM_JOB_NODELIST", "n1"}, {"PATH", ""}})}),
            Strings());
}

TEST(Slurm, AHeterogeneousJobIsSpannedUnlessNnodesSaysOtherwise) {
  const Environment batch = with(batch_script(), {{"SLURM_HET_SIZE", "2"},
                                                  {"SLURM_JOB_NODELIST_HET_GROUP_0", "n[1-4]"},
                                                  {"SLURM_JOB_NODELIST_HET_GROUP_1", "g1"}});
  EXPECT_EQ(detect(batch).defaults["cluster_node_ips"], "n1,n2,n3,n4,g1");
  EXPECT_EQ(detect(batch).groups["het1"], Strings{"g1"});
  EXPECT_TRUE(says(join(slurm::step_command({batch}), " "), " : --nodes=1 --ntasks=1 "));
  EXPECT_FALSE(has(slurm::step_command({batch, FlagValues{{"nnodes", "4"}}}), ":"));
  const Environment sharing = with(batch, {{"SLURM_JOB_NODELIST_HET_GROUP_1", "n4"}});
  EXPECT_TRUE(says(refusal([&] { slurm::step_command({sharing}); }), "share the node n4"));
}

TEST(Slurm, PerTaskRequestsAreWithheldFromSrunAndKeptForRoles) {
  const Environment requests = {{"SLURM_TRES_PER_TASK", "cpu=2,gres/gpu=1"},
                                {"SLURM_TRES_BIND", "gres/gpu:per_task:1"},
                                {"SLURM_CPUS_PER_TASK_HET_GROUP_1", "2"}};
  const Environment step = slurm::step_environment(with(requests, {{"SLURM_GPUS_PER_NODE", "4"}}));
  for (const auto& [name, value] : requests) EXPECT_FALSE(step.contains(name)) << name;
  EXPECT_TRUE(step.contains("SLURM_GPUS_PER_NODE"));
  EXPECT_EQ(slurm::batch_variables(step), requests);
}

TEST(Slurm, CountsExpand) {
  EXPECT_EQ(slurm::expand_counts("2(x3),1"), (std::vector{2, 2, 2, 1}));
  for (const char* list : {"", "0", "2(x0)", "2(x3)(x3)", "a", "1(x9999),1(x2)"})
    EXPECT_EQ(slurm::expand_counts(list), std::vector<int>()) << list;
}

TEST(Slurm, OnlyTheJobsOwnGpusAreCounted) {
  const std::string details =
      "JobId=70 JOB_GRES=gpu:8 Nodes=m1 CPU_IDs=0 Mem=0 GRES=gpu:8(IDX:0-7)\n"
      "JobId=7 NumNodes=4 JOB_GRES=gpu:7 Nodes=n[1-2] CPU_IDs=0 GRES=nic:5(IDX:0),gpu:2(IDX:0,3) "
      "Nodes=n3 GRES=gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:2) Nodes=n4 GRES= MinCPUsNode=1\n";
  EXPECT_EQ(slurm::gpus_by_node(details, "7"), (std::vector{2, 2, 3, 0}));
}

TEST(Slurm, ABatchSignalThatSrunWouldNotPassOnIsFound) {
  const std::map<std::string, std::string> cases = {
      {"#SBATCH --signal=B:TERM@60", "B:TERM@60"},
      {"#SBATCH -N2\t--signal 'B:sighup'\r", "B:sighup"},
      {"#SBATCH --signal=RB:15", "RB:15"},
      {"#SBATCH --signal=TERM@60", ""},
      {"#SBATCH --signal=B:SIGUSR1@60", ""},
      {"##SBATCH --signal=B:TERM", ""},
      {"#SBATCH -N2 # --signal=B:TERM", ""},
      {"#SBATCH --signal", ""},
  };
  for (const auto& [line, found] : cases)
    EXPECT_EQ(slurm::fatal_batch_signal("#!/bin/sh\n" + line + "\npsrun\n"), found) << line;
}

TEST(Slurm, NodeListsExpand) {
  const std::map<std::string, std::string> cases = {
      {"n1", "n1"},
      {"n[01-03,07]", "n01 n02 n03 n07"},
      {"n[8-10],gpu-a,m[099-100]", "n8 n9 n10 gpu-a m099 m100"},
      {"r[1-2]n[1,3]-ib", "r1n1-ib r1n3-ib r2n1-ib r2n3-ib"},
      {"10.0.0.[1-2]", "10.0.0.1 10.0.0.2"},
  };
  for (const auto& [list, names] : cases)
    EXPECT_EQ(join(slurm::expand_node_list(list), " "), names);
  for (const char* list :
       {"", "n[", "n[]", "n]", "n[3-1]", "n[a]", "n[1-2-3]", "a,,b", "a,", "n[[1]]", "a b", "-n"}) {
    EXPECT_TRUE(says(refusal([&] { slurm::expand_node_list(list); }), "not a list")) << list;
  }
  for (const char* list : {"n[0-999999999999999999]", "a[1-9999]b[1-9999]", "a[1-9999],b[1-9]"}) {
    EXPECT_TRUE(says(refusal([&] { slurm::expand_node_list(list); }), "limit of 10000")) << list;
  }
}

TEST(Kubernetes, PodZerosNameComesFromTheOwnLineInTheHostsFile) {
  const std::string hosts =
      "# ctr-2.x\n127.0.0.1\tlocalhost\n10.0.0.7\tctr-2.svc.ns.svc.cluster.local\tctr-2\n";
  EXPECT_EQ(kubernetes::leader_name("ctr", "ctr-2", hosts), "ctr-0.svc.ns.svc.cluster.local");
  EXPECT_EQ(kubernetes::leader_name("ctr", "ctr-2", "10.0.0.7\tctr-2\n"), "");
}

TEST(Kubernetes, TheUsersLeaderWinsAndTheIndexIsTheRank) {
  const FlagValues flags = {{"nnodes", "3"}, {"master", "lead:7000"}};
  EXPECT_EQ(detect({{"JOB_COMPLETION_INDEX", "2"}}, flags).defaults, (FlagValues{{"rank", "2"}}));
  EXPECT_TRUE(says(refusal([&] {
                     detect({{"JOB_COMPLETION_INDEX", "3"}}, flags);
                   }),
                   "`completions`"));
}

TEST(Kubernetes, APodThatTheUserOrAnOperatorPlacesIsStillOne) {
  const Environment pod = {{"JOB_COMPLETION_INDEX", "1"}};
  const Platform ranked = detect(pod, {{"nnodes", "2"}, {"rank", "0"}, {"master", "lead"}});
  const Platform operated = detect(with(pod, {{"PET_NNODES", "2"}}));
  for (const Platform& platform : {ranked, operated}) {
    EXPECT_EQ(platform.grace_after_request, 14s);
    EXPECT_EQ(platform.defaults, FlagValues());
  }
}

std::string hosts_in(std::string_view text) {
  Strings entries;
  for (const ssh::Host& host : ssh::parse_host_file(text, "hosts").hosts) {
    entries.push_back(cat(host.user, "@", host.name, "*", host.slots));
  }
  return join(entries, " ");
}

TEST(HostFile, ReadsTheUsualForms) {
  EXPECT_EQ(
      hosts_in("# rack\n\n a \nme@b # spare\nc slots=4 max_slots=8\nd:2\ne\tslots = 3\nme@ad@f:5"),
      "@a*1 me@b*1 @c*4 @d*2 @e*3 me@ad@f*5");
  EXPECT_EQ(hosts_in("a\nb\na\na:2\n"), "@a*4 @b*1");
  EXPECT_EQ(hosts_in("a max_slots=4\nb slots=2 max-slots=0"), "@a*4 @b*2");
  EXPECT_FALSE(ssh::parse_host_file("a\nb\n", "hosts").gives_slots);
}

TEST(HostFile, NamesTheLineThatIsWrong) {
  const std::map<std::string, std::string> cases = {
      {"-oBatchMode=no", "looks like an option"},
      {"me@-v", "looks like an option"},
      {"b;c", "not a host name"},
      {"@b", "not a host name"},
      {"b c", "'c' is not understood"},
      {"b slots=0", "from 1 to 8192"},
      {"b:many", "not 'many'"},
      {"fe80::1", "IPv4"},
      {"me@a", "another user"},
  };
  for (const auto& each : cases) {
    const std::string text = refusal([&] { hosts_in("a\n" + each.first); });
    EXPECT_TRUE(says(text, "hosts:2: "));
    EXPECT_TRUE(says(text, each.second));
  }
  EXPECT_TRUE(says(refusal([] { hosts_in("# none\n"); }), "names no host"));
  std::string many;
  for (std::size_t i = 0; i <= ssh::kMaxHosts; ++i) many += cat("h", i, "\n");
  EXPECT_TRUE(says(refusal([&] { hosts_in(many); }), "limit of 1000 hosts"));
}

TEST(Ssh, OnlyALoginThatWasDroppedForNoReasonIsTriedAgain) {
  const std::string closed = "kex_exchange_identification: Connection closed by remote host\r\n";
  EXPECT_TRUE(ssh::login_was_dropped(closed));
  EXPECT_FALSE(ssh::login_was_dropped("me@jump: Permission denied (publickey).\r\n" + closed));
  EXPECT_FALSE(ssh::login_was_dropped("channel 0: open failed: connect failed\r\n" + closed));
}

TEST(Ssh, OnlySshItselfGetsOptions) {
  const Strings client = ssh::client_command(R"(/usr/bin/ssh -i 'my key' -F a\ b "")");
  EXPECT_EQ(Strings(client.begin(), client.begin() + 6),
            (Strings{"/usr/bin/ssh", "-i", "my key", "-F", "a b", ""}));
  EXPECT_TRUE(has(client, "BatchMode=yes"));
  EXPECT_EQ(ssh::client_command("./hop --fast"), (Strings{"./hop", "--fast"}));
  EXPECT_TRUE(says(refusal([] { ssh::client_command("ssh 'x"); }), "never closed"));
  EXPECT_TRUE(says(refusal([] { ssh::client_command(" "); }), "needs a command"));
  EXPECT_TRUE(
      says(refusal([] { ssh::remote_command("/", "p", {std::string(1 << 17, 'x')}); }), "limit"));
}

}  // namespace
}  // namespace psrun
