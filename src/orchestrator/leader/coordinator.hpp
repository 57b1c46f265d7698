#pragma once

#include "orchestrator/election/quorum_tracker.hpp"
#include "orchestrator/leader/admission.hpp"
#include "orchestrator/leader/news_relay.hpp"
#include "orchestrator/leader/survival/resizer.hpp"

namespace psrun {

/// The leader's part in the job: it gives the orders, and the verdict. The job has these phases.
///
///  gathering   until every node has offered its ports. Then the plan goes out.
///  running     until the work is done, or a cause is known. Nodes may come and go meanwhile,
///              if the Resizer can see to that.
///  lingering   the work is done: servers get time to end by themselves.
///  stopping    until nothing is left anywhere. Then a restart goes back to gathering.
///  announcing  until every node has the outcome.
///
/// A cause, once announced, stands. Only a cause that was to be followed by a restart gives way,
/// to whatever calls the restart off.
class Coordinator {
 public:
  /// For a job of a fixed size. Directives go to `out`.
  Coordinator(const JobSpec& spec, const NodeIdentity& self, const std::string& job_id, Time now,
              Actions& out);

  /// For an elastic job. It goes on from the replicated state.
  Coordinator(const JobSpec& spec, const NodeIdentity& self, QuorumTracker& quorum,
              const LastTerm& last_term, Time now, Actions& out);

  template <typename Happening>
  void step(Time now, const Happening& event) {
    if (finished()) return;
    if (now > after(wake_at_, lateness_limit(spec_.timeouts))) resume(now);
    now_ = now;
    wake_at_ = std::max(now, std::min(wake_at_, rested_at_));
    on(event);
  }

  Time next_deadline() const { return finished() ? kNever : wake_at_; }
  bool finished() const { return attempt_.phase == JobPhase::kFinished; }

  /// Its own node wants to leave, no attempt runs, and others can take over.
  bool ready_to_hand_over() const { return ranks_->ready_to_hand_over(); }

  /// For messages that only pass through the leader.
  std::optional<Route> route_to(int rank) const;

 private:
  Coordinator(const JobSpec& spec, const NodeIdentity& self, Directive common, Time born_at,
              Time now, Actions& out);

  // Hearing from the nodes, and answering them.
  void on(const event::Tick& tick);
  void on(const event::Reported& event);
  void on(const event::RouteDropped& event) { nodes_.dropped(now_, event.route); }
  void on(const event::ElectionHeard& event);
  void resume(Time now);
  void absorb(NodeRecord& node, const Report& report);
  void absorb_attempt(NodeRecord& node, const Report& report);
  void heartbeat();
  Directive directive_for(const NodeRecord& node);

  // Deciding that the attempt ends.
  void lose(const Loss& loss);
  void do_without(NodeRecord& node, Cause cause);
  void weigh_failure(NodeRecord& node, const Cause& failure);
  bool remedy(NodeRecord& node, const Cause& failure);
  void conclude(Cause cause);

  // The phases.
  void advance();
  void gather();
  void start_attempt();
  void resume_attempt(const LastTerm& last_term);
  void run();
  void publish_view();
  void stop();
  void restart();
  void announce();
  void enter(JobPhase phase, Order order);
  bool awaits_every_node() const;
  MissingNodes missing() const;
  Time phase_due() const;
  Time job_due() const;

  const JobSpec& spec_;
  Time now_;
  Time wake_at_ = now_;
  Time beat_at_;
  Time rested_at_{};  ///< News that comes before this waits for it.

  JobRecord record_;
  Attempt attempt_{FailureJudge(spec_.timeouts.settle)};
  Membership nodes_;
  DirectiveQueue queue_;
  const LeaderView view_;

  std::unique_ptr<RankPolicy> ranks_;
  Admission admission_;
  std::optional<NewsRelay> news_{view_};
  std::optional<Resizer> resizer_;  ///< Once the attempt has a plan.
  std::shared_ptr<const View> told_view_;
  std::optional<Cause> last_leaders_end_;  ///< If its attempt goes on under this one.

  Directive common_;                    ///< What all nodes are told alike.
  std::vector<ProcessRecord> records_;  ///< Of the latest attempt that has ended.
  Time latecomers_until_{};
  std::optional<Cause> own_fault_;  ///< It was held up for so long that followers may have left.
  Time own_fault_until_{};
};

}  // namespace psrun
