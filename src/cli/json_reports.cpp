#include "cli/json_reports.hpp"

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "runtime/private_folder.hpp"

namespace psrun {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kResultFormat = 1;

std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json or_null(bool present, Json value) { return present ? std::move(value) : Json(); }

void add_exit(Json& object, const std::optional<ExitStatus>& exit) {
  object["exit_code"] = exit && exit->signal == 0 ? Json(exit->code) : Json();
  object["signal"] = exit && exit->signal != 0 ? Json(exit->signal) : Json();
}

const char* status_of(const Outcome& outcome) {
  if (!outcome.cause) return "succeeded";
  if (outcome.cause->kind == Cause::Kind::kStopRequest) return "stopped";
  const bool late =
      outcome.cause->kind == Cause::Kind::kHang ||
      (outcome.cause->kind == Cause::Kind::kTimeLimit && outcome.exit_code() == kExitTimedOut);
  return late ? "timed_out" : "failed";
}

Json describe(const Cause& cause) {
  const bool of_process = !cause.name.empty();
  Json object = {{"process", or_null(of_process, cause.name)},
                 {"host", or_null(!cause.host.empty(), cause.host)},
                 {"reason", cause.reason},
                 {"command", cause.command}};
  add_exit(object, cause.exit);
  object["log"] = or_null(of_process, cause.log);
  object["tail"] = cause.tail;
  object["remedy"] = or_null(!cause.remedy.empty(), cause.remedy);
  return object;
}

Json identify(const JobSpec& spec, const Plan& plan, const PlannedProcess& process) {
  return {{"name", process.name},
          {"role", spec.roles[process.role].name},
          {"index", process.index},
          {"host", plan.roster[process.node].name},
          {"endpoint", process.endpoint.text()},
          {"log", cat(plan.roster[process.node].log_dir, "/", process.log_name)}};
}

Json describe_processes(const JobSpec& spec, const Plan& plan, const Outcome& outcome) {
  Json processes = Json::array();
  for (const PlannedProcess& process : plan.processes) {
    const auto found =
        std::ranges::lower_bound(outcome.records, process.id, {}, &ProcessRecord::process);
    const bool known = found != outcome.records.end() && found->process == process.id;
    const ProcessRecord record = known ? *found : ProcessRecord();
    Json object = identify(spec, plan, process);
    object["pid"] = or_null(record.pid != 0, record.pid);
    add_exit(object, record.exit);
    object["stopped_by_psrun"] = record.stopped_by_psrun;
    object["restarts"] = record.restarts;
    object["seconds"] = to_seconds(record.elapsed);
    object["cpu_seconds"] = to_seconds(record.cpu);
    object["max_rss_bytes"] = record.max_rss_bytes;
    processes.push_back(std::move(object));
  }
  return processes;
}

}  // namespace

std::string format_result(const JobSpec& spec, const Ending& ending) {
  const Outcome& outcome = ending.outcome;
  Json result = {{"format", kResultFormat},      {"job_id", outcome.job_id},
                 {"status", status_of(outcome)}, {"exit_code", outcome.exit_code()},
                 {"attempts", outcome.attempts}, {"seconds", to_seconds(outcome.elapsed)}};
  result["cause"] = outcome.cause ? describe(*outcome.cause) : Json();
  for (const Finding& finding : outcome.stuck) {
    result["cause"]["stuck"].push_back({{"process", finding.cause.name},
                                        {"state", finding.state},
                                        {"wait_point", finding.wait_point},
                                        {"stack", finding.stack}});
  }
  result["processes"] =
      ending.plan != nullptr ? describe_processes(spec, *ending.plan, outcome) : Json::array();
  return dump(result);
}

std::string format_dry_run(const Launch& launch) {
  const JobSpec& spec = launch.spec;
  const std::string log_dir = absolute_path(launch.log_dir);
  Roster roster = imagine_roster(spec, launch.machine);
  for (Offer& offer : roster) offer.log_dir = log_dir;
  const Plan plan = make_plan(spec, std::move(roster));
  const std::string private_dir = "/tmp/psrun-XXXXXX";

  std::vector<Json> processes(plan.processes.size());
  for (int rank = 0; rank < spec.cluster.node_count; ++rank) {
    const Stage stage{spec,
                      plan,
                      launch.machine,
                      rank,
                      spec.job_id.empty() ? "dry-run" : spec.job_id,
                      log_dir,
                      private_dir,
                      health_address_in(private_dir)};
    const Environment shared =
        shared_variables(stage, launch.platform.variables(plan, rank, launch.machine));
    for (const ProcessId id : plan.by_node[rank]) {
      const PlannedProcess& process = plan.processes[id];
      Environment variables = process_variables(stage, process, 0);
      variables.insert(shared.begin(), shared.end());
      processes[id] = identify(spec, plan, process);
      processes[id]["command"] = stage.role_of(process).command;
      processes[id]["env"] = variables;
    }
  }
  return dump({{"processes", std::move(processes)}});
}

}  // namespace psrun
