#pragma once

#include "ps/core/server_actions.hpp"

namespace psrun::ps {

// What a server knows of a trainer.
struct Trainer {
  enum class State : uint8_t { kExpected, kWorking, kLost, kFinished };

  struct KeptAnswer {
    uint64_t sequence = 0;
    Answer answer;

    auto fields() { return std::tie(sequence, answer); }
  };

  // A request that is answered when the other trainers have done their part.
  struct Wait {
    uint64_t sequence = 0;
    Op op = Op::kArrive;
    Arrival arrival;
    bool saw_updates = false;  // kRejoin
    uint64_t leader_signs = 0;
    int probes_since_sign = 0;

    auto fields() { return std::tie(sequence, op, arrival, saw_updates); }
  };

  State state = State::kExpected;
  uint64_t session = 0;
  int32_t life = 0;
  bool synchronous = false;
  bool in_team = false;
  uint64_t done = 0;       // The last request that must not be carried out again.
  uint64_t last_hold = 0;  // The last synchronous push that any life of the server has taken.
  uint64_t stepped = 0;    // The last of those that a barrier has used.
  std::vector<KeptAnswer> answers;  // Those that the client may lack, but for a bare kOk.

  // The journal has the members above. The rest dies with the server.
  auto fields() {
    return std::tie(state, session, life, synchronous, in_team, done, last_hold, stepped, answers);
  }

  int32_t ended_life = -1;
  Route route;
  uint32_t connection = 0;
  std::vector<Request> held;
  uint64_t held_up_to = 0;
  std::optional<Wait> wait;

  bool has_ended() const { return life <= ended_life; }
};

// Knows each trainer by its session, whatever becomes of its connections, and sees to it that a
// repeated request gets its first answer.
class Sessions {
 public:
  Sessions(size_t trainer_count, Journal& journal, ServerActions& out)
      : trainers_(trainer_count), journal_(journal), out_(out) {}

  void recall();
  // What the journal lacks.
  std::string state() const;
  void take_up(Bytes state);

  // Those beyond the first count hold up nobody until they connect.
  Trainer& at(uint32_t index);
  void enlist(std::span<const TeamMember> members);

  // A later session takes the place of an earlier one. Throws if the server has forgotten this one.
  void greet(const Route& route, const Header& header, const Hello& hello, bool has_team);
  void depart(const Departure& departure);
  void finish(Trainer& trainer);
  void lose(Trainer& trainer);

  // Null unless the request comes from a trainer's present session.
  Trainer* sender_of(const Header& header);

  // Sends the first answer again, if the trainer may still lack one that was kept.
  bool repeat_answer(Trainer& trainer, const Header& header);

  // For a request that may be carried out again, and for one that may not.
  void answer(Trainer& trainer, uint64_t sequence, const Answer& answer);
  void answer_once(Trainer& trainer, uint64_t sequence, const Answer& answer);

  // Ends the trainer's wait.
  void release(Trainer& trainer, const Answer& answer);

  void hold(Trainer& trainer, Request push);
  // In the order of the trainers.
  std::vector<Request> take_held(std::span<Trainer> trainers);

  std::vector<Trainer>& all() { return trainers_; }
  const std::vector<Trainer>& all() const { return trainers_; }
  size_t index_of(const Trainer& trainer) const { return &trainer - trainers_.data(); }
  bool all_finished() const { return finished_ == trainers_.size(); }

 private:
  void enter(Trainer& trainer, Trainer::State state);
  void note(const Trainer& trainer);

  std::vector<Trainer> trainers_;
  size_t finished_ = 0;
  Journal& journal_;
  ServerActions& out_;
};

}  // namespace psrun::ps
