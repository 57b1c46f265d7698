#include "ps/core/sessions.hpp"
#include "ps/core/invariant.hpp"

#include <utility>

namespace psrun::ps {
namespace {

using State = Trainer::State;

std::string trainer_key(size_t index) { return "trainer " + std::to_string(index); }

}  // namespace

void Sessions::recall() {
  trainers_.resize(journal_.get<size_t>("trainers").value_or(trainers_.size()));
  for (Trainer& trainer : trainers_) {
    trainer = journal_.get<Trainer>(trainer_key(index_of(trainer))).value_or(Trainer());
    trainer.held_up_to = trainer.stepped;
    finished_ += trainer.state == State::kFinished;
  }
}

std::string Sessions::state() const {
  std::string state;
  for (const Trainer& each : trainers_) {
    state += packed(each.ended_life, each.route, each.connection, each.held_up_to, each.wait,
                    each.held.size());
    for (const auto& [head, body] : each.held) {
      state += packed(std::string(as_text(head.bytes())), std::string(as_text(body.bytes())));
    }
  }
  return state;
}

void Sessions::take_up(Bytes state) {
  for (Trainer& each : trainers_) {
    size_t held = 0;
    take_into(state, each.ended_life, each.route, each.connection, each.held_up_to, each.wait,
              held);
    while (held-- > 0) {
      each.held.push_back({Frame(take<std::string>(state)), Frame(take<std::string>(state))});
    }
  }
}

Trainer& Sessions::at(uint32_t index) {
  while (trainers_.size() <= index) {
    enter(trainers_.emplace_back(), State::kFinished);
    journal_.put("trainers", trainers_.size());
  }
  return trainers_[index];
}

void Sessions::enlist(std::span<const TeamMember> members) {
  for (Trainer& trainer : trainers_) trainer.in_team = false;
  for (const auto [index, life] : members) {
    if (index < trainers_.size()) trainers_[index].in_team = trainers_[index].life == life;
  }
  for (const Trainer& trainer : trainers_) note(trainer);
}

void Sessions::greet(const Route& route, const Header& header, const Hello& hello, bool has_team) {
  Trainer& trainer = trainers_[header.trainer];
  if (header.session < trainer.session || hello.life <= trainer.ended_life) return;
  if (header.session > trainer.session) {
    if (hello.resumes) throw Error("it has been restarted, and has lost its tables");
    // What a finished trainer has left still counts. A lost one's step is incomplete, unless
    // another server has completed it with the team.
    const bool may_count = trainer.state == State::kFinished || has_team;
    auto held = may_count ? std::move(trainer.held) : std::vector<Request>();
    trainer = {.state = trainer.state,
               .session = header.session,
               .life = hello.life,
               .synchronous = hello.synchronous,
               .ended_life = trainer.ended_life,
               .held = std::move(held)};
    enter(trainer, State::kWorking);
  }
  if (header.connection < trainer.connection) return;
  trainer.connection = header.connection;
  trainer.route = route;
}

void Sessions::depart(const Departure& departure) {
  Trainer& trainer = trainers_.at(departure.index);
  if (departure.life < trainer.ended_life) return;
  trainer.ended_life = departure.life;
  if (!trainer.has_ended()) return;
  if (departure.how == Departure::How::kFinished) return finish(trainer);
  // One that is restarted before it has connected is merely late.
  if (trainer.state != State::kExpected || departure.how == Departure::How::kGone) lose(trainer);
}

void Sessions::lose(Trainer& trainer) {
  trainer.wait.reset();
  if (trainer.state != State::kFinished) enter(trainer, State::kLost);
}

void Sessions::finish(Trainer& trainer) {
  trainer.wait.reset();
  enter(trainer, State::kFinished);
}

Trainer* Sessions::sender_of(const Header& header) {
  if (header.trainer >= trainers_.size()) return nullptr;
  Trainer& trainer = trainers_[header.trainer];
  return trainer.session == header.session && !trainer.has_ended() ? &trainer : nullptr;
}

bool Sessions::repeat_answer(Trainer& trainer, const Header& header) {
  std::erase_if(trainer.answers,
                [&](const auto& kept) { return kept.sequence <= header.answered; });
  const auto kept =
      std::ranges::find(trainer.answers, header.sequence, &Trainer::KeptAnswer::sequence);
  if (kept == trainer.answers.end()) return false;
  answer(trainer, header.sequence, kept->answer);
  return true;
}

void Sessions::answer(Trainer& trainer, uint64_t sequence, const Answer& answer) {
  out_.emplace_back(Reply{trainer.route, reply_frame(sequence, answer)});
}

void Sessions::answer_once(Trainer& trainer, uint64_t sequence, const Answer& first) {
  invariant(sequence > trainer.done, "a request takes effect once, and in its order");
  trainer.done = sequence;
  if (first.status != Status::kOk || !first.result.empty()) {
    trainer.answers.push_back({sequence, first});
  }
  note(trainer);
  answer(trainer, sequence, first);
}

// What has kept a barrier from completing may not hold any more when the request is repeated.
void Sessions::release(Trainer& trainer, const Answer& outcome) {
  const uint64_t sequence = std::exchange(trainer.wait, std::nullopt)->sequence;
  // A faulty client may have gone on without waiting, and must not bring the server down.
  if (!completes_barrier(outcome.status) && sequence > trainer.done)
    return answer_once(trainer, sequence, outcome);
  answer(trainer, sequence, outcome);
}

void Sessions::hold(Trainer& trainer, Request push) {
  const uint64_t sequence = push.header().sequence;
  if (sequence > trainer.held_up_to) {
    trainer.synchronous = true;
    trainer.held_up_to = sequence;
    trainer.last_hold = std::max(trainer.last_hold, sequence);
    trainer.held.push_back(std::move(push));
    note(trainer);
  }
  answer(trainer, sequence, {});
}

std::vector<Request> Sessions::take_held(std::span<Trainer> trainers) {
  std::vector<Request> pushes;
  for (Trainer& trainer : trainers) {
    if (trainer.held.empty()) continue;
    invariant(trainer.held.front().header().sequence > trainer.stepped,
              "a synchronous push is part of one step only");
    std::ranges::move(trainer.held, std::back_inserter(pushes));
    trainer.held.clear();
    trainer.stepped = trainer.held_up_to;
    note(trainer);
  }
  return pushes;
}

void Sessions::enter(Trainer& trainer, State state) {
  finished_ += (state == State::kFinished) - (trainer.state == State::kFinished);
  trainer.state = state;
  note(trainer);
}

void Sessions::note(const Trainer& trainer) {
  if (journal_.kept()) journal_.put(trainer_key(index_of(trainer)), trainer);
}

}  // namespace psrun::ps
