#pragma once

#include <set>

#include "orchestrator/events.hpp"
#include "orchestrator/failover/mandate.hpp"
#include "orchestrator/node/identity.hpp"

namespace psrun {

/// Whom a node follows, in a job with a range.
///
///  seeking    it calls the addresses of --master and some of the voters at each heartbeat. It
///             follows a leader that answers, or else votes for the best candidate.
///  standing   its turn has come, and it has heard of no better candidate. It still seeks.
///  leading    a quorum has voted for it, and goes on backing it. Without one it seeks again.
///  following  until its leader is silent, is gone, or says that it leads no more.
///
/// A node backs one other at a time, for a time that both know. So once a quorum has voted, the
/// last leader has stepped down. A node votes only for one whose handover is as new as its own, so
/// the next leader knows whatever was committed.
class Election {
 public:
  /// `job_id` is for a job that this node founds.
  Election(const JobSpec& spec, const NodeIdentity& self, std::string job_id, Time now,
           Actions& out);

  /// Comes before every event. `link_dead_at` is when a closed connection counts as a death.
  void watch(Time now, Time link_dead_at);
  void tick();
  void hear(const event::Beaconed& event);
  void hear(const event::Reported& event);
  void hear(const event::RouteDropped& event);
  Time next_deadline(Time link_dead_at) const;

  /// Whether it comes from the leader, which its sender may become by it.
  bool accept(const Directive& directive);
  Pledge pledge(bool link_is_sound) const;

  /// Both are for a node whose processes are gone.
  void say_farewell(const Cause& ending);
  std::optional<action::KeepWill> changed_will();

  NodeId leader() const { return bond_.in_office ? bond_.node : 0; }
  Mandate* mandate() { return leads() ? &*mandate_ : nullptr; }

  /// Goes up whenever a leader is lost or found.
  int turn() const { return turn_; }
  const Vacancy& vacancy() const { return vacancy_; }

  /// Set if the job goes on under another leader, of whom its founder had not heard.
  const std::optional<std::string>& rival() const { return rival_; }

 private:
  /// The one that this node backs, which may be itself.
  struct Bond {
    NodeId node = 0;
    std::string endpoint;
    int ballot = 0;
    bool in_office = false;
    Time until{};
    std::optional<Time> echo;
  };
  struct Departure {
    NodeId backed;
    Time at;
  };
  /// Of two candidates, the greater is the better.
  using Merit = std::tuple<Claim, Edition, int, NodeId>;

  // Following and leaving: election.cpp.
  void follow(Bond bond);
  void give_up(std::optional<Duration> silence, std::optional<Cause> farewell = {});
  void hear_farewell(const Beacon& beacon);
  void hold_off_founding();
  Beacon beacon() const;
  Beacon farewell(const Cause& ending) const;
  Strings mourners() const;
  const Handover* handover() const { return (leads() ? mandate_->handover() : handover_).get(); }
  Edition edition() const { return handover() != nullptr ? handover()->edition : Edition(); }
  bool leads() const { return leader() == self_.id; }
  bool may_back(NodeId node) const { return bond_.node == node || now_ >= bond_.until; }

  // Finding a leader: election_votes.cpp.
  void seek();
  /// Once a heartbeat, and again whenever the other is known to claim more.
  void call(const std::string& endpoint, Claim known = Claim::kNone);
  void weigh_claim(const Beacon& claimant);
  void vote_for(const Beacon& candidate);
  void await_turn();
  void stand();
  void count(const event::Beaconed& vote);
  void excuse_the_departed();
  void take_office_if_backed();
  Merit merit_of(const Beacon& claimant) const;

  const JobSpec& spec_;
  const NodeIdentity self_;
  const std::string job_id_;
  Actions& out_;
  Time now_;
  Time beat_at_ = now_;

  std::shared_ptr<const Handover> handover_;
  Bond bond_;
  int ballot_ = 0;
  int turn_ = 0;
  std::optional<Mandate> mandate_;
  Vacancy vacancy_;
  std::map<NodeId, Departure> departed_;

  Time seeking_since_ = now_;
  Time stand_at_ = kNever;
  Beacon favourite_;  ///< The best claim that was heard lately.
  Time favourite_until_{};
  std::set<std::pair<std::string, Claim>> called_;  ///< In this heartbeat.
  bool said_job_exists_ = false;
  std::optional<std::string> rival_;
  std::pair<Edition, NodeId> willed_;
};

}  // namespace psrun
