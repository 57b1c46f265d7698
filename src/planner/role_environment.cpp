#include "planner/role_environment.hpp"

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

constexpr const char* kServerKeyVariable = "PSRUN_SERVER_KEY_FILE";

bool is_proxy(const std::string& name) {
  const std::string plain = lower(name);
  return plain == "http_proxy" || plain == "https_proxy" || plain == "grpc_proxy";
}

bool is_inherited(const AttemptContext& context, const std::string& name) {
  return context.machine.environment.contains(name) && name != "PSRUN_SECRET" &&
         name != kServerKeyVariable && !has(context.spec.framework->cleared, name) &&
         !has(context.spec.withheld, name) && (context.spec.keep_proxy || !is_proxy(name));
}

void overlay(Environment& base, const Environment& top) {
  for (const auto& [name, value] : top) base[name] = value;
}

std::string run_id(const AttemptContext& context) {
  std::ostringstream digits;
  digits << std::hex << context.run;
  return digits.str();
}

std::string local_servers(const AttemptContext& context) {
  Strings indices;
  for (const PlannedProcess& server : context.of_role(kServerRole)) {
    if (server.node == context.rank) indices.push_back(cat(server.index));
  }
  return join(indices, ",");
}

/// A set-up comes last in the plan, and has ended before the others start.
int core_sharers(const AttemptContext& context) {
  return static_cast<int>(context.plan.by_node[context.rank].size()) -
         (context.spec.roles.back().sets_up ? 1 : 0);
}

/// The share of `items` that goes to one of `takers`: a block each, or one in turn if too few.
template <typename Item>
std::vector<Item> share_of(const std::vector<Item>& items, std::size_t taker, std::size_t takers) {
  if (items.empty()) return {};
  if (items.size() <= takers) return {items[taker % items.size()]};
  return {items.begin() + taker * items.size() / takers,
          items.begin() + (taker + 1) * items.size() / takers};
}

}  // namespace

Environment inherited_variables(const AttemptContext& context) {
  Environment variables = context.machine.environment;
  std::erase_if(variables, [&](const auto& entry) { return !is_inherited(context, entry.first); });
  return variables;
}

Environment shared_variables(const AttemptContext& context, Environment platform) {
  const JobSpec& spec = context.spec;
  const auto local_processes = std::max(1, core_sharers(context));
  Environment variables = {
      {"PYTHONUNBUFFERED", "1"},
      {"PYTHONFAULTHANDLER", "1"},
      {"OMP_NUM_THREADS", cat(std::max(1, context.machine.usable_cores / local_processes))},
  };
  std::erase_if(variables, [&](const auto& entry) {
    return context.machine.environment.contains(entry.first);
  });

  variables["ENDPOINTS"] = endpoint_list(context.of_role(kServerRole));
  variables["TRAINER_NUM"] = cat(context.of_role(kTrainerRole).size());
  variables["PSRUN_TRAINER_ENDPOINTS"] = endpoint_list(context.of_role(kTrainerRole));
  variables["PSRUN_NODE_RANK"] = cat(context.rank);
  variables["PSRUN_NODE_COUNT"] = cat(context.plan.roster.size());
  variables["PSRUN_RESTART"] = spec.recovery.restart;
  variables["PSRUN_REPLICAS"] = spec.has_slots() ? cat(spec.replicas) : "";
  variables["PSRUN_ELASTIC"] = spec.cluster.elastic() ? "1" : "";
  variables["PSRUN_JOB_ID"] = context.job_id;
  variables["PSRUN_RUN_ID"] = run_id(context);
  variables["PSRUN_ATTEMPT"] = cat(context.attempt);
  variables["PSRUN_LOCAL_SERVERS"] = local_servers(context);
  variables["PSRUN_LOG_DIR"] = context.log_dir;
  variables["PSRUN_HEALTH"] = context.health_address;
  if (const std::string file = server_key_file(context); !file.empty())
    variables[kServerKeyVariable] = file;
  spec.framework->add_shared_variables(context, variables);
  overlay(variables, spec.variables);
  std::erase_if(platform, [&](const auto& entry) { return is_inherited(context, entry.first); });
  variables.merge(platform);
  return variables;
}

Environment process_variables(const AttemptContext& context, const PlannedProcess& process,
                              int restart_count) {
  const RoleSpec& role = context.role_of(process);
  Environment variables = {
      {"TRAINING_ROLE", role.training_role},
      {"CURRENT_ID", cat(process.index)},
      {"PSRUN_NAME", process.name},
      {"PSRUN_ROLE", role.name},
      {"PSRUN_INDEX", cat(process.index)},
      {"PSRUN_LOCAL_INDEX", cat(process.local_index)},
      {"PSRUN_LOCAL_COUNT", cat(context.local_count(process))},
      {"PSRUN_ENDPOINT", process.endpoint.text()},
      {"PSRUN_RESTART_COUNT", cat(restart_count)},
  };
  if (role.gpus) {
    show_devices(context, share_of(*role.gpus, process.local_index, context.local_count(process)),
                 variables);
  }
  if (!role.builtin) context.spec.framework->add_process_variables(context, process, variables);
  std::erase_if(variables,
                [&](const auto& entry) { return context.spec.variables.contains(entry.first); });
  overlay(variables, role.variables);
  return variables;
}

std::string server_key_file(const AttemptContext& context) {
  const bool needed = !context.spec.cluster.trust_network && !context.of_role(kServerRole).empty();
  return needed ? context.private_dir + "/server.key" : "";
}

Strings proxy_variables(const Machine& machine) {
  Strings names;
  for (const auto& [name, value] : machine.environment) {
    if (is_proxy(name) && !value.empty()) names.push_back(name);
  }
  return names;
}

void show_devices(const AttemptContext& context, const Strings& devices, Environment& variables) {
  variables[context.spec.device_variable] = join(devices, ",");
  // AMD's runtime obeys CUDA's variable only without this one.
  if (context.machine.environment.contains("HIP_VISIBLE_DEVICES"))
    variables["HIP_VISIBLE_DEVICES"] = join(devices, ",");
}

std::vector<int> cores_of(const AttemptContext& context, const PlannedProcess& process) {
  if (context.spec.bind == "none" || context.role_of(process).sets_up) return {};
  const std::vector<ProcessId>& local = context.plan.by_node[process.node];
  const auto position = std::ranges::lower_bound(local, process.id) - local.begin();
  return share_of(context.machine.cores, position, core_sharers(context));
}

void check_devices(const JobSpec& spec, NodePosition node, const Machine& machine) {
  int processes = 0;
  for (const RoleSpec& role : spec.roles) {
    const int count = count_on_node(spec, role, node, machine);
    if (!role.sets_up) processes += count;
    const bool carried = role.nodes.empty() || std::ranges::binary_search(role.nodes, node.rank);
    if (carried && count == 0 && role.count.per == Count::Per::kGpu) {
      throw usage_error(cat("one ", role.name, " a GPU was asked for, but this machine has no ",
                            "visible GPU; give a number instead, or check CUDA_VISIBLE_DEVICES"));
    }
    if (count > 0 && role.gpus && !role.gpus->empty() && machine.gpus.empty()) {
      throw usage_error(cat("GPUs were asked for, but this machine has no visible GPU; drop ",
                            "--gpus or the job file's `gpus`, or check the driver and ",
                            "CUDA_VISIBLE_DEVICES"));
    }
  }
  if (spec.bind == "cores" && processes > std::ssize(machine.cores)) {
    throw usage_error(cat("--bind cores needs a core for each of the ", processes,
                          " processes here, but psrun may use only ", machine.cores.size(),
                          "; run fewer processes or drop --bind"));
  }
}

Strings select_gpus(const Strings& wanted, const Strings& available) {
  // A node without GPUs may carry only servers; check_devices decides once its rank is known.
  if (available.empty()) return wanted;
  if (wanted == Strings{"all"}) return available;
  if (std::ranges::all_of(wanted, [&](const std::string& gpu) { return has(available, gpu); })) {
    return wanted;
  }
  Strings chosen;
  for (const std::string& gpu : wanted) {
    const std::int64_t position = parse_integer(gpu).value_or(-1);
    if (position < 0 || position >= std::ssize(available)) {
      throw usage_error(cat("there is no GPU ", gpu, " here; the visible ones are ",
                            join(available, ","), ". Give those, or their positions from 0"));
    }
    chosen.push_back(available[position]);
  }
  return chosen;
}

}  // namespace psrun
