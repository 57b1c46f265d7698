#include "orchestrator/protocol/schema.hpp"
#include "report/account.hpp"
#include "report/report.hpp"

namespace psrun {
namespace {

constexpr int kEventFormat = 1;

json::Value entry(const char* name, int attempt, Duration ago = {}) {
  return {
      {"format", kEventFormat}, {"time", timestamp(ago)}, {"event", name}, {"attempt", attempt}};
}

std::string line_of(const json::Value& object) {
  return object.dump(-1, ' ', false, json::Value::error_handler_t::replace) + "\n";
}

}  // namespace

std::string format_event(const Milestone& milestone) {
  using enum Milestone::Kind;
  json::Value object =
      entry(schema::names(milestone.kind).at(static_cast<std::size_t>(milestone.kind)),
            milestone.attempt, milestone.ago);
  if (!milestone.process.empty()) object["process"] = milestone.process;
  if (!milestone.host.empty()) object["host"] = milestone.host;
  if (milestone.pid != 0) object["pid"] = milestone.pid;
  if (milestone.kind == kProcessExited) {
    json::add_exit(milestone.exit, object);
    object["stopped_by_psrun"] = milestone.stopped_by_psrun;
  }
  if (milestone.kind == kResized)
    object.update({{"nodes", milestone.nodes}, {"previous_nodes", milestone.previous_nodes}});
  if (milestone.kind == kResized) object["in_place"] = milestone.cause != nullptr;
  if (milestone.kind > kProcessExited || milestone.cause)
    object["cause"] = account_of(milestone.cause.get());
  return line_of(object);
}

std::string format_start_event(const std::string& job_id) {
  json::Value object = entry("job_started", 0);
  object["job_id"] = job_id;
  return line_of(object);
}

std::string format_end_event(const Outcome& outcome) {
  json::Value object = entry("job_ended", outcome.attempts - 1);
  object["status"] = json::status_of(outcome);
  object["exit_code"] = outcome.exit_code();
  return line_of(object);
}

}  // namespace psrun
