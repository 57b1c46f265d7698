#pragma once

#include <set>

#include "orchestrator/election/goodbyes.hpp"
#include "orchestrator/events.hpp"
#include "orchestrator/node/identity.hpp"

namespace psrun {

/// Elects the leader of an elastic job, much as Raft does. A node is in one of three states.
///
///  follower   until its leader is silent, is gone, or says that it leads no more. Without a leader
///             it calls the addresses of --master and some of the voters at each heartbeat. It
///             follows a leader that answers, or else votes for the best candidate.
///  candidate  its election timeout has passed, and it has heard of no better candidate.
///  leader     a quorum has voted for it, and goes on renewing those votes. Without one it steps
///  down.
///
/// As in Raft, a node has one vote in a term, and gives it only to a candidate whose replicated
/// state is as new as its own. So the next leader knows whatever was committed. Unlike in Raft, a
/// vote also binds for a time that both know. So once a quorum has voted, the last leader has
/// stepped down.
class Election {
 public:
  /// `job_id` is for a job that this node founds.
  Election(const JobSpec& spec, const NodeIdentity& self, std::string job_id, Time now,
           Actions& out);

  /// Comes before every event. `link_dead_at` is when a closed connection counts as a death.
  void watch(Time now, Time link_dead_at);
  void tick();
  void hear(const event::ElectionHeard& event);
  void hear(const event::Reported& event);
  void hear(const event::RouteDropped& event);
  Time next_deadline(Time link_dead_at) const;

  /// Whether it comes from the leader, which its sender may become by it.
  bool accept(const Directive& directive);
  LeaseAck lease_ack(bool link_is_sound) const;

  /// Both are for a node whose processes are gone.
  void say_goodbye(const Cause& ending);
  std::optional<action::KeepGoodbye> changed_goodbye();

  NodeId leader() const { return vote_.is_leader ? vote_.node : 0; }
  QuorumTracker* quorum() { return leads() ? &*quorum_ : nullptr; }

  /// Goes up whenever a leader is lost or found.
  int leader_changes() const { return leader_changes_; }
  const LastTerm& last_term() const { return last_term_; }

  /// Set if the job goes on under another leader, of whom its founder had not heard.
  const std::optional<std::string>& rival() const { return rival_; }

 private:
  /// The node that has this node's vote, which may be itself.
  struct Vote {
    NodeId node = 0;
    std::string endpoint;
    int term = 0;
    bool is_leader = false;
    Time until{};
    std::optional<Time> echo;
  };
  /// Of two candidates, the greater is the better.
  using Merit = std::tuple<ElectionState, TermVersion, int, NodeId>;

  // Following and leaving.
  void become_follower(Vote vote);
  void lose_leader(std::optional<Duration> silence, std::optional<Cause> goodbye = {});
  void hear_goodbye(const ElectionMessage& message);
  void hold_off_founding();
  ElectionMessage message() const;
  ElectionMessage goodbye(const Cause& ending) const;
  Strings next_in_line() const;
  const ReplicatedState* replicated() const {
    return (leads() ? quorum_->replicated() : replicated_).get();
  }
  TermVersion version() const {
    return replicated() != nullptr ? replicated()->version : TermVersion();
  }
  bool leads() const { return leader() == self_.id; }
  bool may_vote_for(NodeId node) const { return vote_.node == node || now_ >= vote_.until; }

  // Finding a leader.
  void seek();
  /// Once a heartbeat, and again whenever the other is known to have become a candidate or the
  /// leader.
  void call(const std::string& endpoint, ElectionState known = ElectionState::kFollower);
  void consider(const ElectionMessage& candidate);
  void vote_for(const ElectionMessage& candidate);
  void reset_election_timer();
  void campaign();
  void count(const event::ElectionHeard& vote);
  void remove_departed_voters();
  void become_leader_if_elected();
  Merit merit_of(const ElectionMessage& candidate) const;

  const JobSpec& spec_;
  const NodeIdentity self_;
  const std::string job_id_;
  Actions& out_;
  Time now_;
  Time beat_at_ = now_;

  std::shared_ptr<const ReplicatedState> replicated_;
  Vote vote_;
  int term_ = 0;
  int leader_changes_ = 0;
  std::optional<QuorumTracker> quorum_;
  LastTerm last_term_;
  Goodbyes departed_;

  Time seeking_since_ = now_;
  Time campaign_at_ = kNever;
  ElectionMessage best_candidate_;  ///< Of those that were heard lately.
  Time best_candidate_until_{};
  std::set<std::pair<std::string, ElectionState>> called_;  ///< In this heartbeat.
  bool said_job_exists_ = false;
  std::optional<std::string> rival_;
  std::pair<TermVersion, NodeId> kept_goodbye_;
};

}  // namespace psrun
