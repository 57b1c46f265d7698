#pragma once

#include "ps/core/sessions.hpp"
#include "ps/core/store.hpp"

namespace psrun::ps {

// Where trainers wait for each other: barriers, and the turns in which one of them leads a save or
// a load. Barriers are numbered, so one that is asked for again gets the answer that it had.
class Meetings {
 public:
  Meetings(Sessions& sessions, Store& store, Journal& journal)
      : sessions_(sessions), store_(store), journal_(journal) {}

  void recall();

  void arrive(Trainer& trainer, const Request& request);
  void withdraw(Trainer& trainer);
  void await(Trainer& trainer, const Request& request);
  void rejoin(Trainer& trainer, const Request& request);
  void conclude(const Trainer& trainer, const Request& request);

  // Once there is a team, barriers are for its members alone, and fail when one of them is gone.
  bool has_team() const { return state_.team != 0; }
  bool leaves_out(const Trainer& trainer) const { return has_team() && !trainer.in_team; }
  void disband();
  // Only that team, or any if it is 0.
  Standing disband(uint64_t team);
  void regroup(const Regrouping& order);

  // Ends the waits that can end. For whenever a trainer's state has changed.
  void settle();

  void hear_from(const Trainer& trainer);
  // Whom the trainer waits for. Only the first to be overdue is told, so that it is said once.
  std::string missing_for(Trainer& trainer, bool overdue);

  bool anyone_waits() const { return anyone_waits_; }
  Welcome welcome() const { return {state_.rounds, store_.updated(), state_.sums}; }

 private:
  struct State {
    Rounds rounds;
    Answer last_answer;
    std::vector<double> sums;  // Of the latest plain barrier.
    Turn turn;
    uint64_t leader_session = 0;
    Meeting turn_is_for = Meeting::kSave;
    std::optional<Answer> outcome = Answer();  // None while the turn lasts.
    bool loaded = false;
    bool load_cut_short = false;
    uint64_t team = 0;
    bool disbanded = false;

    auto fields() {
      return std::tie(rounds, last_answer, sums, turn, leader_session, turn_is_for, outcome, loaded,
                      load_cut_short, team, disbanded);
    }
  };

  bool holds_up_barrier(const Trainer& trainer) const;
  void settle_barrier();
  void settle_turn();
  bool turn_away_those_out_of_step(const std::vector<Trainer*>& present);
  Answer complete(const std::vector<Trainer*>& present);
  std::optional<std::string> objection(const std::vector<Trainer*>& present) const;
  void end_turn(Answer outcome);
  bool leads(const Trainer& trainer) const;
  std::string name_of(const Trainer& trainer) const;

  Sessions& sessions_;
  Store& store_;
  Journal& journal_;
  State state_;
  bool anyone_waits_ = false;
  std::optional<size_t> told_of_missing_;
  uint64_t leader_signs_ = 0;
};

}  // namespace psrun::ps
