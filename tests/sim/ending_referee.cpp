#include "sim/ending_referee.hpp"

#include <csignal>

namespace psrun::sim {

void EndingReferee::finished(int host, const action::Finish& finish) { finishes_[host] = finish; }

void EndingReferee::killed(int host, bool said_goodbye) {
  if (seen_.hosts[host].joined)
    leave_folder(host, duty_after_killing(said_goodbye), kExitCannotGoOn);
}

void EndingReferee::leave_folder(int host, ResultDuty duty, int status) {
  const auto uses_it = [&](const Facts::Host& other) {
    return &other != &seen_.hosts[host] && other.running && other.joined;
  };
  const ResultFolder folder{
      .is_last_out = [&] { return !result_ && std::ranges::none_of(seen_.hosts, uses_it); },
      .has_result = [&] { return result_.has_value(); }};
  if (writes_result(duty, folder)) result_ = status;
}

void EndingReferee::ended(int host) {
  using Stage = FanoutResult::Stage;
  FanoutResult::End end{.exit = {.signal = SIGKILL},
                        .first = host == 0,
                        .stage = seen_.hosts[host].joined ? Stage::kJoined : Stage::kStarted};
  if (const auto entry = finishes_.extract(host)) {
    const action::Finish& finish = entry.mapped();
    leave_folder(host, finish.result, finish.outcome->exit_code());
    end.exit = {finish.outcome->exit_code()};
    end.report = "";
    if (finish.agreed) end.stage = Stage::kToldOutcome;
  }
  one_life_each_ &= ended_.insert(host).second;
  fanout_.node_ended(seen_.now, end);
}

void EndingReferee::all_over(const std::optional<Outcome>& verdict) {
  const bool succeeded = verdict && !verdict->cause;
  // A psrun that is started after a fixed job's end is the next job's, and so is its result.
  if (verdict && (one_life_each_ || seen_.elastic()) &&
      seen_.scenario.story != Scenario::Story::kChaos)
    seen_.expect(result_ == verdict->exit_code(), "a shared result.json has the job's verdict");
  if (!one_life_each_ || fanout_.needs_other_leader()) return;
  seen_.expect(fanout_.status().has_value(), "a fan-out has a status once its nodes have ended");
  seen_.expect(fanout_.status() != 0 || succeeded, "a fan-out succeeds only if the job has");
  if (succeeded && seen_.elastic())
    seen_.expect(fanout_.status() == 0, "a lost node does not fail an elastic fan-out");
  const bool is_mended =
      fanout_.mending(result_.has_value(), false) == FanoutResult::Mending::kOverrule;
  seen_.expect(!result_ || is_mended || result_ == fanout_.status(),
               "a fan-out's result.json agrees with its status");
}

}  // namespace psrun::sim
