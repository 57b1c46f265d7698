#include "orchestrator/fanout_result.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace psrun {
namespace {

std::string why_it_ended(const FanoutResult::End& end) {
  constexpr std::string_view kPrefix = "psrun: ";
  if (end.report && end.report->starts_with(kPrefix))
    return cat(trim(end.report->substr(kPrefix.size())));
  return end.explanation.empty() ? cat("lost the node ", end.name, ": it ", end.exit.describe())
                                 : end.explanation;
}

}  // namespace

std::string FanoutResult::node_ended(Time now, const End& end) {
  // A stuck console may have cost it its words, but only the job's success makes a node exit 0.
  const bool succeeded = end.stage != Stage::kStarted && end.exit.ok();
  const bool told = succeeded || (end.stage == Stage::kToldOutcome && end.report);
  const bool refuses_launch = end.before_any_leader() && end.report;
  if (min_nodes_ > 0 && !told && !refuses_launch) return do_without(end);
  // The work may have been done by the time that too few nodes were left.
  if (min_nodes_ > 0 && succeeded && !job_is_gone_) {
    status_.reset();
    report_.clear();
  }
  job_is_gone_ = min_nodes_ > 0;
  speak_for_job(now, end);
  return "";
}

std::string FanoutResult::do_without(const End& end) {
  if (status_ || stop_requested_) return "";
  const std::string why = why_it_ended(end);
  // Nobody else has the secret, so no node can come in its place.
  if (--nodes_left_ < min_nodes_) {
    const bool own_error =
        end.report && !end.exit.ok() && end.exit.shell_status() < kExitSignalBase;
    give_up(own_error ? end.exit.code : kExitCannotGoOn,
            cat("too few hosts are left, as --nnodes needs ", min_nodes_, ": ", why));
    return "";
  }
  needs_other_leader_ = end.before_any_leader();
  if (end.report && end.stage != Stage::kStarted) return "";
  return cat("doing without ", end.name, ": ", why);
}

void FanoutResult::speak_for_job(Time now, const End& end) {
  const ExitStatus& exit = end.exit;
  if (end.report && end.first && status_ == 0) report_.clear();
  if (end.report) return conclude(now, exit.shell_status(), *end.report);
  // Its console was stuck, so it gave up on its last words; the status is still the job's.
  if (exit.signal == 0 && (exit.ok() || end.console_stuck)) return conclude(now, exit.code, "");
  if (end.stage == Stage::kStarted) return give_up(kExitCannotGoOn, why_it_ended(end));
  // The others see it go too. If they were stopped at once, they would record that as the cause.
  conclude(now, kExitCannotGoOn, cat("psrun: ", why_it_ended(end), "\n"));
}

FanoutResult::Mending FanoutResult::mending(bool has_result, bool is_from_earlier_run) const {
  if (!has_result) return Mending::kNone;
  if (is_from_earlier_run) return Mending::kReplace;
  // A success is never the fan-out's own finding.
  return status_ == 0 ? Mending::kNone : Mending::kOverrule;
}

void FanoutResult::give_up(int status, const std::string& why) {
  conclude({}, status, cat("psrun: ", why, "\n"));
  stop_at_ = {};
}

void FanoutResult::conclude(Time now, int status, const std::string& report) {
  if (status_.value_or(0) != 0) return;
  if (status != 0) stop_at_ = now + kStragglerWait;
  if (status != 0 || report_.empty()) report_ = report;
  status_ = status;
}

}  // namespace psrun
