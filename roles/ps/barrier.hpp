#pragma once

#include <optional>

#include "ps/store.hpp"

namespace psrun::ps {

// What a server knows of a trainer.
struct Trainer {
  enum class State { kExpected, kWorking, kAtBarrier, kLost, kFinished };

  State state = State::kExpected;
  std::string route;  // ZeroMQ's name for its connection.
  int descriptor = -1;
  std::vector<Request> held;
  Meeting meeting = Meeting::kBarrier;
  std::vector<double> values;
  std::optional<std::string> veto;
  uint64_t arrival = 0;   // The client's name for its latest barrier.
  uint64_t answered = 0;  // The latest arrival that has been answered.
};

// Once the trainers at a barrier need wait no longer, applies or drops their held pushes and
// returns their answer. A plain barrier's sums also go into `latest_sums`.
std::optional<zmq::message_t> barrier_answer(std::span<Trainer> trainers, Store& store,
                                             std::vector<double>& latest_sums);

}  // namespace psrun::ps
