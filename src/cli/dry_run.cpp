#include "cli/dry_run.hpp"

#include "base/files.hpp"
#include "report/json.hpp"
#include "runtime/private_folder.hpp"

namespace psrun {

std::string format_dry_run(const LaunchConfig& launch) {
  const JobSpec& spec = launch.spec;
  const std::string log_dir = absolute_path(launch.spec.output.log_dir);
  Roster roster = imagine_roster(spec, launch.machine);
  for (Offer& offer : roster) offer.log_dir = log_dir;
  const Plan plan = make_plan(spec, std::move(roster));
  const std::string private_dir = "/tmp/psrun-XXXXXX";

  std::vector<json::Value> processes(plan.processes.size());
  for (int rank = 0; rank < std::ssize(plan.roster); ++rank) {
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
      processes[id] = json::identity_of(spec, plan, process);
      processes[id].update(
          {{"command", command_of(context.role_of(process), process)}, {"env", variables}});
    }
  }
  return json::indented({{"processes", std::move(processes)}});
}

}  // namespace psrun
