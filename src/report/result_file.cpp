#include "report/account.hpp"
#include "report/report.hpp"

namespace psrun {
namespace {

using json::or_null;

constexpr int kResultFormat = 1;

json::Value describe_processes(const JobSpec& spec, const Plan& plan, const Outcome& outcome) {
  json::Value rows = json::Value::array();
  for (const PlannedProcess& process : plan.processes) {
    if (plan.is_vacant(process)) continue;
    const auto found =
        std::ranges::lower_bound(outcome.records, process.id, {}, &ProcessRecord::process);
    const bool known = found != outcome.records.end() && found->process == process.id;
    const ProcessRecord record = known ? *found : ProcessRecord();
    json::Value& row = rows.emplace_back(json::identity_of(spec, plan, process));
    row["pid"] = or_null(record.pid != 0, record.pid);
    json::add_exit(record.exit, row);
    row["stopped_by_psrun"] = record.stopped_by_psrun;
    row["restarts"] = record.restarts;
    row["seconds"] = to_seconds(record.elapsed);
    row["cpu_seconds"] = to_seconds(record.cpu);
    row["max_rss_bytes"] = record.max_rss_bytes;
    if (!known && !outcome.records.empty()) row["lost"] = true;
    if (record.tolerated) row["tolerated"] = true;
  }
  return rows;
}

json::Value describe_history(const JobSpec& spec, const Outcome& outcome) {
  json::Value rows = json::Value::array();
  const auto add = [&](int attempt, int nodes, Duration elapsed, const Cause* cause) {
    rows.push_back({{"attempt", attempt},
                    {"nodes", nodes},
                    {"seconds", to_seconds(elapsed)},
                    {"cause", account_of(cause)}});
  };
  for (const auto& [nodes, elapsed, cause, resizes] : outcome.history) {
    add(static_cast<int>(rows.size()), nodes, elapsed, cause.get());
    if (resizes > 0) rows.back()["resizes_in_place"] = resizes;
  }
  // The job never began, or this node has lost the leader.
  if (rows.empty())
    add(outcome.attempts - 1, spec.cluster.node_count, outcome.elapsed,
        outcome.cause ? &*outcome.cause : nullptr);
  return rows;
}

}  // namespace

json::Value json::identity_of(const JobSpec& spec, const Plan& plan,
                              const PlannedProcess& process) {
  Value object = Value::object();
  // Growing would copy every entry, since keys are const.
  object.get_ref<Value::object_t&>().reserve(16);
  object["name"] = process.name;
  object["role"] = spec.roles[process.role].name;
  object["index"] = process.index;
  object["host"] = plan.roster[process.node].name;
  object["endpoint"] = process.endpoint.text();
  object["log"] = plan.log_of(process);
  return object;
}

void json::add_exit(const std::optional<ExitStatus>& exit, Value& object) {
  object["exit_code"] = exit && exit->signal == 0 ? Value(exit->code) : Value();
  object["signal"] = exit && exit->signal != 0 ? Value(exit->signal) : Value();
}

const char* json::status_of(const Outcome& outcome) {
  if (!outcome.cause) return "succeeded";
  if (outcome.cause->kind == Cause::Kind::kStopRequest ||
      outcome.cause->kind == Cause::Kind::kResize)
    return "stopped";
  const bool late =
      outcome.cause->kind == Cause::Kind::kHang ||
      (outcome.cause->kind == Cause::Kind::kTimeLimit && outcome.exit_code() == kExitTimedOut);
  return late ? "timed_out" : "failed";
}

std::string json::indented(const Value& value) {
  return value.dump(2, ' ', false, Value::error_handler_t::replace) + "\n";
}

std::string format_result(const JobSpec& spec, const Ending& ending) {
  const Outcome& outcome = *ending.outcome;
  json::Value result = {{"format", kResultFormat},
                        {"job_id", outcome.job_id},
                        {"status", json::status_of(outcome)},
                        {"exit_code", outcome.exit_code()},
                        {"attempts", outcome.attempts},
                        {"seconds", to_seconds(outcome.elapsed)}};
  result["cause"] = account_of(outcome, ending.plan.get());
  result["history"] = describe_history(spec, outcome);
  result["processes"] = json::Value::array();
  if (ending.plan) result["processes"] = describe_processes(spec, *ending.plan, outcome);
  return json::indented(result);
}

std::string with_other_ending(const std::string& result, const Outcome& outcome) {
  json::Value mended = json::Value::parse(result, nullptr, false);
  if (!mended.is_object() || mended["exit_code"] == outcome.exit_code()) return "";
  mended["status"] = json::status_of(outcome);
  mended["exit_code"] = outcome.exit_code();
  mended["cause"] = account_of(outcome, nullptr);
  return json::indented(mended);
}

}  // namespace psrun
