// Real launchers of a job whose trainers survive, with forged numbers in what they tell each other.

#include <array>
#include <csignal>
#include <deque>

#include "fuzz/targets.hpp"
#include "orchestrator/launcher.hpp"
#include "orchestrator/protocol/wire.hpp"
#include "planner/frameworks/framework.hpp"
#include "runtime/processes/view_file.hpp"
#include "unit/jobs.hpp"

namespace psrun::fuzz {
namespace {

constexpr int kHosts = 4;
constexpr Duration kPauseBetweenLines = 1s;
constexpr std::size_t kMaxLines = 40;

std::string address_of(int host) { return cat("10.0.0.", host + 1); }
std::string endpoint_of(int host) { return address_of(host) + ":6169"; }

int host_at(const std::string& endpoint) {
  for (int host = 0; host < kHosts; ++host) {
    if (endpoint == endpoint_of(host)) return host;
  }
  return -1;
}

JobSpec job_with_survivors() {
  JobSpec spec = job_of(1, 1, kHosts);
  spec.framework = &default_framework();
  for (RoleSpec& role : spec.roles) role.count.per = Count::Per::kNode;
  spec.builtin_servers = spec.roles[0].builtin = true;
  spec.replicas = spec.cluster.min_nodes = spec.recovery.max_restarts = 2;
  spec.cluster.hosts.clear();
  spec.cluster.leader = address_of(0);
  spec.timeouts.last_call = 100ms;
  return spec;
}

/// Processes start at once, do as the view says, and end when they are signalled.
class Cluster {
 public:
  void obey(const Strings& words) {
    const auto number = [&](std::size_t i) {
      return i < words.size() ? parse_integer(words[i]).value_or(0) & INT32_MAX : 0;
    };
    const int host = static_cast<int>(number(1) % kHosts);
    if (words[0] == "start") start(host);
    if (words[0] == "notice") post(host, event::StopRequested{SIGTERM, "SIGTERM"});
    if (words[0] == "crash") end(host, static_cast<ProcessId>(number(2)), SIGKILL);
    if (words[0] == "kill") remove(host);
    if (words[0] == "forge" && words.size() == 4)
      forgery_ = {cat('"', words[1]), number(2), words[3]};
  }

  void wait() {
    const Time until = now_ + kPauseBetweenLines;
    for (int steps = 0; now_ < until; ++steps) {
      promise(steps < 100'000, "the nodes come to rest");
      if (events_.empty()) {
        tick(until);
        continue;
      }
      const auto [host, event] = std::move(events_.front());
      events_.pop_front();
      if (!hosts_.at(host).launcher) continue;
      for (const Action& action : hosts_[host].launcher->step(now_, event))
        std::visit([this, from = host](const auto& request) { this->act(from, request); }, action);
      if (hosts_[host].launcher->finished()) remove(host);
    }
  }

  int resizes_in_place = 0;

 private:
  struct Host {
    std::unique_ptr<Launcher> launcher;
    int leader = 0;
    std::map<ProcessId, std::string> running;
  };

  /// In the next message that has `key`, the number so many places after it becomes `value`.
  struct Forgery {
    std::string key;
    std::int64_t places;
    std::string value;
  };

  void start(int host) {
    if (hosts_[host].launcher) return;
    const NodeIdentity identity{.id = ++last_id_,
                                .address = address_of(host),
                                .name = address_of(host),
                                .leads = last_id_ == 1,
                                .endpoint = endpoint_of(host)};
    hosts_[host] = {std::make_unique<Launcher>(spec_, identity, "job", now_)};
  }

  void remove(int host) {
    hosts_[host] = {};
    for (int other = 0; other < kHosts; ++other) {
      post(other, event::RouteDropped{cat(host)});
      if (hosts_[other].leader == host) post(other, event::LinkDropped{});
    }
  }

  void end(int host, ProcessId process, int signal) {
    if (hosts_[host].running.erase(process) > 0)
      post(host, event::Exited{process, {.signal = signal}});
  }

  void tick(Time until) {
    for (const Host& host : hosts_) {
      if (host.launcher) until = std::min(until, host.launcher->next_deadline());
    }
    now_ = std::max(now_, until);
    for (int host = 0; host < kHosts; ++host) {
      if (hosts_[host].launcher && hosts_[host].launcher->next_deadline() <= now_)
        post(host, event::Tick{});
    }
  }

  void post(int host, Event event) {
    if (host >= 0) events_.emplace_back(host, std::move(event));
  }

  std::string forged(std::string bytes) {
    constexpr const char* kDigits = "-0123456789";
    std::size_t first = forgery_ ? bytes.find(forgery_->key) : bytes.npos;
    if (first == bytes.npos) return bytes;
    const auto [key, places, value] = *std::exchange(forgery_, std::nullopt);
    first = bytes.find_first_of(kDigits, first);
    for (std::int64_t passed = 0; passed < places && first != bytes.npos; ++passed)
      first = bytes.find_first_of(kDigits, bytes.find_first_not_of(kDigits, first));
    if (first == bytes.npos) return bytes;
    is_honest_ = false;
    return bytes.replace(first, bytes.find_first_not_of(kDigits, first) - first, value);
  }

  void send_up(int to, const Route& route, const std::string& bytes) {
    const auto message = decode_from_node(forged(bytes), spec_);
    if (const auto* report = std::get_if<Report>(&message))
      post(to, event::Reported{route, *report});
    if (const auto* election = std::get_if<ElectionMessage>(&message))
      post(to, event::ElectionHeard{route, *election});
  }

  void act(int host, const action::SendToLeader& send) {
    send_up(hosts_[host].leader, cat(host), encode(std::get<Report>(send.message)));
  }

  void act(int host, const action::Call& call) {
    send_up(host_at(call.endpoint), cat(host, " calls"), encode(call.message));
  }

  void act(int /*host*/, const action::SendToNode& send) {
    if (send.route.empty()) return;
    const int to = std::stoi(send.route);
    const auto message = decode_from_leader(forged(DirectiveEncoder().encode(send.message)), spec_);
    if (const auto* directive = std::get_if<Directive>(&message))
      post(to, event::Heard{*directive});
    if (const auto* election = std::get_if<ElectionMessage>(&message))
      post(to, event::ElectionHeard{"", *election});
  }

  void act(int host, const action::ClaimPorts& claim) {
    const Machine machine{.address = address_of(host), .name = address_of(host)};
    post(host, event::PortsClaimed{
                   make_offer(spec_, claim.position, machine, [](int, bool) { return true; })});
  }

  void act(int host, const action::Spawn& spawn) {
    const std::string name = hosts_[host].launcher->node().plan()->processes.at(spawn.process).name;
    hosts_[host].running[spawn.process] = name;
    post(host, event::Started{spawn.process, 1});
    if (name.starts_with("trainer"))
      post(host, event::RoleSent{"", {.name = name, .word = Word::kMember}});
  }

  void act(int host, const action::WriteView& write) {
    const View& view = *write.view;
    view_text(spec_, write);
    resizes_in_place = std::max(resizes_in_place, view.resizes);
    for (const auto& [process, name] : hosts_[host].running) {
      if (name.starts_with("trainer"))
        post(host, event::RoleSent{"", {.name = name, .word = Word::kMember, .epoch = view.epoch}});
      for (int index = 0; const Slot& slot : view.slots) {
        const RoleMessage done{.name = name, .word = Word::kCopied, .copied = {index++, slot.join}};
        if (slot.holders.front() == process && slot.joining != kNoProcess)
          post(host, event::RoleSent{"", done});
      }
    }
  }

  void act(int host, const action::Signal& signal) {
    if (signal.signal == SIGTERM || signal.signal == SIGKILL)
      end(host, signal.process, signal.signal);
  }

  void act(int /*host*/, const action::Finish& finish) const {
    const std::optional<Cause>& cause = finish.outcome->cause;
    promise(!is_honest_ || !cause || !std::holds_alternative<reason::Bug>(cause->reason),
            "no invariant breaks among honest nodes");
  }

  void act(int host, const action::Lead& /*lead*/) { hosts_[host].leader = host; }
  void act(int host, const action::Follow& follow) {
    hosts_[host].leader = host_at(follow.endpoint);
  }
  void act(int host, const action::Sweep& /*sweep*/) { post(host, event::Swept{}); }
  void act(int host, const action::Examine& /*examine*/) { post(host, event::Examined{}); }
  static void act(int /*host*/, const auto& /*other*/) {}

  const JobSpec spec_ = job_with_survivors();
  std::array<Host, kHosts> hosts_;
  std::deque<std::pair<int, Event>> events_;
  std::optional<Forgery> forgery_;
  bool is_honest_ = true;
  NodeId last_id_ = 0;
  Time now_{};
};

}  // namespace

/// Each line is `start HOST`, `notice HOST`, `kill HOST`, `crash HOST PROCESS` or
/// `forge KEY PLACES VALUE`. The job must be resized in place twice.
bool membership(std::string_view input) {
  Strings lines = split(input, '\n');
  lines.resize(std::min(lines.size(), kMaxLines));
  Cluster cluster;
  for (const std::string& line : lines) {
    cluster.obey(split(line, ' '));
    cluster.wait();
  }
  return cluster.resizes_in_place >= 2;
}

}  // namespace psrun::fuzz
