#include "runtime/event_loop.hpp"

#include <csignal>
#include <deque>

#include "logging/messages.hpp"
#include "orchestrator/launcher.hpp"
#include "orchestrator/protocol/wire.hpp"
#include "runtime/cluster/goodbye_file.hpp"
#include "runtime/cluster/joining.hpp"
#include "runtime/fanout/child_launcher.hpp"
#include "runtime/processes/departures_file.hpp"
#include "runtime/processes/inspection.hpp"
#include "runtime/processes/view_file.hpp"
#include "runtime/questions/answers.hpp"
#include "spawner/port_claims.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr Duration kLiveLineInterval = 200ms;

class EventLoop {
 public:
  EventLoop(LaunchConfig& launch, LauncherResources& resources, Channel& channel,
            Switchboard& switchboard, Standbys& standbys, const NodeIdentity& identity)
      : launch_(launch),
        resources_(resources),
        channel_(channel),
        switchboard_(switchboard),
        launcher_(launch.spec, identity, random_hex(8), born_),
        host_(launch, poller_, recorder_.writer(), resources.console, standbys, deliver_) {
    poller_.watch(resources.signals.fd(), [this] { read_signals(); });
    if (node().leads()) own_route_ = random_hex(32);
  }

  Ending run() {
    guarded([this] {
      if (launch_.trouble) throw Error(*launch_.trouble);
      if (!launch_.spec.cluster.alone()) recorder_.check_folder();
    });
    while (true) {
      tick();
      if (launcher_.finished()) break;
      if (node().leads() || introduced_) recorder_.flush();
      for (const Arrival& arrival : channel_.wait(poller_.fd(), next_deadline())) receive(arrival);
      poller_.dispatch();
    }
    resources_.hurried = launcher_.hurried();
    return {outcome_, node().plan()};
  }

 private:
  const Node& node() const { return launcher_.node(); }

  Time next_deadline() {
    return std::min({host_.attend(), switchboard_.attend(), answerer_.attend(),
                     launcher_.next_deadline(), inspection_ ? inspection_->next_poll() : kNever,
                     live_line_at_});
  }

  void tick() {
    if (inspection_) {
      if (auto inspected = inspection_->poll()) {
        inspection_.reset();
        deliver(std::move(*inspected));
      }
    }
    if (monotonic_now() >= launcher_.next_deadline()) deliver(event::Tick{});
    if (const Time now = monotonic_now(); now >= live_line_at_) {
      resources_.console.set_live_line(live_line(node(), now - born_));
      live_line_at_ = now + kLiveLineInterval;
    }
  }

  /// An event that an action gives rise to waits until the rest of that step's actions are done.
  void deliver(Event event) {
    events_.push_back(std::move(event));
    if (events_.size() > 1) return;
    for (; !events_.empty(); events_.pop_front()) {
      for (const Action& action : launcher_.step(monotonic_now(), events_.front())) {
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

  void read_signals() {
    const SignalInbox::News news = resources_.signals.read();
    for (const int signal : news.signals) {
      if (is_stop_request(signal)) {
        deliver(event::StopRequested{signal, signal_name(signal),
                                     resources_.signals.stop_is_for_job()});
      } else if (signal == SIGUSR1 || signal == SIGUSR2) {
        deliver(event::UserSignal{signal});
      } else {
        suspend(signal == SIGTSTP);
      }
    }
    resources_.stop_requests +=
        static_cast<int>(std::ranges::count_if(news.signals, is_stop_request));
    resources_.abandoned |= news.guardian_died;
    if (news.guardian_died) deliver(event::Abandoned{});
    host_.streams().take_input(news.input);
    if (news.child_changed) host_.reap();
  }

  void suspend(bool suspended) {
    deliver(event::Suspended{suspended});
    live_line_at_ = launch_.console.live_line && !suspended ? Time() : kNever;
  }

  void receive(const Arrival& arrival) {
    const auto& [kind, route, bytes, peer] = arrival;
    switch (kind) {
      case Arrival::Kind::kFromNode: {
        const auto listed = switchboard_.as_listed(peer);
        if (!listed) return;
        if (launch_.address_is_guess) take_address_towards(peer, launch_);
        auto message = decode_from_node(bytes, launch_.spec);
        if (auto* report = std::get_if<Report>(&message))
          deliver(event::Reported{route, std::move(*report), *listed});
        if (auto* relay = std::get_if<Relay>(&message)) deliver(event::RelayPassing{route, *relay});
        if (auto* election = std::get_if<ElectionMessage>(&message))
          deliver(event::ElectionHeard{route, *election});
        return;
      }
      case Arrival::Kind::kFromLeader: return hear_leader(decode_from_leader(bytes, launch_.spec));
      case Arrival::Kind::kFromRole: {
        const auto message = decode_from_role(bytes);
        if (const auto* said = std::get_if<RoleMessage>(&message))
          deliver(event::RoleSent{route, *said});
        if (const auto* question = std::get_if<Question>(&message))
          deliver(event::Asked{route, *question});
        return;
      }
      case Arrival::Kind::kNodeDropped: return deliver(event::RouteDropped{route});
      case Arrival::Kind::kLeaderDropped: return deliver(event::LinkDropped{});
      case Arrival::Kind::kKeysRefused:
        switchboard_.try_second_port();
        return deliver(event::KeysRefused{});
    }
  }

  template <typename Variant>
  void hear_leader(const Variant& message) {
    if (const auto* directive = std::get_if<Directive>(&message)) deliver(event::Heard{*directive});
    if (const auto* relay = std::get_if<Relay>(&message)) deliver(event::Relayed{*relay});
    if (const auto* election = std::get_if<ElectionMessage>(&message))
      deliver(event::ElectionHeard{"", *election});
  }

  void act(const action::SendToLeader& send) {
    if (const auto* relay = std::get_if<Relay>(&send.message)) {
      if (own_route_) return deliver(event::RelayPassing{*own_route_, *relay});
      return channel_.send_to_leader(encode(*relay));
    }
    auto report = std::get<Report>(send.message);
    for (Cause& failure : report.failures) failure.note = launch_.platform.failure_note();
    for (const auto* failures : {&report.failures, &report.dying}) {
      for (const Cause& failure : *failures) log::debug(evidence_in_words(failure));
    }
    if (!own_route_) return channel_.send_to_leader(encode(report));
    deliver(event::Reported{*own_route_, std::move(report)});
  }

  void act(const action::SendToNode& send) {
    if (send.route == own_route_) return hear_leader(send.message);
    channel_.send_to_node(send.route, encoder_.encode(send.message));
  }

  void act(const action::Call& call) { switchboard_.call(call.endpoint, encode(call.message)); }

  void act(const action::Lead& lead) {
    channel_.drop_leader();
    own_route_ = random_hex(32);
    recorder_.lead(lead.unheard);
  }

  void act(const action::Follow& follow) {
    own_route_.reset();
    switchboard_.follow(follow.endpoint);
  }

  void act(const action::KeepGoodbye& kept) {
    keep_goodbye(resources_.private_dir, kept.endpoints, encode(kept.goodbye));
  }

  void act(const action::Answer& request) {
    answerer_.answer(request.relay, node(), recorder_.writer().stuck() ? "" : recorder_.path());
  }

  void act(const action::ReadOutput& request) {
    deliver(event::OutputRead{request.process, host_.streams().output_of(request.process)});
  }

  void act(const action::SendToRole& send) { channel_.send_to_role(send.route, send.bytes); }
  void act(const action::Examine& /*request*/) { deliver(host_.examine()); }
  void act(const action::Measure& request) { deliver(host_.measure(request)); }
  void act(const action::Sweep& /*sweep*/) { deliver(host_.sweep()); }
  void act(const action::Redial& /*redial*/) { channel_.redial(); }
  void act(const action::Spawn& request) { host_.spawn(request); }
  void act(const action::Signal& request) { host_.signal(request); }
  void act(const action::Disconnect& request) { host_.disconnect(request); }
  void act(const action::ProbeListeners& request) { host_.probe(request); }
  void act(const action::Inspect& request) { inspection_.emplace(request, host_); }
  void act(const action::BootstrapReply& reply) { host_.reply(reply); }
  void act(const action::WriteDepartures& request) {
    if (departures_) departures_->append(*node().plan(), request.lines(*node().plan()));
  }
  void act(const action::WriteView& request) {
    write_view(resources_.private_dir, launch_.spec, request);
    host_.follow(*request.plan);
  }
  void act(const action::Finish& finish) {
    if (launch_.in_fanout && finish.agreed) resources_.console.say(cat(kOutcomeMark));
    outcome_ = finish.outcome;
    resources_.runs_hook = finish.runs_hook;
    resources_.result = finish.result;
  }

  void act(const Milestone& milestone) { recorder_.add(milestone); }

  /// In a fan-out, what all nodes would say is left to the leader.
  bool speaks_for_job() const { return !launch_.in_fanout || node().leads(); }

  void act(const JobEvent& event) {
    const Notice notice = notice_of(event, launch_.spec);
    if (notice.job_wide && !speaks_for_job()) return;
    if (notice.level == Notice::Level::kBlock) {
      // After the output that it is about.
      return recorder_.writer().post(
          {.show = [&console = resources_.console, notice](bool) { console.say(notice.text); }});
    }
    (notice.level == Notice::Level::kWarning ? log::warning : log::info)(notice.text);
  }

  void act(const action::OpenLogs& request) {
    if (launch_.in_fanout) resources_.console.say(cat(kJoinedMark));
    recorder_.open(request, node().leads());
    switchboard_.leader_found();
  }

  void act(const action::ClaimPorts& request) {
    const Machine& machine = launch_.machine;
    check_devices(launch_.spec, request.position, machine);
    check_descriptors(launch_.spec, request.position, machine, raise_descriptor_limit());
    ports_ = {};
    Offer offer = make_offer(launch_.spec, request.position, machine, [&](int port, bool required) {
      if (required) ports_.require(machine.address, port);
      return required || ports_.try_claim(port);
    });
    offer.log_dir = recorder_.path();
    deliver(event::PortsClaimed{std::move(offer)});
  }

  void act(const action::Prepare& request) {
    AttemptContext context{launch_.spec,
                           *request.plan,
                           launch_.machine,
                           request.rank,
                           node().job_id(),
                           recorder_.path(),
                           resources_.private_dir,
                           resources_.health_address(),
                           request.attempt,
                           request.name,
                           request.run};
    departures_.reset();
    remove_view(context.private_dir);
    if (!context.of_role(kServerRole).empty())
      departures_.emplace(context.private_dir, context.plan);
    recorder_.claim_logs(context.plan, context.rank);
    if (launch_.spec.cluster.elastic() && !node().leads()) recorder_.follow();
    if (!std::exchange(introduced_, true) && speaks_for_job() && log::shows_info())
      resources_.console.say(introduction(context));
    host_.prepare(std::move(context), request.server_key);
  }

  LaunchConfig& launch_;
  LauncherResources& resources_;
  Recorder& recorder_ = resources_.recorder;
  Channel& channel_;
  Switchboard& switchboard_;
  const Time born_ = monotonic_now();
  Launcher launcher_;
  /// While this node leads, its own messages skip the channel. No other node can guess the route.
  std::optional<std::string> own_route_;
  DirectiveEncoder encoder_;
  const Deliver deliver_ = [this](Event event) { deliver(std::move(event)); };
  Poller poller_;
  ProcessHost host_;
  PortClaims ports_;
  Answerer answerer_{launch_, poller_, host_, deliver_, resources_.private_dir};
  std::optional<Inspection> inspection_;
  std::optional<DeparturesFile> departures_;
  std::deque<Event> events_;
  std::shared_ptr<const Outcome> outcome_;
  Time live_line_at_ = launch_.console.live_line ? born_ + kLiveLineInterval : kNever;
  bool introduced_ = false;
};

}  // namespace

Ending run_event_loop(LaunchConfig& launch, LauncherResources& resources, Channel& channel,
                      Switchboard& switchboard, Standbys& standbys, const NodeIdentity& identity) {
  return EventLoop(launch, resources, channel, switchboard, standbys, identity).run();
}

}  // namespace psrun
