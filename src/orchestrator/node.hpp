#pragma once

#include "orchestrator/crew.hpp"

namespace psrun {

struct NodeIdentity {
  NodeId id = 0;
  std::optional<int> rank;  ///< The one it claims. The leader claims 0.
  std::string address;
  std::string name;
  bool leads = false;  ///< The coordinator is in the same process, so their link cannot fail.
};

/// One host's side of the job, without clock or I/O.
///
/// It says hello until the leader takes it in. For each attempt it claims ports, offers them, and
/// runs a Crew under the plan that comes back. It reports what happens and does as the coordinator
/// orders, and ends with the coordinator's outcome. Only when that cannot come (the leader is lost,
/// or never answered) does it stop its processes and end with an outcome of its own.
///
/// An event only changes state. Reports go out on the next Tick, so that the coordinator judges
/// exits that were seen together as a whole.
class Node {
 public:
  Node(const JobSpec& spec, NodeIdentity identity, Time now);

  NodeActions step(Time now, const NodeEvent& event);
  Time next_deadline() const;

  /// The latest, or null before the first.
  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  const Crew* crew() const { return crew_ ? &*crew_ : nullptr; }
  const std::string& job_id() const { return job_id_; }
  std::optional<int> rank() const { return rank_; }
  int attempt() const { return attempt_; }
  Progress progress() const;

  /// "waiting", "running", "finishing" or "stopping".
  std::string_view activity() const;

 private:
  enum class Sweep : std::uint8_t { kNotYet, kAsked, kDone };

  void on(const Tick& tick);
  void on(const event::Heard& event);
  void on(const event::LinkDropped& event);
  void on(const event::KeysRefused& event);
  void on(const event::PortsClaimed& event);
  void on(const event::Swept& event);
  void on(const event::StopRequested& event);
  void on(const event::Abandoned& event);
  void on(const event::Trouble& event);
  template <typename CrewEvent>
  void on(const CrewEvent& event) {
    if (crew_) crew_->on(now_, event, out_);
  }

  void admit(const Directive& directive);
  void learn(const Directive& directive);
  void begin_attempt();
  void want_end(Cause::Kind kind, int status, std::string reason);
  void check_leader();
  void lose_leader(const std::string& why, bool may_return);
  void give_up();
  void obey();
  void stop_crew();
  void say_who_is_awaited();
  void finish();
  void send_report(bool only_if_changed);
  NodeState state() const;
  Order own_order() const;
  bool idle() const;
  bool due(Time deadline);
  std::string leader_name() const;

  const JobSpec& spec_;
  const NodeIdentity identity_;
  const Time born_;
  Time now_;
  NodeActions out_;
  Time deadline_{};
  bool finished_ = false;

  // What the coordinator has said.
  NodeId leader_ = 0;
  std::string job_id_;
  std::optional<int> rank_;
  int announced_attempt_ = 0;
  Order order_ = Order::kWait;  ///< For the announced attempt, as are the next two.
  std::shared_ptr<const Cause> cause_;
  bool restarting_ = false;
  std::shared_ptr<const Outcome> outcome_;
  std::shared_ptr<const Plan> plan_;
  Progress job_progress_;
  std::string waiting_for_;

  // This attempt.
  int attempt_ = 0;
  bool claiming_ = false;
  std::optional<Offer> offer_;
  std::optional<Crew> crew_;
  std::optional<Cause> cut_off_;  ///< It stopped its processes and waits for the leader's return.
  Sweep sweep_ = Sweep::kNotYet;

  // This node's own wishes.
  std::optional<Cause> ending_;
  int stop_requests_ = 0;
  bool kill_ = false;
  bool alone_ = false;  ///< No verdict will come.
  Time give_up_at_ = kNever;

  // The link.
  std::uint64_t sequence_ = 0;
  std::uint64_t newest_directive_ = 0;
  NodeState reported_;
  Time heard_at_;
  Time beat_at_{};
  Time redial_at_{};
  Time dropped_at_ = kNever;
  Time rejoin_by_ = kNever;
  std::uint64_t sequence_at_drop_ = 0;
  int keys_refused_ = 0;
  std::string said_waiting_for_;
  Time say_waiting_at_;
};

}  // namespace psrun
