#pragma once

#include "orchestrator/events.hpp"
#include "orchestrator/leader/failure_judge.hpp"
#include "orchestrator/leader/fence_collector.hpp"

namespace psrun {

/// The leader's view of the whole job: it gives the orders, and the verdict.
///
///  gathering   until every node has offered its ports. Then the plan goes out.
///  running     until the work is done, or a cause is known.
///  lingering   the work is done: servers get time to end by themselves.
///  stopping    until nothing is left anywhere. Then a restart goes back to gathering.
///  announcing  until every node has the outcome.
///
/// With a range, gathering first chooses the nodes, and a change of nodes is a cause too.
///
/// A cause, once announced, stands. Only a cause that was to be followed by a restart gives way,
/// to whatever calls the restart off.
class Coordinator {
 public:
  /// `job_id` is used when the job was given none. Directives go to `out`.
  Coordinator(const JobSpec& spec, NodeId leader, const std::string& job_id, Time now,
              Actions& out);

  template <typename Happening>
  void step(Time now, const Happening& event) {
    if (finished()) return;
    if (now > after(wake_at_, lateness_limit(spec_.timeouts))) resume(now);
    now_ = wake_at_ = now;
    on(event);
  }
  Time next_deadline() const { return finished() ? kNever : wake_at_; }
  bool finished() const { return phase_ == Phase::kFinished; }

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
    std::shared_ptr<const Cause> cause;
    bool restarting = false;
    bool cause_replaced = false;
    FenceCollector fences;
    Time began_at{};
    int tolerated = 0;
    bool debugging = false;
    std::vector<int> roles_up;
  };

  // Dealing with the nodes: coordinator_messages.cpp.
  void on(const event::Tick& tick);
  void on(const event::Reported& event);
  void on(const event::RouteDropped& event) { nodes_.dropped(now_, event.route); }
  void resume(Time now);
  NodeRecord* greet(const event::Reported& event);
  void absorb(NodeRecord& node, const Report& report);
  void absorb_attempt(NodeRecord& node, const Report& report);
  void share_news();
  void note(Milestone::Kind kind, const std::string& host);
  void queue_directive(NodeRecord& node);
  void queue_directives();
  Directive directive_for(const NodeRecord& node);

  // With a range: coordinator_resizing.cpp.
  void lose(const Loss& loss);
  void let_go(NodeRecord& node, Cause ending);
  void hear_of_lease(NodeRecord& node, bool cut_off);
  void hold_against_its_node(const Cause& failure);
  void note_those_set_aside();
  void choose_nodes();
  bool last_call_is_over(std::size_t nodes);
  void grow();
  void note_resize();
  bool awaits_roll_call() const;
  Standby standby_of(const NodeRecord& node) const;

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
  MissingNodes missing() const;
  Time phase_due() const;
  Time job_due() const;
  bool never_began() const { return !attempt_.planned && attempt_.number == 0; }
  bool restart_left() const { return common_.restarts_used < spec_.recovery.max_restarts; }

  const JobSpec& spec_;
  const Time born_;
  Actions& out_;
  Time now_;
  Time wake_at_ = now_;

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
  std::vector<AttemptRecord> history_;
  int refused_ = 0;
  Time latecomers_until_{};
};

}  // namespace psrun
