#pragma once

#include "orchestrator/election/quorum_tracker.hpp"
#include "orchestrator/events.hpp"
#include "orchestrator/leader/departure_relay.hpp"
#include "orchestrator/leader/failure_judge.hpp"
#include "orchestrator/leader/fence_collector.hpp"
#include "orchestrator/node/identity.hpp"

namespace psrun {

/// The leader's view of the whole job: it gives the orders, and the verdict.
///
///  gathering   until every node has offered its ports. Then the plan goes out.
///  running     until the work is done, or a cause is known.
///  lingering   the work is done: servers get time to end by themselves.
///  stopping    until nothing is left anywhere. Then a restart goes back to gathering.
///  announcing  until every node has the outcome.
///
/// In an elastic job, gathering first chooses the nodes, and a change of nodes is a cause too. A
/// plan or an outcome then goes out only once a quorum holds the replicated state that has it.
///
/// A cause, once announced, stands. Only a cause that was to be followed by a restart gives way,
/// to whatever calls the restart off.
class Coordinator {
 public:
  /// Directives go to `out`.
  Coordinator(const JobSpec& spec, const NodeIdentity& self, const std::string& job_id, Time now,
              Actions& out);

  /// In an elastic job. It goes on from the replicated state.
  Coordinator(const JobSpec& spec, const NodeIdentity& self, QuorumTracker& quorum,
              const LastTerm& last_term, Time now, Actions& out);

  template <typename Happening>
  void step(Time now, const Happening& event) {
    if (finished()) return;
    if (now > after(wake_at_, lateness_limit(spec_.timeouts))) resume(now);
    now_ = wake_at_ = now;
    on(event);
  }
  Time next_deadline() const { return finished() ? kNever : wake_at_; }
  bool finished() const { return phase_ == Phase::kFinished; }

  /// Its own node wants to leave, no attempt runs, and others can take over.
  bool ready_to_hand_over() const;

  /// For messages that only pass through the leader.
  std::optional<Route> route_to(int rank) const;

 private:
  enum class Phase : std::uint8_t {
    kGathering,
    kRunning,
    kLingering,
    kStopping,
    kAnnouncing,
    kFinished
  };

  /// What a restart forgets.
  struct Attempt {
    FailureJudge judge;
    int number = 0;
    Time not_before{};
    Order order = Order::kWait;
    bool planned = false;
    bool work_done = false;
    bool all_can_vote = false;
    bool is_ending = false;  ///< A node has gone with its work done, and its seat stays empty.
    std::shared_ptr<const Cause> cause;
    bool restarting = false;
    bool cause_replaced = false;
    FenceCollector fences;
    Time began_at{};
    int tolerated = 0;
    bool debugging = false;
    std::vector<int> roles_up;
    bool failures_stand = false;
    std::unique_ptr<DepartureRelay> departures;  ///< Once it is planned.
  };

  // Dealing with the nodes: coordinator_messages.cpp.
  void on(const event::Tick& tick);
  void on(const event::Reported& event);
  void on(const event::RouteDropped& event) { nodes_.dropped(now_, event.route); }
  void on(const event::ElectionHeard& event);
  void resume(Time now);
  bool passes_gate(const event::Reported& event);
  NodeRecord* greet(const event::Reported& event);
  void absorb(NodeRecord& node, const Report& report);
  void absorb_attempt(NodeRecord& node, const Report& report);
  void share_news();
  void share_departures();
  void note(Milestone::Kind kind, const std::string& host);
  void queue_directive(NodeRecord& node);
  void queue_directives();
  Directive directive_for(const NodeRecord& node);

  // In an elastic job: coordinator_resizing.cpp.
  void lose(const Loss& loss);
  bool do_without(const NodeRecord& node, const NodeState& state);
  void let_go(NodeRecord& node, Cause ending, const NodeState& state);
  void hear_of_lease(NodeRecord& node, const NodeState& state);
  void hold_against_its_node(const Cause& failure);
  void note_those_set_aside();
  void choose_nodes();
  bool last_call_is_over(std::size_t nodes);
  void grow();
  void note_resize();
  bool awaits_roll_call() const;
  Standby standby_of(const NodeRecord& node) const;

  // In an elastic job: coordinator_handover.cpp.
  void await_voters(const NodeIdentity& self, const LastTerm& last_term);
  void go_on_from(const JobRecord& past, const Cause& last_term);
  bool has_answered(NodeRecord& node, const Report& report);
  void publish_record();
  bool voters_are_up_to_date();
  void replicate(bool beat);
  std::vector<Voter> wanted_voters();
  void sign(const NodeRecord& node, Directive& directive) const;
  void end_without_successor();

  // Deciding.
  void weigh_failure(NodeRecord& node, const Cause& failure);
  void end_attempt();
  bool spare_attempt(NodeRecord& node, const Cause& failure);
  void conclude(Cause cause);
  void advance();
  void gather();
  void run();
  void stop();
  void announce();
  void enter(Phase phase, Order order, Time deadline = kNever);
  bool judging() const { return attempt_.judge.phase() != FailureJudge::Phase::kWatching; }
  bool failures_stand() const;
  MissingNodes missing() const;
  Time phase_due() const;
  Time job_due() const;
  bool never_began() const { return !attempt_.planned && attempt_.number == 0; }
  bool restart_left() const { return common_.restarts_used < spec_.recovery.max_restarts; }

  const JobSpec& spec_;
  Time born_;
  Actions& out_;
  Time now_;
  Time wake_at_ = now_;

  const Gate gate_;
  std::set<std::string> turned_away_;  ///< Addresses that the user has been told of.
  Membership nodes_;
  Directive common_;  ///< What all nodes are told alike, whatever the attempt.
  std::vector<NodeRecord*> queued_;
  Time beat_at_;
  Time last_sign_{};
  std::optional<Cause> own_fault_;  ///< It was held up for so long that followers may have left.
  Time own_fault_until_{};

  Phase phase_ = Phase::kGathering;
  Time phase_deadline_;
  Attempt attempt_{FailureJudge(spec_.timeouts.settle)};
  std::shared_ptr<const Plan> plan_;  ///< The latest.
  Time started_at_ = kNever;
  std::vector<NodeId> planned_nodes_;   ///< Of that plan.
  std::vector<ProcessRecord> records_;  ///< Of the latest attempt that has ended.
  Time last_call_ends_ = kNever;
  History history_;
  int refused_ = 0;
  Time latecomers_until_{};

  QuorumTracker* quorum_ = nullptr;
  const Time elected_at_ = now_;
  std::pair<TermVersion, bool> published_;  ///< And whether it was committed.
  std::optional<Cause> own_ending_;
};

}  // namespace psrun
