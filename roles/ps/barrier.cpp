#include "ps/barrier.hpp"

#include <array>

namespace psrun::ps {
namespace {

using State = Trainer::State;

std::string name_of(const Trainer& trainer, std::span<const Trainer> all) {
  return "trainer " + std::to_string(&trainer - all.data());
}

// Why the barrier fails, if it does.
std::optional<std::string> objection(std::span<const Trainer> trainers, const Trainer& first) {
  constexpr std::array kCalls{"barrier() or backward()", "save()", "load()"};
  const auto doing = [&](const Trainer& each) {
    return name_of(each, trainers) + " called " + kCalls.at(static_cast<size_t>(each.meeting));
  };
  for (const Trainer& trainer : trainers) {
    if (trainer.veto) return name_of(trainer, trainers) + ": " + *trainer.veto;
    if (trainer.state != State::kAtBarrier || trainer.meeting == first.meeting) continue;
    return doing(first) + " but " + doing(trainer) + "; all trainers must make the same calls";
  }
  return std::nullopt;
}

}  // namespace

std::optional<zmq::message_t> barrier_answer(std::span<Trainer> trainers, Store& store,
                                             std::vector<double>& latest_sums) {
  const auto find = [&](State state) {
    return std::ranges::find(trainers, state, &Trainer::state);
  };
  const auto any = [&](State state) { return find(state) != trainers.end(); };
  if (!any(State::kAtBarrier)) return std::nullopt;
  if (any(State::kLost)) {
    const std::string text = name_of(*find(State::kLost), trainers) + " is gone: connection closed";
    return reply(text_bytes(text), Status::kTrainerLost);
  }
  if (any(State::kWorking) || any(State::kExpected)) return std::nullopt;
  const Trainer& first = *find(State::kAtBarrier);
  if (const auto text = objection(trainers, first)) {
    for (Trainer& trainer : trainers) trainer.held.clear();
    return reply(text_bytes(*text), Status::kVetoed);
  }
  // Float addition depends on order, so it follows the trainers' indices and not their arrival.
  std::vector<double> sums;
  for (Trainer& trainer : trainers) {
    for (const Request& request : trainer.held) store.add_to_step(request);
    trainer.held.clear();
    sums.resize(std::max(sums.size(), trainer.values.size()));
    for (size_t i = 0; i < trainer.values.size(); ++i) sums[i] += trainer.values[i];
  }
  store.apply_step();
  if (first.meeting == Meeting::kBarrier) latest_sums = sums;
  return reply(std::as_bytes(std::span(sums)));
}

}  // namespace psrun::ps
