#include "ps/core/meetings.hpp"
#include "ps/core/invariant.hpp"

#include <array>
#include <utility>

namespace psrun::ps {
namespace {

using Wait = Trainer::Wait;

constexpr size_t kMostNamed = 8;

// A leader that waits for a server probes as often as those who wait for it.
constexpr int kProbesUntilLeaderIsSilent = 5;

bool waits_in(const Trainer& trainer, Op op) { return trainer.wait && trainer.wait->op == op; }

Answer loss_of(const std::string& trainer) {
  return {Status::kTrainerLost, trainer + " is gone: connection closed"};
}

}  // namespace

void Meetings::recall() { state_ = journal_.get<State>("meetings").value_or(State()); }

void Meetings::arrive(Trainer& trainer, const Request& request) {
  auto arrival = unpacked<Arrival>(request.body.bytes());
  if (arrival.meeting > Meeting::kLoad) throw Error("malformed message: unknown barrier");
  const uint64_t sequence = request.header().sequence;
  if (arrival.round <= state_.rounds.of(arrival.everywhere)) {
    // A restarted trainer may bring pushes to a step that only this server has completed.
    const auto late =
        arrival.everywhere ? sessions_.take_held({&trainer, 1}) : std::vector<Request>();
    if (state_.last_answer.status == Status::kOk) store_.apply_step(late);
    return sessions_.answer(trainer, sequence, state_.last_answer);
  }
  if (leads(trainer)) end_turn({Status::kAgain});
  trainer.wait = Wait{sequence, Op::kArrive, std::move(arrival)};
  settle();
}

void Meetings::withdraw(Trainer& trainer) {
  if (trainer.wait) sessions_.release(trainer, loss_of("a trainer"));
  settle();
}

void Meetings::await(Trainer& trainer, const Request& request) {
  if (unpacked<uint64_t>(request.body.bytes()) != state_.turn.ticket) {
    throw Error("malformed message: no such turn");
  }
  if (!trainer.wait) trainer.wait = Wait{request.header().sequence, Op::kAwait};
  settle();
}

void Meetings::rejoin(Trainer& trainer, const Request& request) {
  if (!trainer.wait)
    trainer.wait = Wait{.sequence = request.header().sequence,
                        .op = Op::kRejoin,
                        .saw_updates = unpacked<bool>(request.body.bytes())};
  settle();
}

void Meetings::conclude(const Trainer& trainer, const Request& request) {
  Bytes body = request.body.bytes();
  if (take<uint64_t>(body) != state_.turn.ticket || !leads(trainer)) {
    throw Error("malformed message: this trainer leads no such turn");
  }
  auto outcome = take<Answer>(body);
  if (state_.turn_is_for == Meeting::kLoad && outcome.status == Status::kOk) {
    state_.loaded = true;
    state_.load_cut_short = false;
  }
  end_turn(std::move(outcome));
  settle();
}

void Meetings::disband() {
  state_.disbanded = true;
  journal_.put("meetings", state_);
}

Standing Meetings::disband(uint64_t team) {
  if (team == 0 || team == state_.team) {
    if (has_team()) disband();
    settle();
  }
  return {state_.team, state_.rounds, state_.last_answer.status != Status::kVetoed};
}

// A member arrives only when every server holds its pushes. So if one server has completed a
// barrier, the others have all that they need to complete it too.
void Meetings::regroup(const Regrouping& order) {
  const Standing& furthest = order.furthest;
  if (furthest.team != state_.team && (order.members.empty() || furthest.team < state_.team))
    return;
  const bool is_behind = state_.rounds.everywhere < furthest.rounds.everywhere;
  const auto pushes = is_behind || !order.members.empty() ? sessions_.take_held(sessions_.all())
                                                          : std::vector<Request>();
  if (is_behind) state_.last_answer = {furthest.applied ? Status::kOk : Status::kVetoed};
  state_.rounds = furthest.rounds;
  if (!order.members.empty()) {
    sessions_.enlist(order.members);
    const auto is_present = [](const Trainer& each) {
      return each.in_team && each.state == Trainer::State::kWorking;
    };
    state_.team = furthest.team + 1;
    state_.disbanded =
        std::ranges::count_if(sessions_.all(), is_present) < std::ssize(order.members);
  }
  journal_.put("meetings", state_);
  if (is_behind && furthest.applied) store_.apply_step(pushes);
}

void Meetings::settle() {
  settle_turn();
  settle_barrier();
  anyone_waits_ = std::ranges::any_of(sessions_.all(), [](auto& each) { return !!each.wait; });
  if (!anyone_waits_) told_of_missing_.reset();
}

void Meetings::settle_turn() {
  if (!state_.outcome) {
    const Trainer& leader = sessions_.all()[state_.turn.leader];
    if (!leads(leader) || leader.state != Trainer::State::kWorking) {
      state_.load_cut_short |= state_.turn_is_for == Meeting::kLoad;
      const bool excused = leader.state == Trainer::State::kFinished;
      end_turn(excused ? Answer{Status::kAgain} : loss_of(name_of(leader)));
    }
  }
  for (Trainer& trainer : sessions_.all()) {
    if (waits_in(trainer, Op::kAwait) && state_.outcome) {
      sessions_.release(trainer, *state_.outcome);
    } else if (waits_in(trainer, Op::kRejoin) &&
               (state_.outcome || state_.turn_is_for != Meeting::kLoad)) {
      const bool in_use = (state_.loaded || trainer.wait->saw_updates) && !state_.load_cut_short;
      sessions_.release(trainer, {.result = packed(in_use)});
    }
  }
}

void Meetings::end_turn(Answer outcome) {
  state_.outcome = std::move(outcome);
  journal_.put("meetings", state_);
}

bool Meetings::holds_up_barrier(const Trainer& trainer) const {
  return trainer.state != Trainer::State::kFinished && !waits_in(trainer, Op::kArrive) &&
         !leaves_out(trainer);
}

void Meetings::settle_barrier() {
  std::vector<Trainer>& all = sessions_.all();
  const auto lost = std::ranges::find_if(all, [this](const Trainer& each) {
    return each.state == Trainer::State::kLost && !leaves_out(each);
  });
  const bool fails = lost != all.end() || state_.disbanded;
  if (!fails && std::ranges::any_of(all, [this](auto& each) { return holds_up_barrier(each); }))
    return;
  std::vector<Trainer*> present;
  for (Trainer& trainer : all) {
    if (waits_in(trainer, Op::kArrive)) present.push_back(&trainer);
  }
  if (present.empty()) return;
  if (fails) {
    const Answer loss = loss_of(lost != all.end() ? name_of(*lost) : "a trainer");
    for (Trainer* trainer : present) sessions_.release(*trainer, loss);
    return;
  }
  if (turn_away_those_out_of_step(present)) return;
  const Arrival& first = present.front()->wait->arrival;
  invariant(first.round > state_.rounds.of(first.everywhere), "a barrier is completed once");
  state_.rounds.of(first.everywhere) = first.round;
  state_.last_answer = complete(present);
  journal_.put("meetings", state_);
  for (Trainer* trainer : present) sessions_.release(*trainer, state_.last_answer);
}

// Those who wait on all servers go on waiting, since the other servers cannot know.
bool Meetings::turn_away_those_out_of_step(const std::vector<Trainer*>& present) {
  const auto everywhere = [](const Trainer* each) { return each->wait->arrival.everywhere; };
  const auto waiting = std::ranges::find_if(present, everywhere);
  if (waiting == present.end() || std::ranges::all_of(present, everywhere)) return false;
  const Answer error{Status::kError, name_of(**waiting) +
                                         " is at a synchronous step; all trainers must use the "
                                         "same mode, and make the same calls"};
  for (Trainer* trainer : present) {
    if (!everywhere(trainer)) sessions_.release(*trainer, error);
  }
  return true;
}

// Float addition depends on order, so it follows the trainers' indices and not their arrival.
Answer Meetings::complete(const std::vector<Trainer*>& present) {
  const Arrival& first = present.front()->wait->arrival;
  const auto pushes =
      first.everywhere ? sessions_.take_held(sessions_.all()) : std::vector<Request>();
  if (const auto text = objection(present)) return {Status::kVetoed, *text};
  try {
    store_.apply_step(pushes);
  } catch (const NotFinite& error) {
    return {Status::kNotFinite, error.what()};
  }
  if (first.meeting == Meeting::kBarrier) {
    state_.sums.clear();
    for (const Trainer* trainer : present) {
      const std::vector<double>& values = trainer->wait->arrival.values;
      state_.sums.resize(std::max(state_.sums.size(), values.size()));
      for (size_t i = 0; i < values.size(); ++i) state_.sums[i] += values[i];
    }
    return {.result = packed(state_.sums)};
  }
  if (first.everywhere || first.meeting == Meeting::kStep)
    return {.result = packed(std::vector<double>())};
  state_.turn = {state_.turn.ticket + 1, sessions_.index_of(*present.front())};
  state_.leader_session = present.front()->session;
  state_.turn_is_for = first.meeting;
  state_.outcome.reset();
  return {.result = packed(state_.turn)};
}

// Why the barrier fails, if it does.
std::optional<std::string> Meetings::objection(const std::vector<Trainer*>& present) const {
  constexpr std::array kCalls{"barrier()", "backward() or step()", "save()", "load()"};
  const auto doing = [&](const Trainer* each) {
    return name_of(*each) + " called " + kCalls.at(size_t(each->wait->arrival.meeting));
  };
  const Trainer* first = present.front();
  for (const Trainer* other : present) {
    const Arrival& arrival = other->wait->arrival;
    if (arrival.veto) return name_of(*other) + ": " + *arrival.veto;
    if (arrival.meeting != first->wait->arrival.meeting) {
      return doing(first) + " but " + doing(other) + "; all trainers must make the same calls";
    }
  }
  return std::nullopt;
}

void Meetings::hear_from(const Trainer& trainer) { leader_signs_ += leads(trainer); }

std::string Meetings::missing_for(Trainer& trainer, bool overdue) {
  if (!trainer.wait) return "";
  Wait& wait = *trainer.wait;
  if (std::exchange(wait.leader_signs, leader_signs_) != leader_signs_) wait.probes_since_sign = 0;
  const bool leader_is_silent = ++wait.probes_since_sign > kProbesUntilLeaderIsSilent;
  if (!overdue || (told_of_missing_ && told_of_missing_ != sessions_.index_of(trainer))) return "";
  std::string names;
  size_t count = 0;
  for (const Trainer& other : sessions_.all()) {
    const bool missing =
        wait.op == Op::kArrive ? holds_up_barrier(other) : leads(other) && leader_is_silent;
    if (!missing || ++count > kMostNamed) continue;
    names += (count > 1 ? ", trainer." : "trainer.") + std::to_string(sessions_.index_of(other));
    if (other.state == Trainer::State::kExpected) names += " (not connected yet)";
  }
  if (count > kMostNamed) names += " and " + std::to_string(count - kMostNamed) + " more";
  if (count > 0) told_of_missing_ = sessions_.index_of(trainer);
  return names;
}

bool Meetings::leads(const Trainer& trainer) const {
  return !state_.outcome && sessions_.index_of(trainer) == state_.turn.leader &&
         trainer.session == state_.leader_session;
}

std::string Meetings::name_of(const Trainer& trainer) const {
  return "trainer " + std::to_string(sessions_.index_of(trainer));
}

}  // namespace psrun::ps
