#include "runtime/event_loop.hpp"

#include <csignal>
#include <deque>

#include "logging/messages.hpp"
#include "orchestrator/coordinator.hpp"
#include "runtime/control.hpp"
#include "runtime/inspection.hpp"
#include "spawner/port_claims.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr Duration kLiveLineInterval = 200ms;

class EventLoop {
 public:
  EventLoop(const LaunchConfig& launch, LauncherResources& resources, Channel& channel,
            const NodeIdentity& identity)
      : launch_(launch),
        resources_(resources),
        channel_(channel),
        node_(launch.spec, identity, born_),
        host_(launch, poller_, resources.console, [this](NodeEvent e) { deliver(std::move(e)); }),
        control_(launch, node_, host_, channel, [this](NodeEvent e) { deliver(std::move(e)); }) {
    if (identity.leads) coordinator_.emplace(launch.spec, identity.id, random_hex(8), born_);
    poller_.watch(resources.signals.fd(), [this] { read_signals(); });
  }

  Verdict run() {
    guarded([this] {
      if (launch_.trouble) throw Error(*launch_.trouble);
      LogFolder::check_writable(launch_.spec.output.log_dir);
    });
    while (true) {
      tick();
      if (done()) return {finish_->outcome, node_.plan()};
      for (const Arrival& arrival : channel_.wait(poller_.fd(), next_deadline())) receive(arrival);
      poller_.dispatch();
    }
  }

 private:
  /// The leader stays until the others have the outcome, unless it is being hurried away.
  bool done() const {
    return finish_ && (!coordinator_ || coordinator_->finished() || !finish_->agreed || leave_);
  }

  Time next_deadline() const {
    return std::min({node_.next_deadline(), coordinator_ ? coordinator_->next_deadline() : kNever,
                     inspection_ ? inspection_->next_poll() : kNever, live_line_at_});
  }

  void tick() {
    if (inspection_) {
      if (auto inspected = inspection_->poll()) {
        inspection_.reset();
        deliver(std::move(*inspected));
      }
    }
    if (monotonic_now() >= node_.next_deadline()) deliver(Tick{});
    if (coordinator_ && monotonic_now() >= coordinator_->next_deadline()) coordinate(Tick{});
    if (const Time now = monotonic_now(); now >= live_line_at_) {
      resources_.console.set_live_line(resources_.reporter.live_line(node_, now - born_));
      live_line_at_ = now + kLiveLineInterval;
    }
  }

  /// An event that an action gives rise to waits until the rest of that step's actions are done.
  void deliver(NodeEvent event) {
    events_.push_back(std::move(event));
    if (events_.size() > 1) return;
    for (; !events_.empty(); events_.pop_front()) {
      for (const NodeAction& action : node_.step(monotonic_now(), events_.front())) {
        guarded([&] { std::visit([this](const auto& request) { act(request); }, action); });
      }
    }
  }

  template <typename Work>
  void guarded(const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      deliver(event::Trouble{error.status(), error.what()});
    }
  }

  void coordinate(const CoordinatorEvent& event) {
    for (const Dispatch& dispatch : coordinator_->step(monotonic_now(), event)) {
      channel_.send_to_node(dispatch.route, encoder_.encode(dispatch.directive));
    }
  }

  void read_signals() {
    const SignalInbox::News news = resources_.signals.read();
    for (const int signal : news.signals) {
      if (is_stop_request(signal)) {
        leave_ = finish_.has_value();
        resources_.hurried = std::exchange(stop_requested_, true);
        deliver(event::StopRequested{signal, signal_name(signal)});
      } else {
        suspend(signal == SIGTSTP);
      }
    }
    if (news.guardian_died) {
      resources_.hurried = true;
      deliver(event::Abandoned{});
    }
    if (news.child_changed) host_.reap();
  }

  void suspend(bool suspended) {
    deliver(event::Suspended{suspended});
    live_line_at_ = launch_.console.live_line && !suspended ? Time() : kNever;
  }

  void receive(const Arrival& arrival) {
    switch (arrival.kind) {
      case Arrival::Kind::kFromNode: return receive_from_node(arrival);
      case Arrival::Kind::kFromLeader: return receive_from_leader(arrival);
      case Arrival::Kind::kFromRole: return control_.on_message(arrival.route, arrival.bytes);
      case Arrival::Kind::kNodeDropped: return coordinate(event::RouteDropped{arrival.route});
      case Arrival::Kind::kLeaderDropped: return deliver(event::LinkDropped{});
      case Arrival::Kind::kKeysRefused: return deliver(event::KeysRefused{});
    }
  }

  void receive_from_node(const Arrival& arrival) {
    auto message = decode_from_node(arrival.bytes);
    if (auto* report = std::get_if<Report>(&message)) {
      coordinate(event::Reported{arrival.route, std::move(*report)});
    } else if (const auto* relay = std::get_if<Relay>(&message)) {
      const std::optional<Route> route = coordinator_->route_to(relay->to);
      if (route && coordinator_->route_to(relay->from) == arrival.route) {
        channel_.send_to_node(*route, arrival.bytes);
      }
    }
  }

  void receive_from_leader(const Arrival& arrival) {
    auto message = decode_from_leader(arrival.bytes, launch_.spec);
    if (auto* directive = std::get_if<Directive>(&message)) {
      deliver(event::Heard{std::move(*directive)});
    } else if (const auto* relay = std::get_if<Relay>(&message)) {
      control_.on_relay(*relay);
    }
  }

  void act(const action::Send& send) {
    if (send.report.failures.empty() || !launch_.platform.failure_note) {
      return channel_.send_to_leader(encode(send.report));
    }
    Report noted = send.report;
    for (Cause& failure : noted.failures) failure.note = launch_.platform.failure_note();
    channel_.send_to_leader(encode(noted));
  }

  void act(const action::Redial& /*redial*/) { channel_.redial(); }
  void act(const action::Spawn& request) { host_.spawn(request); }
  void act(const action::Signal& request) { host_.signal(request); }
  void act(const action::ProbeListeners& request) { host_.probe(request); }
  void act(const action::Inspect& request) { inspection_.emplace(request, host_); }
  void act(const action::PmiReply& reply) { host_.reply(reply); }
  void act(const action::Finish& finish) { finish_ = finish; }

  /// In a fan-out, what all nodes would say is left to the leader.
  bool speaks_for_job() const { return !launch_.in_fanout || coordinator_; }

  void act(const action::Notice& notice) const {
    if (!notice.warning && !speaks_for_job()) return;
    (notice.warning ? log::warning : log::info)(notice.text);
  }

  void act(const action::ShowRestart& show) {
    if (!speaks_for_job() && !launch_.spec.recovery.trainer_only) return;
    resources_.console.say(resources_.reporter.restart(show.cause, show.what_next));
  }

  void act(const action::OpenLogs& request) {
    resources_.logs.emplace(launch_.spec.output.log_dir, cat(request.leader), request.job_id,
                            resources_.health_address());
    control_.set_log_dir(resources_.logs->path());
  }

  void act(const action::ClaimPorts& request) {
    const Machine& machine = launch_.machine;
    check_devices(launch_.spec, request.rank, machine);
    check_descriptors(launch_.spec, request.rank, machine, raise_descriptor_limit());
    ports_ = {};
    Offer offer = make_offer(launch_.spec, request.rank, machine, [&](int port, bool required) {
      if (required) ports_.require(machine.address, port);
      return required || ports_.try_claim(port);
    });
    offer.log_dir = resources_.logs->path();
    deliver(event::PortsClaimed{std::move(offer)});
  }

  void act(const action::Prepare& request) {
    AttemptContext context{launch_.spec,           *request.plan,
                           launch_.machine,        request.rank,
                           node_.job_id(),         resources_.logs->path(),
                           resources_.private_dir, resources_.health_address(),
                           request.attempt};
    Strings files;
    for (const ProcessId id : context.plan.by_node[context.rank]) {
      const std::string& name = context.plan.processes[id].log_name;
      files.push_back(name);
      if (launch_.spec.output.log_max_bytes > 0) files.push_back(Capture::rotated_name(name));
    }
    resources_.logs->claim(files);
    if (!std::exchange(introduced_, true) && speaks_for_job())
      resources_.console.say(resources_.reporter.start(context));
    host_.prepare(std::move(context));
  }

  void act(const action::Sweep& /*sweep*/) {
    host_.sweep();
    deliver(event::Swept{});
  }

  const LaunchConfig& launch_;
  LauncherResources& resources_;
  Channel& channel_;
  const Time born_ = monotonic_now();
  Node node_;
  std::optional<Coordinator> coordinator_;
  DirectiveEncoder encoder_;
  Poller poller_;
  ProcessHost host_;
  Control control_;
  PortClaims ports_;
  std::optional<Inspection> inspection_;
  std::deque<NodeEvent> events_;
  std::optional<action::Finish> finish_;
  Time live_line_at_ = launch_.console.live_line ? born_ + kLiveLineInterval : kNever;
  bool introduced_ = false;
  bool stop_requested_ = false;
  bool leave_ = false;
};

}  // namespace

Verdict run_event_loop(const LaunchConfig& launch, LauncherResources& resources, Channel& channel,
                       const NodeIdentity& identity) {
  return EventLoop(launch, resources, channel, identity).run();
}

}  // namespace psrun
