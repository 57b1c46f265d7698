#include "cli/dry_run.hpp"

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "runtime/private_folder.hpp"

namespace psrun {

std::string format_dry_run(const LaunchConfig& launch) {
  using Json = nlohmann::ordered_json;
  const JobSpec& spec = launch.spec;
  const std::string log_dir = absolute_path(launch.spec.output.log_dir);
  Roster roster = imagine_roster(spec, launch.machine);
  for (Offer& offer : roster) offer.log_dir = log_dir;
  const Plan plan = make_plan(spec, std::move(roster));
  const std::string private_dir = "/tmp/psrun-XXXXXX";

  std::vector<Json> processes(plan.processes.size());
  for (int rank = 0; rank < spec.cluster.node_count; ++rank) {
    const AttemptContext context{spec,
                                 plan,
                                 launch.machine,
                                 rank,
                                 spec.job_id.empty() ? "dry-run" : spec.job_id,
                                 log_dir,
                                 private_dir,
                                 health_address_in(private_dir)};
    const Environment shared =
        shared_variables(context, launch.platform.variables(plan, rank, launch.machine));
    for (const ProcessId id : plan.by_node[rank]) {
      const PlannedProcess& process = plan.processes[id];
      Environment variables = process_variables(context, process, 0);
      variables.insert(shared.begin(), shared.end());
      processes[id] = {{"name", process.name},
                       {"role", context.role_of(process).name},
                       {"index", process.index},
                       {"host", plan.roster[rank].name},
                       {"endpoint", process.endpoint.text()},
                       {"log", cat(log_dir, "/", process.log_name)},
                       {"command", context.role_of(process).command},
                       {"env", variables}};
    }
  }
  const Json all = {{"processes", std::move(processes)}};
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace psrun
