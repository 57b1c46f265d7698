#pragma once

#include "orchestrator/node/identity.hpp"
#include "orchestrator/node/leader_link.hpp"
#include "orchestrator/node/local_attempt.hpp"
#include "orchestrator/node/milestone_queue.hpp"
#include "orchestrator/node/waiting_notice.hpp"

namespace psrun {

/// One host's side of the job.
///
///  joining   it says hello until the leader takes it in.
///  working   for each attempt it offers ports, runs the plan that comes back, reports what happens
///            and does as it is ordered.
///  cut off   the leader is silent but may restart the job: it stops its processes and waits.
///            In an elastic job its lease is over, so it kills them, and any leader will do.
///            If they survive a resize, it only freezes them until a leader says what becomes of
///            them.
///  leaving   it has the outcome, or knows that none will come, and stops what is left.
///
/// An event only changes state. Reports go out on the next Tick, so that the coordinator judges
/// exits that were seen together as a whole.
class Node {
 public:
  enum class Phase : std::uint8_t { kJoining, kWorking, kCutOff, kLeaving, kFinished };

  // In an elastic job, the launcher tells it of these.
  struct LostLeader {
    reason::LeaderLost loss;
    bool with_notice;
  };
  struct FoundLeader {
    bool leads;
  };
  /// It leads and wants to leave, and now others can take over.
  struct HandedOver {};

  /// It leads, and another node has reached it.
  struct Reached {};

  /// Its actions go to `out`.
  Node(const JobSpec& spec, NodeIdentity identity, Time now, Actions& out);

  template <typename Happening>
  void step(Time now, const Happening& event) {
    if (phase_ == Phase::kFinished) return;
    now_ = now;
    if (now > after(wake_at_, lateness_limit(spec_.timeouts))) resume();
    // Until something fails, output only postpones deadlines, and is too frequent to earn a Tick.
    if (!std::is_same_v<Happening, event::Printed> || order() == Order::kExamine) wake_at_ = now;
    const std::size_t earlier = out_.size();
    on(event);
    keep_milestones(earlier);
  }
  Time next_deadline() const { return phase_ == Phase::kFinished ? kNever : wake_at_; }

  Phase phase() const { return phase_; }
  bool has_verdict() const { return told_.outcome != nullptr; }
  bool awaits_own_address() const { return awaits_own_address_; }
  bool leads() const { return leads_; }
  const LeaderLink& link() const { return link_; }
  const std::optional<Cause>& ending() const { return ending_; }
  bool failing() const { return told_.cause || ending_; }

  /// The coordinator's, or a stronger one where this node cannot wait for it.
  Order order() const;

  /// The latest, or null before the first.
  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  const View* view() const { return attempt_->view(); }
  const ProcessSet* processes() const { return attempt_->processes(); }
  const std::string& job_id() const { return told_.job_id; }
  int rank() const { return told_.position ? told_.position->rank : -1; }
  int attempt() const { return attempt_->number(); }
  Progress progress() const;

 private:
  void on(const event::Tick& tick);
  void on(const event::Heard& event);
  void on(const event::LinkDropped& /*event*/) { link_.dropped(now_); }
  void on(const event::KeysRefused& event);
  void on(const event::PortsClaimed& event) { attempt_->offer(event.offer); }
  void on(const event::Swept& event);
  void on(const event::StopRequested& event);
  void on(const event::Suspended& event);
  void on(const event::Abandoned& event);
  void on(const event::Trouble& event);
  void on(const LostLeader& event);
  void on(const FoundLeader& event);
  void on(const HandedOver& /*event*/) { phase_ = Phase::kLeaving; }
  void on(const Reached& /*event*/) { awaits_own_address_ = false; }
  void on(const reason::Bug& bug);
  void on(const reason::LedElsewhere& rival) {
    want_end(Cause::Kind::kTrouble, kExitCannotGoOn, rival);
  }
  void on(const auto& about_processes) {
    if (processes()) attempt_->processes()->on(now_, about_processes);
  }

  void keep_milestones(std::size_t from);
  void resume();
  void learn(const Directive& directive);
  void tell_news(const Directive& before);
  void want_end(Cause::Kind kind, int status, Reason reason);
  void rule_out_restart(int survivor);
  void watch_leader();
  void lose_leader(std::optional<Duration> silence, bool replaced = false);
  void lose_lease(const reason::LeaderLost& loss, bool with_notice = false);
  void freeze(bool frozen);
  void move_on();
  void obey();
  void finish();
  void send_report();
  NodeState state() const;
  Time earliest_deadline() const;
  Time leader_due() const;
  Time waiting_notice_due() const;
  std::optional<MissingNodes> awaited() const;
  bool lease_over() const { return spec_.cluster.elastic() && !leads_ && now_ >= lease_until_; }
  bool told_job_is_over() const {
    return (told_.cause || told_.order >= Order::kLinger) && !told_.restarting;
  }
  /// It wants to end, and the job goes on without it.
  bool parting() const { return ending_ && ends_only_its_node(spec_, *ending_); }
  /// The attempt would go on without this node, and this node under another leader.
  bool survives() const {
    return view() != nullptr && view()->outlives_its_nodes() && !told_.cause;
  }
  /// The leader has given up on it, or it on the leader.
  bool unseated() const {
    return spec_.cluster.elastic() && (attempt_->is_cut_off() || (processes() && !told_.position));
  }
  bool stops_after_success() const;
  bool work_goes_on() const;
  bool idle() const { return attempt_->idle(); }
  std::string own_name() const { return spec_.cluster.alone() ? "" : identity_.name; }

  const JobSpec& spec_;
  const NodeIdentity identity_;
  const Time born_;
  Actions& out_;
  Time now_;
  Time wake_at_ = now_;

  Phase phase_ = Phase::kJoining;
  bool leads_;  ///< The coordinator is in the same process, so their link cannot fail.
  LeaderLink link_;
  Time lease_until_{};
  std::string leader_endpoint_ = spec_.cluster.leader_endpoint();
  reason::LeaderLost loss_;  ///< Why it is cut off, in an elastic job.
  Directive told_;           ///< The latest, with its attempt's cause even after that is left out.
  std::optional<NodeState> reported_;
  std::shared_ptr<const Plan> plan_;
  std::unique_ptr<LocalAttempt> attempt_ = std::make_unique<LocalAttempt>(spec_, 0, out_);
  WaitingNotice waiting_{now_};
  MilestoneQueue milestones_;
  std::optional<ProcessRecord> setup_;  ///< Once it has succeeded.

  std::optional<Cause> ending_;              ///< Why this node itself wants the job over.
  std::pair<int, int> last_started_{-1, 0};  ///< The latest attempt and plan that it was to start.
  int stop_requests_ = 0;
  int keys_refused_ = 0;
  /// An offer has this node's address, so it waits for the node that will show which that is.
  bool awaits_own_address_ = identity_.address_is_guess && spec_.cluster.fewest_nodes() > 1;
  bool joined_ = false;
  bool lost_quorum_ = false;  ///< It has led, and has heard of no leader since.
  bool suspended_ = false;
  bool frozen_ = false;
  bool kill_ = false;
  Time give_up_at_ = kNever;
  Time rejoin_by_ = kNever;
};

}  // namespace psrun
