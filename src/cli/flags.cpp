#include "cli/flags.hpp"

#include <algorithm>

#include "planner/frameworks/framework.hpp"
#include "platforms/platform.hpp"

namespace psrun {
namespace {

// clang-format off
std::vector<FlagGroup> own_flags() {
  using namespace flag;
  return {{"The job", {
    {"server_num", {"N"}, "servers in the whole job; may be 0 (default 2)", {}, {}, "pserver.count"},
    {"worker_num", {"N"}, "trainers in the whole job (default 2)", {}, {}, "trainer.count"},
    {"builtin_servers", on_off(&JobSpec::builtin_servers), "the servers are psrun's own, and PROGRAM runs only as trainers", {}, Flag::kNodesMustAgree},
    {"start_port", port(&JobSpec::start_port), "servers get exactly this port and the next (default: the first free ones from 6170)"},
    {"env", repeated("NAME=VALUE"), "set a variable for every role; repeatable"},
    {"keep_proxy", on_off(&JobSpec::keep_proxy), "pass http_proxy, https_proxy and grpc_proxy on to roles"},
    {"python", text("PATH", &JobSpec::python), "interpreter for .py programs and -m (default: the environment's python3)"},
    {"job_id", text("ID", &JobSpec::job_id), "names the job (default: random)", {"rdzv_id"}},
    {"setup", {"COMMAND"}, "run once on each node; no role starts until all have exited 0"},
    {"on_end", {"COMMAND"}, "run once on the leader, however the job ended; PSRUN_RESULT names result.json"},
    {"on_end_timeout", flag::time(&Timeouts::on_end, 1ms), "limit for that command (default 60)"},
    {"stdin", text("NAME", &JobSpec::reads_stdin), "this process, such as trainer.0, gets psrun's stdin"},
    {"debug", on_off(&JobSpec::debug), "give each process a terminal, for `psctl attach`"},
    {"config", {"FILE"}, "a YAML job file: any flag as a key, and roles of your own", {}, Flag::kCommandLineOnly},
    {"dry_run", {}, "print the plan as JSON and start nothing"},
    {"help", {}, "show this help", {}, Flag::kCommandLineOnly},
    {"version", {}, "show the version", {}, Flag::kCommandLineOnly},
  }}, {"Output", {
    {"log_dir", text("DIR", &Output::log_dir), "where logs and result.json go (default logs)"},
    {"log_max_size", size(&Output::log_max_bytes), "rotate each log at this size, such as 100M, keeping one older file"},
    {"console", list("all|none|pserver|trainer|LIST"), "whose output is shown, such as trainer.0,pserver, or local:0 for each node's first (default all)"},
    {"no_prefix", on_off(&Output::no_prefix), "drop the [trainer.0] tags"},
    {"split_stderr", on_off(&Output::split_stderr), "show the roles' stderr on psrun's stderr"},
    {"timestamps", on_off(&Output::timestamps), "begin console lines with the time"},
    {"redraw_interval", flag::time(&Output::redraw_interval), "off a terminal, show a progress bar at most this often (default 0)"},
    {"print_config", on_off(&Output::print_plan, "true|false"), "print the plan as a table (default true)"},
    {"log_level", {"debug|info|warning|error"}, "psrun's own messages (default info)"},
  }}, {"Endings and recovery", {
    {"end_with", text("NAME", &JobSpec::end_with), "the job succeeds when this process exits 0", {}, Flag::kNodesMustAgree},
    {"tolerate", number(&Recovery::tolerated, 0, kMaxProcesses), "up to N trainers may fail without failing the job (default 0)", {}, Flag::kNodesMustAgree},
    {"server_wait", flag::time(&Timeouts::server_wait), "how long servers get to end by themselves after the trainers (default 5)"},
    {"grace", flag::time(&Timeouts::grace), "from SIGTERM to SIGKILL (default 10; 30 after a stop request)", {"shutdown_timeout"}},
    {"timeout", flag::time(&Timeouts::job, 1ms), "limit for the whole job (default inf)"},
    {"settle", flag::time(&Timeouts::settle), "longest wait for the culprit when the first exit looks like a victim's (default 5)"},
    {"ready_timeout", flag::time(&Timeouts::ready, 1ms), "fail if a process is not ready by then (default inf)"},
    {"stall_timeout", flag::time(&Timeouts::stall, 1ms), "fail if a trainer is silent for that long (default inf)"},
    {"max_restart", number(&Recovery::max_restarts, 0, 1'000'000), "restart after a failure, up to N times (default 0)", {"max_restarts"}, Flag::kNodesMustAgree},
    {"restart", one_of({"job", "trainer", "process"}, &Recovery::restart), "the whole job (default), only a failed trainer, or only any failed process", {}, Flag::kNodesMustAgree},
    {"replicas", number(&JobSpec::replicas, 1, 16), "copies of each row on the built-in servers (default 1; 2 with --restart process)", {}, Flag::kNodesMustAgree},
    {"preload", list("MODULES"), "keep a Python waiting with these imported, so that a restart is quick"},
  }}, {"Several machines", {
    {"cluster_node_ips", list("A,B,C"), "the job's hosts; the first leads", {"ips"}},
    {"node_ip", {"HOST"}, "which of them this is (default: the one that is local)", {"host", "local_addr"}},
    {"master", {"HOST:PORT,..."}, "the leader, when only its address is known; in an elastic job, also other nodes to ask"},
    {"nnodes", {"N|MIN:MAX"}, "the number of nodes, with --master; MIN:MAX makes the job elastic, so that nodes may come and go"},
    {"last_call", flag::time(&Timeouts::last_call), "in an elastic job, the wait for more nodes before starting or growing (default 5)"},
    {"rank", {"R"}, "this node's rank (default: by address)", {"node_rank"}},
    {"servers", list("H:P,..."), "explicit server endpoints", {"endpoints"}, {}, "pserver.endpoints"},
    {"workers", list("H[:P],..."), "explicit trainer endpoints", {"trainers"}, {}, "trainer.endpoints"},
    {"servers_per_node", {"N"}, "servers on each node (default 1)", {}, {}, "pserver.per_node"},
    {"workers_per_node", {"N|gpu|cpu"}, "trainers on each node (default 1)", {"nproc_per_node"}, {}, "trainer.per_node"},
    {"trainer_num", {"N"}, "likewise, and makes --server_num count on each node too"},
    {"server_nodes", list("LIST"), "hosts, ranks or instance groups that carry servers (default all)", {}, {}, "pserver.nodes"},
    {"worker_nodes", list("LIST"), "likewise for trainers", {}, {}, "trainer.nodes"},
    {"control_port", port(&ClusterSpec::control_port), "the leader's health channel (default 6169)"},
    {"interface", text("NAME", &ClusterSpec::interface), "the network interface whose address is advertised"},
    {"secret_file", {"FILE"}, "the job's secret; or set PSRUN_SECRET"},
    {"trust_network", on_off(&ClusterSpec::trust_network), "for a closed network: admit any node without a secret, and give servers no key", {}, Flag::kNodesMustAgree},
    {"join_timeout", flag::time(&Timeouts::join, 1ms), "how long to wait for all nodes (default 5m, or the platform's)"},
    {"node_timeout", flag::time(&Timeouts::node, 100ms), "silence after which a node is lost (default 30)", {}, Flag::kNodesMustAgree},
  }}, {"Platforms", platform_flags()}, {"", {
    {kFanoutNodeFlag, {}, "", {}, Flag::kCommandLineOnly},
    {kFanoutRowsFlag, {}, "", {}, Flag::kCommandLineOnly},
  }}, {"Frameworks and devices", {
    {"framework", {join(framework_names(), "|")}, cat("whose variables the roles get (default ", default_framework().name, ")")},
    {"gpus", list("0,1"), "deal these devices, or all, to the trainers; servers see none", {"devices"}, {}, "trainer.gpus"},
    {"local_rank_arg", on_off(&JobSpec::local_rank_arg), "give each trainer --local_rank=N before its own arguments"},
    {"bind", one_of({"none", "cores"}, &JobSpec::bind), "pin each process to cores of its own (default none)"},
  }}};
}
// clang-format on

const Flag* find_flag_if(const auto& matches) {
  for (const FlagGroup& group : flag_groups()) {
    const auto found = std::ranges::find_if(group.flags, matches);
    if (found != group.flags.end()) return &*found;
  }
  return nullptr;
}

/// Those that a slip of the hand would turn into `typed`, or else the only one that it abbreviates.
/// A wrong guess could start another job than the one that was meant.
Strings close_names(const std::string& typed, const Strings& names) {
  Strings slips;
  Strings completions;
  for (const std::string& name : names) {
    if (typed.size() < 3 || typed.size() > name.size() + 2) continue;
    if (edit_distance(typed, name) <= (typed.size() < 9 ? 1 : 2)) slips.push_back(name);
    if (typed.size() > 3 && name.starts_with(typed)) completions.push_back(name);
  }
  return slips.empty() && completions.size() == 1 ? completions : slips;
}

}  // namespace

const std::vector<FlagGroup>& flag_groups() {
  static const std::vector<FlagGroup> all = [] {
    std::vector<FlagGroup> groups = own_flags();
    for (const Framework& framework : frameworks()) {
      if (framework.flags.empty()) continue;
      groups.push_back({"With --framework " + framework.name, framework.flags, &framework});
    }
    return groups;
  }();
  return all;
}

const Flag* find_flag(std::string_view name) {
  const std::string plain = replace_all(name, "-", "_");
  return find_flag_if(
      [&](const Flag& flag) { return flag.name == plain || has(flag.aliases, plain); });
}

std::string role_setting(const std::string& role, const std::string& key) {
  const std::string name = cat(role, ".", key);
  const Flag* same = find_flag_if([&](const Flag& flag) { return flag.role_key == name; });
  return same != nullptr ? same->name : name;
}

void store_flags(const Settings& settings, JobSpec& spec) {
  for (const FlagGroup& group : flag_groups()) {
    const bool applies = group.framework == nullptr || group.framework == spec.framework;
    for (const Flag& flag : group.flags) {
      if (!applies && settings.has(flag.name)) {
        throw settings.error(flag.name,
                             cat("has no meaning for the framework ", spec.framework->name,
                                 "; add --framework ", group.framework->name));
      }
      if (flag.type.is_boolean()) settings.boolean(flag.name);
      if (!applies || !flag.type.store) continue;
      const std::string value = flag.type.store(settings, flag.name, spec);
      if (flag.trait == Flag::kNodesMustAgree)
        spec.agreed_flags.emplace_back("--" + flag.name, value);
    }
  }
}

std::string advice_on_unknown_flag(std::string_view name, std::string_view prefix,
                                   Strings other_names) {
  const std::string plain = replace_all(name, "-", "_");
  for (const Framework& framework : frameworks()) {
    for (const ForeignFlags& foreign : framework.refused_flags) {
      if (has(foreign.names, plain)) return cat("has no meaning in psrun: ", foreign.advice);
    }
  }
  Strings names = std::move(other_names);
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) {
      if (group.title.empty()) continue;
      names.push_back(flag.name);
      names.insert(names.end(), flag.aliases.begin(), flag.aliases.end());
    }
  }
  const std::string near = suggestion(plain, close_names(plain, names), prefix);
  return "is unknown." + (near.empty() ? " `psrun --help` lists the flags." : near);
}

}  // namespace psrun
