#include "planner/frameworks/torchrun.hpp"

#include <algorithm>
#include <set>

namespace psrun::torchrun {
namespace {

using Source = Settings::Source;

constexpr std::string_view kPrefix = "PET_";
constexpr int kRendezvousPort = 29400;
constexpr int kMaxNamedRanks = 1024;  ///< For the flags that choose output by local rank.

/// torchrun's names for flags of psrun's own.
constexpr std::pair<const char*, const char*> kAliases[] = {{"nproc_per_node", "workers_per_node"},
                                                            {"node_rank", "rank"},
                                                            {"max_restarts", "max_restart"},
                                                            {"rdzv_id", "job_id"},
                                                            {"local_addr", "node_ip"},
                                                            {"shutdown_timeout", "grace"}};

/// Keys of --rdzv_conf.
const Strings kJoinKeys = {"join_timeout", "timeout"};
const Strings kTimerKeys = {"last_call_timeout", "keep_alive_interval", "keep_alive_max_attempt"};
constexpr int kMaxKeepAlive = 10000;

std::pair<std::string, std::string> key_and_value(const std::string& option) {
  const Strings parts = split_list(option, '=');
  return parts.size() == 2 ? std::pair(parts[0], parts[1]) : std::pair(option, std::string());
}

std::string without_join_keys(const std::string& options) {
  Strings kept = split_list(options);
  std::erase_if(kept,
                [](const auto& option) { return has(kJoinKeys, key_and_value(option).first); });
  return join(kept, ",");
}

/// The flag that each variable stands for. Of two that say the same thing, the first counts.
std::vector<std::pair<std::string, std::string>> flags_by_variable() {
  std::vector<std::pair<std::string, std::string>> all;
  const auto add = [&](const std::string& name, const std::string& flag) {
    all.emplace_back(cat(kPrefix, upper(name)), flag);
  };
  for (const Flag& flag : flags()) add(flag.name, flag.name);
  for (const auto& [alias, flag] : kAliases) add(alias, flag);
  for (const char* flag : {"nnodes", "log_dir"}) add(flag, flag);
  all.insert(all.end(), {{"PYTHON_EXEC", "python"}, {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "grace"}});
  return all;
}

/// Whether the user has already said, in whatever way, what this flag says.
bool is_settled(const Settings& settings, const std::string& flag) {
  const bool hosts_named =
      settings.has_any({"cluster_node_ips", "local_nodes", "hostfile", "servers", "workers"}) ||
      parse_bool(settings.text("standalone")) == true;
  const Strings about_hosts = {"standalone", "nnodes",      "rank",
                               "node_ip",    "master_addr", "rdzv_endpoint"};
  const Strings about_leader = {"standalone", "master_addr", "master_port", "rdzv_endpoint"};
  return settings.has(flag) || (hosts_named && has(about_hosts, flag)) ||
         (settings.has("master") && has(about_leader, flag)) ||
         (flag == "workers_per_node" &&
          settings.has_any({"worker_num", "trainer_num", "workers"})) ||
         (flag == "rdzv_endpoint" && settings.has("master_addr"));
}

Strings inherited_names(const Environment& environment) {
  Strings names;
  for (const auto& [name, value] : environment) {
    if (name.starts_with(kPrefix) && !value.empty()) names.push_back(name);
  }
  return names;
}

void refuse_variables(const Environment& environment) {
  for (const std::string& name : inherited_names(environment)) {
    for (const ForeignFlags& foreign : refused_flags()) {
      if (!has(foreign.names, lower(name.substr(kPrefix.size())))) continue;
      throw usage_error(cat("the variable ", name, " has no meaning in psrun: ", foreign.advice));
    }
  }
}

/// The endpoint becomes the leader's channel. As in torchrun, it beats the master's address and
/// port.
void read_endpoint(Settings& settings, JobSpec& spec) {
  if (!has({"static", "c10d"}, settings.text("rdzv_backend", "static"))) {
    throw settings.error("rdzv_backend",
                         "nodes always meet over psrun's own channel; use c10d, "
                         "with one of the job's hosts as --rdzv_endpoint");
  }
  std::string endpoint(trim(settings.text("rdzv_endpoint")));
  if (endpoint.empty()) return settings.drop("rdzv_endpoint");
  if (!contains(endpoint, ":")) endpoint += cat(":", kRendezvousPort);
  // Any free port will do only for a node that is alone, and that needs none.
  if (endpoint.ends_with(":0") && settings.text("nnodes", "1") == "1")
    endpoint.resize(endpoint.size() - 2);
  settings.respell("rdzv_endpoint", endpoint);
  settings.drop("master_addr");
  spec.meeting_port.reset();
}

void read_leader(Settings& settings) {
  const std::string way =
      settings.strongest({"cluster_node_ips", "master", "master_addr", "rdzv_endpoint"});
  if (settings.boolean("standalone")) {
    if (parse_integer(split(settings.text("nnodes", "1"), ':').back()) > 1)
      throw settings.error("standalone", "needs --nnodes 1");
    for (const char* name : {"master", "rank", "node_ip"}) settings.drop(name);
    settings.set("cluster_node_ips", "127.0.0.1", Source::kPlatformOverride, "--standalone");
  } else if (way == "master_addr" || way == "rdzv_endpoint") {
    settings.copy(way, "master");
    settings.set("nnodes", "1", Source::kPlatformDefault, "--nnodes");
  }
}

/// In a fixed job a node that is not the host would need a rank of its own.
void read_is_host(Settings& settings, bool is_host) {
  if (settings.text("rank", "-1") != "-1") {
    if ((parse_integer(settings.text("rank")) == 0) == is_host) return;
    throw settings.error("rdzv_conf", "is_host contradicts this node's rank; the host is node 0");
  }
  const Strings ends = split_list(settings.text("nnodes"), ':');
  if (!is_host && ends.size() < 2)
    throw settings.error("rdzv_conf", "is_host=0 needs a range in --nnodes, or --node_rank");
  settings.drop("rank");
  settings.set("rank", is_host ? "0" : "1", Source::kPlatformDefault, "--rdzv_conf is_host");
}

void read_rendezvous_options(Settings& settings, JobSpec& spec) {
  for (const std::string& option : settings.list("rdzv_conf")) {
    const auto [key, value] = key_and_value(option);
    const auto limit = parse_duration(value);
    if (limit > 0s && has(kJoinKeys, key)) {
      if (settings.strongest({"rdzv_conf", "join_timeout"}) == "rdzv_conf")
        spec.timeouts.join = *limit;
    } else if (key == "is_host" && parse_bool(value)) {
      read_is_host(settings, parse_bool(value) == true);
    } else if (!(key == "store_type" && lower(value) == "tcp") && !has(kTimerKeys, key)) {
      throw settings.error(
          "rdzv_conf",
          cat("'", printable(option, 80), "' has no meaning in psrun: it takes only ",
              join(kJoinKeys, ", "), ", ", join(kTimerKeys, ", "), ", is_host and store_type=tcp"));
    }
  }
}

/// They become psrun's flags before those are read, since nodes must agree on one of them.
void translate_timers(Settings& settings) {
  Environment timers;
  for (const std::string& option : settings.list("rdzv_conf")) {
    const auto [key, value] = key_and_value(option);
    if (!has(kTimerKeys, key)) continue;
    const std::int64_t number = parse_integer(value).value_or(0);
    if (key != "last_call_timeout" && (number < 1 || number > kMaxKeepAlive))
      throw settings.error("rdzv_conf",
                           cat(key, " takes a whole number from 1 to ", kMaxKeepAlive));
    timers[key] = value;
  }
  if (const auto last_call = timers.extract("last_call_timeout")) {
    settings.set("last_call", last_call.mapped(), Source::kPlatformDefault,
                 "--rdzv_conf last_call_timeout");
  }
  if (timers.empty()) return;
  // The defaults are torchrun's.
  const std::int64_t silence = std::stoll(value_or(timers, "keep_alive_interval", "5")) *
                               std::stoll(value_or(timers, "keep_alive_max_attempt", "3"));
  settings.set("node_timeout", cat(silence), Source::kPlatformDefault,
               "--rdzv_conf keep_alive_interval");
}

void read_interpreter(const Settings& settings, JobSpec& spec) {
  spec.program_is_module = settings.boolean("module");
  if (settings.boolean("no_python")) spec.under_python = false;
  if (settings.boolean("run_path")) spec.under_python = true;
  if (spec.program_is_module && spec.under_python)
    throw settings.error("module", "cannot be used with --no_python or --run_path; drop one");
}

/// The streams that a value such as `3` or `0:1,1:3` names for a local rank: 1 is stdout, 2 stderr.
std::int64_t streams_of(const Settings& settings, const std::string& name, int rank) {
  std::int64_t streams = 0;
  for (const std::string& entry : settings.list(name)) {
    const Strings parts = split(entry, ':');
    const std::int64_t named = parse_integer(parts.back()).value_or(-1);
    if (parts.size() > 2 || !parse_integer(parts[0]) || named < 0 || named > 3)
      throw settings.expected(name, "0, 1, 2 or 3, or a list such as 0:3,1:0");
    if (parts.size() == 1 || parse_integer(parts[0]) == rank) streams = named;
  }
  return streams;
}

/// Everything is logged anyway, so these only choose whose output is shown.
void read_shown_ranks(Settings& settings) {
  if (!settings.has_any({"local_ranks_filter", "redirects", "tee"})) return;
  std::set<std::int64_t> filter;
  for (const std::string& entry : settings.list("local_ranks_filter")) {
    const std::int64_t rank = parse_integer(entry).value_or(-1);
    if (rank < 0 || rank >= kMaxNamedRanks)
      throw settings.expected("local_ranks_filter",
                              cat("local ranks below ", kMaxNamedRanks, ", such as 0,1"));
    filter.insert(rank);
  }
  Strings shown;
  for (int rank = 0; rank < kMaxNamedRanks; ++rank) {
    const std::int64_t hidden =
        streams_of(settings, "redirects", rank) & ~streams_of(settings, "tee", rank);
    if (hidden == 1 || hidden == 2) {
      throw settings.error("redirects",
                           "psrun shows a process's stdout and stderr together or not at all; give "
                           "3, or use --console");
    }
    if (hidden == 0 && (filter.empty() || filter.contains(rank)))
      shown.push_back(cat("local:", rank));
  }
  if (std::ssize(shown) == kMaxNamedRanks) return;
  settings.set("console", shown.empty() ? "none" : join(shown, ","), Source::kPlatformDefault,
               "--console");
}

/// What these ask for, psrun does anyway.
void check_idle_flags(const Settings& settings) {
  if (settings.has("monitor_interval")) settings.duration("monitor_interval");
  if (!has({"spawn", "fork", "forkserver"}, settings.text("start_method", "spawn")))
    throw settings.expected("start_method", "spawn, fork or forkserver");
  const Strings handled = {"SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"};
  for (const std::string& signal : settings.list("signals_to_handle")) {
    if (!has(handled, signal))
      throw settings.expected("signals_to_handle", "some of " + join(handled, ","));
  }
}

/// A flag that only torchrun's users write. Empty if there is none.
std::string sign_of_torchrun(const Review& job) {
  for (const auto& [alias, flag] : kAliases) {
    if (job.settings.spelt(flag, alias)) return cat("--", alias);
  }
  return "";
}

}  // namespace

// clang-format off
std::vector<Flag> flags() {
  return {
    {"standalone", {}, "run on this machine alone", {}, Flag::kNamesHosts},
    {"rdzv_endpoint", {"HOST:PORT"}, "the leader's channel, in place of the next two", {}, Flag::kNamesLeader},
    {"master_addr", {"HOST"}, "the leader's host", {}, Flag::kNamesLeader},
    {"master_port", flag::port(&JobSpec::meeting_port), "MASTER_PORT (default: a free port)", {}, Flag::kNodesMustAgree},
    {"rdzv_backend", {"static|c10d"}, "either means psrun's own channel"},
    {"rdzv_conf", flag::list("KEY=VALUE"), "join_timeout, timeout, last_call_timeout, keep_alive_interval, keep_alive_max_attempt, is_host"},
    {"module", {}, "PROGRAM is a Python module, as after -m"},
    {"no_python", {}, "run PROGRAM as it is, even if it ends in .py"},
    {"run_path", {}, "run PROGRAM under Python, whatever its name"},
    {"role", {"NAME"}, "the trainers' ROLE_NAME"},
    {"virtual_local_rank", {}, "each trainer sees one GPU, and has LOCAL_RANK=0"},
    {"local_ranks_filter", flag::list("0,1"), "show only these local ranks' output"},
    {"redirects", flag::list("0|3"), "3: log the output without showing it", {"r"}},
    {"tee", flag::list("0|3"), "3: show it all the same", {"t"}},
    {"signals_to_handle", flag::list("LIST"), "no effect: psrun passes these on anyway"},
    {"monitor_interval", {"TIME"}, "no effect: psrun sees an exit at once"},
    {"start_method", {"spawn|fork|forkserver"}, "no effect, as in torchrun"},
  };
}

std::vector<ForeignFlags> refused_flags() {
  return {
    {{"duplicate_stdout_filters", "duplicate_stderr_filters"}, "all output is logged; use grep on the log folder"},
    {{"logs_specs"}, "use --log_dir, --log_max_size and --console"},
    {{"event_log_handler"}, "use result.json in the log folder, or `psctl status --json`"},
    {{"numa_binding"}, "use --bind cores, or start the program through numactl"},
    // Those of torch.distributed.launch, DeepSpeed and Accelerate.
    {{"use_env"}, "drop it, since --framework torch always sets LOCAL_RANK"},
    {{"local_rank"}, "use --local_rank_arg"},
    {{"num_gpus"}, "use --nproc_per_node N, with --framework torch"},
    {{"num_processes"}, "use --worker_num N, with --framework torch"},
    {{"num_nodes", "num_machines"}, "use --nnodes N"},
    {{"machine_rank"}, "use --node_rank"},
    {{"main_process_ip", "main_process_port"}, "use --master_addr and --master_port"},
    {{"include", "exclude", "gpu_ids"}, "use --gpus for devices, and --worker_nodes for hosts"},
  };
}
// clang-format on

std::string choosing_variable(const Environment& environment) {
  for (const auto& [variable, flag] : flags_by_variable()) {
    if (variable.starts_with(kPrefix) && !value_or(environment, variable).empty()) return variable;
  }
  return "";
}

void read_variables(const Environment& environment, Settings& settings) {
  for (const auto& [variable, flag] : flags_by_variable()) {
    std::string value = value_or(environment, variable);
    if (flag == "rdzv_conf" && settings.has("join_timeout")) value = without_join_keys(value);
    if (!value.empty() && !is_settled(settings, flag))
      settings.set(flag, value, Source::kVariable, variable);
  }
  translate_timers(settings);
}

void read_flags(Settings& settings, const Machine& machine, JobSpec& spec) {
  refuse_variables(machine.environment);
  read_endpoint(settings, spec);
  read_leader(settings);
  read_rendezvous_options(settings, spec);
  read_interpreter(settings, spec);
  read_shown_ranks(settings);
  check_idle_flags(settings);
  if (settings.has("role")) spec.framework_settings["role"] = settings.text("role");
  if (settings.boolean("virtual_local_rank")) spec.framework_settings["virtual_local_rank"] = "1";
  // torchrun would count ROLE_RANK for each name apart.
  spec.agreed_flags.emplace_back("--role", settings.text("role"));
}

Strings warnings(const Review& job) {
  if (job.chosen) {
    Strings unknown = inherited_names(job.machine.environment);
    for (const auto& [variable, flag] : flags_by_variable()) std::erase(unknown, variable);
    if (unknown.empty()) return {};
    return {
        cat("ignoring ", printable(abridged(unknown)), ": psrun knows no such flag of torchrun's")};
  }
  const Framework& other = *job.spec.framework;
  if (const std::string variable = choosing_variable(job.machine.environment); !variable.empty()) {
    return {cat(variable, " asks for --framework torch, but psrun was given ", other.name,
                ", which it follows; the processes get no RANK")};
  }
  const auto given = [&](const Flag& flag) { return job.settings.has(flag.name); };
  if (job.settings.has("framework") || std::ranges::any_of(other.flags, given)) return {};
  const std::string sign = sign_of_torchrun(job);
  if (sign.empty()) return {};
  const std::string doubt = cat(
      sign, " looks like torchrun, but this job's processes get no RANK; add --framework torch, ",
      "or --framework ", other.name, " if you mean servers and trainers");
  if (job.settings.has_any(
          {"server_num", "servers_per_node", "servers", "server_nodes", "builtin_servers"}))
    return {doubt};
  throw usage_error(doubt);
}

}  // namespace psrun::torchrun
