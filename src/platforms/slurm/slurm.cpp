#include "platforms/slurm/slurm.hpp"

#include <netinet/in.h>
#include <unistd.h>

#include "base/files.hpp"
#include "base/names.hpp"
#include "planner/frameworks/framework.hpp"
#include "planner/slots.hpp"
#include "platforms/query.hpp"
#include "platforms/slurm/node_list.hpp"
#include "platforms/slurm/step.hpp"

namespace psrun::slurm {
namespace {

/// Twice this, for trainers and then servers, fits into the default KillWait of 30 s.
constexpr Duration kGrace = 14s;

/// Ids from here on stand for the batch script, an interactive shell and the like.
constexpr std::int64_t kFirstSpecialStep = 0xFFFFFFF0;

/// Between psrun's own ports and the ephemeral ones.
constexpr int kFirstControlPort = 20000;
constexpr int kControlPorts = 12007;

/// From the batch script to its step.
constexpr const char* kChosenPort = "PSRUN_SLURM_PORT";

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

/// All of the job's, unless --nnodes is the size of the first.
std::vector<Component> used_components(const PlatformQuery& query) {
  std::vector<Component> components = components_of(query.environment);
  if (nodes_asked_for(query) == std::ssize(components.front().nodes)) components.resize(1);
  return components;
}

std::string node_list(const PlatformQuery& query) {
  const Environment& environment = query.environment;
  if (in_step(environment))
    return value_or(environment, "SLURM_STEP_NODELIST",
                    value_or(environment, "SLURM_JOB_NODELIST"));
  if (!environment.contains("SLURM_HET_SIZE")) return value_or(environment, "SLURM_JOB_NODELIST");
  Strings lists;
  for (const Component& component : used_components(query)) lists.push_back(component.node_list);
  return join(lists, ",");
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
  return expand_node_list(node_list(query));
}

bool user_places_nodes(const PlatformQuery& query) {
  if (!flag_naming_hosts(query).empty()) return true;
  // Scripts written for other launchers repeat the size of the allocation.
  const auto count = nodes_asked_for(query);
  return count && *count != std::ssize(nodes_of(query));
}

/// By default Slurm ends a step, and the job, with the first node that it loses.
void refuse_range(const PlatformQuery& query) {
  const auto range = range_asked_for(query.flags);
  if (!range || range->least == range->most || !flag_naming_hosts(query).empty()) return;
  throw query.flags.error(
      "nnodes",
      "psrun takes no range from Slurm's nodes; give one number, or name the leader: "
      "srun --no-kill --kill-on-bad-exit=0 psrun --master HOST:PORT --nnodes MIN:MAX ...");
}

/// Different for jobs and steps whose ids are near each other.
std::int64_t derived_port(std::int64_t job, std::int64_t step) {
  return kFirstControlPort + (job + 600 * step) % kControlPorts;
}

/// At random, since nothing holds the port until the step has begun. Empty if none was found.
std::string free_port() {
  for (int tries = 0; tries < 100; ++tries) {
    const int port = kFirstControlPort + std::stoi(random_hex(6), nullptr, 16) % kControlPorts;
    const sockaddr_in where{.sin_family = AF_INET, .sin_port = htons(port)};
    const Fd probe(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (::bind(probe.get(), reinterpret_cast<const sockaddr*>(&where), sizeof where) == 0)
      return cat(port);
  }
  return "";
}

/// Slurm's node names need not be host names. If they are not, it knows their addresses.
std::map<std::string, std::string> addresses_from_slurm(const std::string& list) {
  const std::string output = output_of({"scontrol", "--oneliner", "show", "nodes", list});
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
  return number(query.environment, "SLURM_JOB_ID") && !in_interactive_shell(query.environment) &&
         !node_list(query).empty() && !user_places_nodes(query);
}

/// A framework whose own launcher makes a rank of each task gets the same from psrun. Any other
/// count is dealt as usual: scripts often ask for one task a node, and start many processes there.
void make_ranks_of_tasks(const std::map<std::string, int>& tasks, const Settings& settings,
                         JobSpec& spec) {
  if (tasks.empty() || !spec.framework->needs_bootstrap || settings.has("gpus")) return;
  std::vector<Slots> slots;
  int total = 0;
  for (const std::string& host : spec.cluster.hosts) {
    slots.push_back({tasks.contains(host) ? tasks.at(host) : 1});
    total += slots.back().count;
  }
  if (!counts_trainers(settings)) return take_all_slots(slots, spec);
  if (spec.find_role(kTrainerRole)->count.number == total) fill_slots(slots, spec);
}

void add_allocation(const PlatformQuery& query, Platform& platform) {
  const Environment& environment = query.environment;
  Environment batch = in_step(environment) ? batch_variables(environment) : environment;
  if (batch.empty() && query.flags.has("srun_options") && number(environment, "SLURM_NODEID") == 0)
    query.warn(
        "--srun_options has no effect, since srun has started psrun; give them to that srun");
  if (environment.contains("SLURM_JOB_NODELIST_HET_GROUP_0")) {
    for (const Component& component : components_of(environment))
      platform.groups[cat("het", platform.groups.size())] = component.nodes;
  }
  if (batch.empty()) return;
  platform.adjust = [tasks = tasks_by_node(batch)](const Settings& settings, const Machine&,
                                                   JobSpec& spec) {
    make_ranks_of_tasks(tasks, settings, spec);
  };
  // Programs size their thread pools by SLURM_CPUS_PER_TASK and the like.
  if (in_step(environment)) platform.variables = [batch](auto&, int, auto&) { return batch; };
}

Platform describe(const PlatformQuery& query) {
  const Environment& environment = query.environment;
  const Strings nodes = nodes_of(query);
  const std::int64_t job = number(environment, "SLURM_JOB_ID").value_or(0);
  const std::int64_t step = in_step(environment) ? step_of(environment).value_or(0) : 0;
  const std::int64_t port = number(environment, kChosenPort).value_or(derived_port(job, step));
  Platform platform{
      .name = "slurm",
      .defaults = {{"job_id", cat("slurm-", job, "-", step)}, {"control_port", cat(port)}},
      .grace_after_request = kGrace};
  if (user_places_nodes(query)) return platform;
  refuse_range(query);

  require_one_task_a_node(environment, std::ssize(nodes));
  const std::string own = own_node(environment, nodes);
  platform.defaults.insert({{"cluster_node_ips", join(nodes, ",")}, {"node_ip", own}});
  platform.on_taken_port =
      "give --control_port, or run psrun without srun in a batch script, where it picks a free one";
  add_allocation(query, platform);
  if (query.flags.boolean("dry_run")) return platform;
  if (nodes.size() == 1) {
    if (!is_numeric_address(own)) platform.addresses[own] = "127.0.0.1";
  } else if (look_up(nodes[own == nodes[0] ? 1 : 0]).empty()) {
    platform.addresses = addresses_from_slurm(node_list(query));
  }
  return platform;
}

/// Slurm shows a job's --signal nowhere, so one on sbatch's command line goes unseen.
void warn_of_batch_signal(const PlatformQuery& query) {
  const std::string job = value_or(query.environment, "SLURM_JOB_ID");
  const std::string given = value_or(query.environment, "SBATCH_SIGNAL");
  const std::string signal =
      fatal_batch_signal(given.empty() ? output_of({"scontrol", "write", "batch_script", job, "-"})
                                       : "#SBATCH --signal=" + given);
  if (signal.empty()) return;
  query.warn(cat("--signal=", printable(signal, 80),
                 " reaches only the batch script, and if it is ",
                 "passed on to psrun, which has become srun, the roles are killed with no time to ",
                 "save; drop the `B:`, so that Slurm signals psrun on each node"));
}

/// For exec, which leaves the words as they are.
std::vector<char*> pointers_to(Strings& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

void enter_step(const PlatformQuery& query) {
  Strings command = step_command(query);
  if (command.empty()) return;
  warn_of_batch_signal(query);
  Environment variables = step_environment(query.environment);
  if (value_or(variables, "PSRUN_SECRET").empty() && !query.flags.has("secret_file"))
    variables["PSRUN_SECRET"] = random_hex(64);
  // A batch script nearly always runs on the node that will lead.
  variables[kChosenPort] = free_port();
  Strings entries;
  for (const auto& [name, value] : variables) entries.push_back(cat(name, "=", value));
  ::execvpe("srun", pointers_to(command).data(), pointers_to(entries).data());
  throw Error(kExitCannotGoOn, cat(system_error("run srun to reach this Slurm job's nodes").what(),
                                   "; put it on PATH, or stay on this node with --platform none"));
}

}  // namespace

Strings step_command(const PlatformQuery& query) {
  if (in_step(query.environment) || user_places_nodes(query)) return {};
  refuse_range(query);
  // Even one node is better off in a step: what a batch script started itself gets no time to stop.
  if (nodes_of(query).size() == 1 && program_on_path(query.environment, "srun").empty()) return {};
  Strings command = srun_for(used_components(query), query);
  command.push_back(own_executable());
  for (const std::string& word : arguments_with(query, {})) command.push_back(word);
  return command;
}

}  // namespace psrun::slurm

namespace psrun {

PlatformKind slurm_platform() {
  return {.name = "slurm",
          .flags = {{"srun_options",
                     {"OPTIONS"},
                     "more options for the srun that psrun runs in a batch script"}},
          .present = slurm::present,
          .describe = slurm::describe,
          .relaunch = slurm::enter_step};
}

}  // namespace psrun
