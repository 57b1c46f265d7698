#include "platforms/slurm/slurm.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/files.hpp"
#include "base/names.hpp"
#include "platforms/query.hpp"
#include "platforms/slurm/node_list.hpp"

namespace psrun::slurm {
namespace {

/// Twice this, for trainers and then servers, fits into the default KillWait of 30 s.
constexpr Duration kGrace = 14s;

/// Ids from here on stand for the batch script, an interactive shell and the like.
constexpr std::int64_t kFirstSpecialStep = 0xFFFFFFF0;

std::optional<std::int64_t> number(const Environment& environment, const std::string& name) {
  const auto value = parse_integer(value_or(environment, name));
  return value && *value >= 0 && *value <= 0xFFFFFFFF ? value : std::nullopt;
}

std::optional<std::int64_t> step_of(const Environment& environment) {
  const auto step = number(environment, "SLURM_STEP_ID");
  return step ? step : number(environment, "SLURM_STEPID");
}

bool in_step(const Environment& environment) {
  return step_of(environment).value_or(kFirstSpecialStep) < kFirstSpecialStep;
}

std::string node_list(const Environment& environment) {
  const std::string job = value_or(environment, "SLURM_JOB_NODELIST");
  return in_step(environment) ? value_or(environment, "SLURM_STEP_NODELIST", job) : job;
}

/// What `salloc` or `srun --pty bash` opens.
bool in_interactive_shell(const Environment& environment) {
  if (!step_of(environment)) return !environment.contains("SLURM_NODEID");
  const bool is_the_task = number(environment, "SLURM_TASK_PID") == ::getpid();
  return !in_step(environment) || (environment.contains("SLURM_PTY_PORT") && !is_the_task);
}

Strings nodes_of(const PlatformQuery& query) {
  if (!number(query.environment, "SLURM_JOB_ID")) {
    throw usage_error("--platform slurm needs a Slurm job; start psrun with srun or sbatch");
  }
  return expand_node_list(node_list(query.environment));
}

bool user_places_nodes(const PlatformQuery& query) {
  if (!flag_naming_hosts(query).empty()) return true;
  // Scripts written for other launchers repeat the size of the allocation.
  const auto count = parse_integer(query.flags.text("nnodes"));
  return count && *count != std::ssize(nodes_of(query));
}

/// Between psrun's own ports and the ephemeral ones, and different for jobs and steps whose ids
/// are near each other.
std::int64_t control_port(std::int64_t job, std::int64_t step) {
  return 20000 + (job + 600 * step) % 12007;
}

/// Slurm's node names need not be host names. If they are not, it knows their addresses.
std::map<std::string, std::string> addresses_from_slurm(const std::string& list) {
  const std::string command = "scontrol --oneliner show nodes 2>/dev/null " + shell_quote(list);
  std::string output;
  if (FILE* pipe = ::popen(command.c_str(), "re")) {
    for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) output += static_cast<char>(byte);
    ::pclose(pipe);
  }
  std::map<std::string, std::string> addresses;
  std::string node;
  for (const std::string& field : split(replace_all(output, "\n", " "), ' ')) {
    const std::string value = field.substr(field.find('=') + 1);
    if (field.starts_with("NodeName=")) node = value;
    const std::string address = field.starts_with("NodeAddr=") ? look_up(value) : "";
    if (!address.empty()) addresses[node] = address;
  }
  return addresses;
}

void require_one_task_a_node(const Environment& environment, std::int64_t nodes) {
  const std::int64_t tasks = number(environment, "SLURM_STEP_NUM_TASKS").value_or(nodes);
  if (!in_step(environment) || tasks == nodes) return;
  throw usage_error(cat("srun started ", tasks, " psruns on ", counted(nodes, "node"),
                        ", but one a ", "node starts all roles there; use `srun --ntasks=", nodes,
                        " --ntasks-per-node=1`, or --platform none for separate jobs"));
}

std::string own_node(const Environment& environment, const Strings& nodes) {
  const std::int64_t rank = number(environment, "SLURM_NODEID").value_or(0);
  if (rank >= std::ssize(nodes)) {
    throw usage_error(
        cat("SLURM_NODEID is ", rank, ", but the node list has only ", abridged(nodes)));
  }
  const std::string name = value_or(environment, "SLURMD_NODENAME");
  return has(nodes, name) ? name : nodes[rank];
}

/// In a step or a batch script, but not in an interactive shell or beside the user's own hosts.
bool present(const PlatformQuery& query) {
  return number(query.environment, "SLURM_JOB_ID") && !node_list(query.environment).empty() &&
         !in_interactive_shell(query.environment) && !user_places_nodes(query);
}

Platform describe(const PlatformQuery& query) {
  const Environment& environment = query.environment;
  const Strings nodes = nodes_of(query);
  const std::int64_t job = number(environment, "SLURM_JOB_ID").value_or(0);
  const std::int64_t step = in_step(environment) ? step_of(environment).value_or(0) : 0;
  Platform platform{.name = "slurm",
                    .defaults = {{"job_id", cat("slurm-", job, "-", step)},
                                 {"control_port", cat(control_port(job, step))}},
                    .grace_after_request = kGrace};
  if (user_places_nodes(query)) return platform;

  require_one_task_a_node(environment, std::ssize(nodes));
  const std::string own = own_node(environment, nodes);
  platform.defaults.insert({{"cluster_node_ips", join(nodes, ",")}, {"node_ip", own}});
  if (query.flags.boolean("dry_run")) return platform;
  if (nodes.size() == 1) {
    if (!is_numeric_address(own)) platform.addresses[own] = "127.0.0.1";
  } else if (look_up(nodes[own == nodes[0] ? 1 : 0]).empty()) {
    platform.addresses = addresses_from_slurm(node_list(environment));
  }
  return platform;
}

void enter_step(const PlatformQuery& query) {
  Strings command = step_command(query);
  if (command.empty()) return;
  if (value_or(query.environment, "PSRUN_SECRET").empty() && !query.flags.has("secret_file")) {
    ::setenv("PSRUN_SECRET", random_hex(64).c_str(), 1);
  }
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  ::execvp(words[0], words.data());
  throw Error(kExitCannotGoOn, cat(system_error("run srun to reach this Slurm job's nodes").what(),
                                   "; put it on PATH, or stay on this node with --platform none"));
}

}  // namespace

Strings step_command(const PlatformQuery& query) {
  if (in_step(query.environment) || user_places_nodes(query)) return {};
  const std::size_t nodes = nodes_of(query).size();
  // Even one node is better off in a step: what a batch script started itself gets no time to stop.
  if (nodes == 1 && program_on_path(query.environment, "srun").empty()) return {};
  Strings command = {
      "srun",         cat("--nodes=", nodes), cat("--ntasks=", nodes), "--ntasks-per-node=1",
      "--overlap",    "--cpu-bind=none",      "--kill-on-bad-exit=0",  "--wait=0",
      "--export=ALL", "--input=none",         own_executable()};
  for (const std::string& word : arguments_with(query, {})) command.push_back(word);
  return command;
}

}  // namespace psrun::slurm

namespace psrun {

PlatformKind slurm_platform() {
  return {.name = "slurm",
          .present = slurm::present,
          .describe = slurm::describe,
          .relaunch = slurm::enter_step};
}

}  // namespace psrun
