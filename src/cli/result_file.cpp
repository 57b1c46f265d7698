#include "cli/result_file.hpp"

#include <nlohmann/json.hpp>

#include "orchestrator/json_string.hpp"

namespace psrun {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kResultFormat = 1;

Json or_null(bool present, Json value) { return present ? std::move(value) : Json(); }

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
  const ExitStatus exit = cause.exit.value_or(ExitStatus());
  object["exit_code"] = or_null(cause.exit && exit.signal == 0, exit.code);
  object["signal"] = or_null(exit.signal != 0, exit.signal);
  object["log"] = or_null(of_process, cause.log);
  object["tail"] = cause.tail;
  object["remedy"] = or_null(!cause.remedy.empty(), cause.remedy);
  return object;
}

std::string number_or_null(bool present, int number) { return present ? cat(number) : "null"; }

std::string seconds(Duration duration) {
  return cat(duration / 1s, ".", cat((duration % 1s + 1s) / 1us).substr(1));
}

/// Written as text: every node lists the whole job, and JSON values would take most of its ending.
void add_process(const JobSpec& spec, const Plan& plan, const PlannedProcess& process,
                 const ProcessRecord& record, std::string& text) {
  const Offer& node = plan.roster[process.node];
  const ExitStatus exit = record.exit.value_or(ExitStatus());
  const std::pair<std::string_view, std::string> fields[] = {
      {"name", json_string(process.name)},
      {"role", json_string(spec.roles[process.role].name)},
      {"index", cat(process.index)},
      {"host", json_string(node.name)},
      {"endpoint", json_string(process.endpoint.text())},
      {"log", json_string(cat(node.log_dir, "/", process.log_name))},
      {"pid", number_or_null(record.pid != 0, record.pid)},
      {"exit_code", number_or_null(record.exit && exit.signal == 0, exit.code)},
      {"signal", number_or_null(exit.signal != 0, exit.signal)},
      {"stopped_by_psrun", record.stopped_by_psrun ? "true" : "false"},
      {"restarts", cat(record.restarts)},
      {"seconds", seconds(record.elapsed)},
      {"cpu_seconds", seconds(record.cpu)},
      {"max_rss_bytes", cat(record.max_rss_bytes)},
  };
  std::string_view lead = "\n    {\n      \"";
  for (const auto& [key, value] : fields) {
    text.append(lead).append(key).append("\": ").append(value);
    lead = ",\n      \"";
  }
  text += "\n    }";
}

void add_processes(const JobSpec& spec, const Plan& plan, const Outcome& outcome,
                   std::string& text) {
  for (const PlannedProcess& process : plan.processes) {
    const auto found =
        std::ranges::lower_bound(outcome.records, process.id, {}, &ProcessRecord::process);
    const bool known = found != outcome.records.end() && found->process == process.id;
    if (process.id > 0) text += ',';
    add_process(spec, plan, process, known ? *found : ProcessRecord(), text);
  }
  text += "\n  ";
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
  std::string text = result.dump(2, ' ', false, Json::error_handler_t::replace);
  text.replace(text.rfind('\n'), text.npos, ",\n  \"processes\": [");
  if (ending.plan != nullptr) add_processes(spec, *ending.plan, outcome, text);
  text += "]\n}\n";
  return text;
}

}  // namespace psrun
