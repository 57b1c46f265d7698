#pragma once

#include <variant>

#include "orchestrator/membership.hpp"
#include "orchestrator/node_events.hpp"

namespace psrun {

namespace event {

struct Reported {
  Route route;
  Report report;
};
/// A connection closed. Its node may be dead, or may be back in a moment.
struct RouteDropped {
  Route route;
};

}  // namespace event

using CoordinatorEvent = std::variant<Tick, event::Reported, event::RouteDropped>;

struct Dispatch {
  Route route;
  Directive directive;
};

/// The leader's view of the whole job: who is in it, the plan, and the verdict. No clock, no I/O.
///
///  gathering   until every node has offered its ports. Then the plan goes out.
///  running     until the awaited processes are done, or something goes wrong.
///  settling    the only failures so far look like victims: wait for the culprit.
///  inspecting  a process hangs: every node looks at its own, and the likeliest one is named.
///  lingering   the work is done: servers get time to end by themselves.
///  stopping    until nothing is left anywhere. Then a restart goes back to gathering.
///  announcing  until every node has the outcome.
///
/// A cause, once announced, stands. Only a cause that was to be followed by a restart gives way,
/// to whatever calls the restart off.
class Coordinator {
 public:
  /// `job_id` is used when the job was given none.
  Coordinator(const JobSpec& spec, NodeId leader, const std::string& job_id, Time now);

  std::vector<Dispatch> step(Time now, const CoordinatorEvent& event);
  Time next_deadline() const;
  bool finished() const { return phase_ == Phase::kFinished; }

  /// For messages that only pass through the leader.
  std::optional<Route> route_to(int rank);

 private:
  enum class Phase : std::uint8_t {
    kGathering,
    kRunning,
    kSettling,
    kInspecting,
    kLingering,
    kStopping,
    kAnnouncing,
    kFinished,
  };

  /// How many present members are in each state, so that a report costs the same at any size.
  struct Tally {
    int present = 0, offered = 0, awaited_done = 0, all_exited = 0, trainers_gone = 0, gone = 0,
        inspected = 0, uses_pmi = 0;
    void add(const Member& member, int sign);
  };

  void on(const Tick& tick);
  void on(const event::Reported& event);
  void on(const event::RouteDropped& event);

  Member* greet(const event::Reported& event);
  void absorb(Member& member, const Report& report);
  void set_present(Member& member, bool present);
  void weigh_ending(Member& member, const Cause& ending);
  void weigh_failure(Member& member, const Cause& failure);
  bool restart_alone(Member& member, const Cause& failure);
  void enter_fence(const Fence& fence);
  void lose(Member& member, const std::string& reason);
  void check_members();

  void advance();
  void gather();
  void run();
  void name_the_hung();
  void stop();
  void conclude(Cause cause);
  void restart();
  void announce();
  void enter(Phase phase, Order order, Time deadline = kNever);

  void owe(Member& member);
  void owe_all();
  Directive directive_for(const Member& member);
  bool restart_left() const;
  bool due(Time deadline);

  const JobSpec& spec_;
  const NodeId leader_;
  const std::string job_id_;
  const Time born_;
  Time now_;
  Time deadline_{};
  std::vector<Dispatch> out_;

  Membership members_;
  std::unordered_map<Route, Member*> by_route_;
  Tally tally_;
  std::vector<Member*> owed_;
  std::uint64_t sequence_ = 0;
  Time beat_at_;
  Time check_at_ = kNever;
  std::string waiting_for_;
  Progress progress_;

  Phase phase_ = Phase::kGathering;
  Order order_ = Order::kWait;
  Time phase_deadline_;
  Time start_not_before_{};
  Time latecomers_until_{};
  Time started_at_ = kNever;
  int attempt_ = 0;
  int restarts_used_ = 0;
  int refused_ = 0;
  bool planned_ = false;  ///< In this attempt.
  bool work_done_ = false;
  bool restarting_ = false;
  bool cause_replaced_ = false;
  std::shared_ptr<const Plan> plan_;
  std::optional<Cause> suspect_;  ///< The first victim, or the process that hung first.
  std::optional<Cause> deserter_;
  Time deserter_due_ = kNever;
  std::vector<Finding> findings_;
  std::shared_ptr<const Cause> cause_;
  std::shared_ptr<const Outcome> outcome_;

  Fence open_fence_;
  int fence_nodes_ = 0;
  int fence_arrivals_ = 0;
  std::shared_ptr<const Fence> passed_fence_;
};

}  // namespace psrun
