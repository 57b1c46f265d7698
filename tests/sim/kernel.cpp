#include "sim/kernel.hpp"

#include <csignal>

#include "planner/frameworks/framework.hpp"

namespace psrun::sim {
namespace {

using Story = Scenario::Story;

constexpr const char* kOwnError = "ValueError: bad gradient\n";
constexpr const char* kPeerError = "ConnectionResetError: connection reset by peer\n";

}  // namespace

/// Dropped if by then the process has been replaced or is gone.
void Kernel::later(Duration wait, int host, ProcessId id,
                   const std::function<void(Process&)>& work) {
  stage_.at(now_ + wait, host, [this, host, id, work, pid = processes_[host].at(id).pid] {
    const auto found = processes_[host].find(id);
    if (found != processes_[host].end() && found->second.pid == pid) work(found->second);
  });
}

Answer Kernel::act(int host, const action::Spawn& request) {
  const ProcessId id = request.process;
  const RoleSpec& role = scenario_.spec.roles[hosts_[host].plan->processes[id].role];
  const bool trainer = role.awaited;
  const bool is_last = id == std::ssize(hosts_[host].plan->processes) - 1;
  const bool chaos = scenario_.story == Story::kChaos;
  if (chaos && random_.chance(1)) return event::StartFailed{id, kExitNotFound, "not found"};
  referee_.expect(!hosts_[host].awaits_sidecar, "no rank starts before its sidecar", host);
  referee_.started(host, id, request.restart_count, role);
  const Process& process =
      processes_[host][id] = {.pid = stage_.next_id++,
                              .restart_count = request.restart_count,
                              .trainer = trainer,
                              .group_remains = random_.chance(10),
                              .stubborn = random_.chance(scenario_.stubborn_percent)};
  const bool bootstraps = scenario_.spec.framework->needs_bootstrap;
  const bool may_fail =
      chaos || trainer || scenario_.spec.recovery.restarts_alone(role) ||
      (scenario_.spec.recovery.whole_job() && scenario_.spec.recovery.tolerated == 0);
  if (may_fail && failures_left_ > 0 && random_.chance(scenario_.failure_percent)) {
    --failures_left_;
    const char* output = random_.chance(30) ? kPeerError : kOwnError;
    later(random_.up_to(2s), host, id, [=, this](Process&) { fail(host, id, output); });
  } else if (role.sets_up) {
    later(random_.up_to(1s), host, id, [=, this](Process&) { exit(host, id, {}); });
  } else if (trainer || (!role.builtin && random_.chance(30))) {
    // A node that is lost after the work is done restarts nothing, so the work has to outlast that.
    // The only one that prints has to outlast the others, whose silence would then be a stall.
    const Duration work =
        scenario_.story == Story::kRecovery || (scenario_.one_prints && is_last) ? 6s : 3s;
    const Duration rest = std::max<Duration>(scenario_.work_ends - now_, 500ms);
    later(scenario_.survives ? rest + random_.up_to(200ms) : work + random_.up_to(3s), host, id,
          [=, this](Process& self) {
            if (self.doomed || self.exited || all_silent_) return;
            const bool deserts = chaos && random_.chance(3);
            if (bootstraps && !deserts)
              stage_.deliver(host, event::BootstrapRequest{id, "cmd=finalize"});
            exit(host, id, {});
          });
  }
  if (bootstraps) {
    later(random_.up_to(300ms), host, id, [=, this](Process&) {
      referee_.entered_barrier(id);
      stage_.deliver(host, event::BootstrapRequest{id, "cmd=barrier_in"});
    });
  }
  if (id == scenario_.culprit) {
    later(500ms, host, id, [=, this](Process& self) {
      if (scenario_.story == Story::kCascade) return begin_cascade(host, id);
      all_silent_ = true;
      if (scenario_.stuck_on_disk) return say(host, id, {.word = Word::kDisk, .reason = "writing"});
      self.frozen = true;
      stage_.deliver(host, event::Paused{id, SIGSTOP});
    });
  }
  if (scenario_.story == Story::kHang && id == 0 && id != scenario_.culprit) keep_saving(host, id);
  if (scenario_.spec.debug && is_last) {
    later(300ms, host, id, [=, this](Process&) {
      silent_until_ = now_ + 4s;
      stage_.deliver(host, event::Debugged{id, true, false});
      later(4s, host, id, [=, this](Process&) {
        stage_.deliver(host, event::Debugged{id, false, false});
      });
    });
  }
  const bool prints = scenario_.one_prints ? is_last : !chaos || random_.chance(90);
  if (scenario_.spec.timeouts.stall != kNever && prints) keep_printing(host, id);
  return event::Started{id, process.pid};
}

void Kernel::say(int host, ProcessId id, RoleMessage message) {
  message.name = hosts_[host].plan->processes[id].name;
  stage_.deliver(host, event::RoleSent{"", std::move(message)});
}

/// Its disk is busy nearly all the time, and sound.
void Kernel::keep_saving(int host, ProcessId id) {
  later(200ms, host, id, [=, this](Process&) {
    keep_saving(host, id);
    say(host, id, {.word = Word::kDisk});
    say(host, id, {.word = Word::kDisk, .reason = "writing"});
  });
}

/// A failure takes three round trips to be decided and told, and an exit with 0 takes one.
void Kernel::expect_departure(int host, ProcessId id, int restart_count) {
  stage_.at(now_ + 8 * scenario_.delay + 2 * kDeparturePause + std::ssize(hosts_) * 1ms, kNoHost,
            [=, this, attempt = hosts_[host].attempt] {
              referee_.departures().departure_is_due(attempt, id, restart_count);
            });
}

/// By its status, by saying so, or by aborting. After the last two it may exit 0, or stay.
void Kernel::fail(int host, ProcessId id, const char* output) {
  Process& process = processes_[host].at(id);
  if (process.exited || random_.chance(70)) return exit(host, id, {3}, output);
  process.doomed = true;
  referee_.complained(id);
  referee_.ready(id);
  if (random_.chance(50))
    later(random_.up_to(2s), host, id, [=, this](Process&) { exit(host, id, {}); });
  if (!scenario_.spec.framework->needs_bootstrap) {
    const bool is_final = scenario_.story == Story::kChaos && process.pid % 2 == 0;
    if (is_final) referee_.gave_up(id);
    return say(host, id, {.word = Word::kFail, .is_final = is_final});
  }
  stage_.deliver(host, event::BootstrapRequest{id, "cmd=abort exitcode=3"});
}

Answer Kernel::act(int host, const action::Examine& /*request*/) {
  using TcpState = ConnectionLedger::TcpState;
  const auto state_of = [&](const ConnectionLedger::Ends& ends) {
    const bool is_here = host_at(ends.first) == host;
    return is_here && closed_first_.contains(ends) ? TcpState::kClosedFirst : TcpState::kOther;
  };
  event::Examined examined;
  for (auto& [id, seen] : connections_[host].examine(now_, state_of, true))
    examined.sightings.push_back(std::move(seen));
  return examined;
}

Answer Kernel::act(int host, const action::Measure& request) {
  event::Measured measured;
  for (const ProcessId id : request.processes) {
    const Process& process = processes_[host].at(id);
    // In a hang, those that are not frozen spin.
    const bool computes = scenario_.story != Story::kChaos && !process.frozen;
    const bool saves = scenario_.story == Story::kChaos && process.pid % 2 == 0;
    if (saves) referee_.saving(id);
    measured.usages.push_back({id, computes ? now_.count() : 0, 0, !saves});
  }
  return measured;
}

Answer Kernel::act(int host, const action::ReadOutput& request) {
  const auto found = processes_[host].find(request.process);
  if (found != processes_[host].end() && !found->second.output.empty())
    return event::OutputRead{request.process, {found->second.output}};
  return event::OutputRead{request.process, {random_.chance(30) ? kPeerError : kOwnError}};
}

Answer Kernel::act(int /*host*/, const action::ProbeListeners& request) {
  if (random_.chance(50)) return {};
  referee_.ready(request.processes.front());
  return event::Listening{request.processes.front()};
}

Answer Kernel::act(int /*host*/, const action::BootstrapReply& reply) {
  if (reply.line.starts_with("cmd=barrier_out")) referee_.passed_barrier();
  return {};
}

void Kernel::keep_printing(int host, ProcessId id) {
  later(random_.up_to(300ms), host, id, [=, this](Process& self) {
    if (self.exited || all_silent_) return;
    keep_printing(host, id);
    if (now_ < silent_until_) return;
    if (self.pid % 3 == 0) referee_.ready(id);
    self.pid % 3 == 0 ? say(host, id, {.word = Word::kBeat})
                      : stage_.deliver(host, event::Printed{id});
  });
}

/// Those that talked to a crashed node fail, and not all of them say why.
void Kernel::lose_peers_on(int lost) {
  const auto trains = [](const auto& entry) {
    return entry.second.trainer && !entry.second.exited;
  };
  if (std::ranges::none_of(processes_[lost], trains)) return;
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    if (host == lost || hosts_[host].attempt != hosts_[lost].attempt) continue;
    for (const auto& entry : processes_[host]) {
      if (!trains(entry) || random_.chance(50) || !scenario_.spec.end_with.empty()) continue;
      const char* words = random_.chance(50) ? kPeerError : kOwnError;
      later(random_.up_to(100ms), host, entry.first,
            [=, this, id = entry.first](Process&) { exit(host, id, {1}, words); });
    }
  }
}

/// On one host, the peer may close its own end before the watcher has seen the hang-up.
void Kernel::close_connection(int host, ProcessId id, int peer_host, ProcessId peer) {
  const ConnectionLedger::SocketId own = 2ULL * (id + peer);
  const ConnectionLedger::Ends ends{cat(address_of(host), ":", own),
                                    cat(address_of(peer_host), ":", own + 1)};
  connections_[host].add(own, id, ends, false, {});
  connections_[peer_host].add(own + 1, peer, {ends.second, ends.first}, false, {});
  closed_first_.insert(ends);
  just_closed_.push_back({own});
  if (peer_host == host && random_.chance(50)) return just_closed_.push_back({own + 1});
  connections_[peer_host].note(now_, {{own + 1, now_}}, {});
}

/// The other trainers go first, and hang up on the culprit.
void Kernel::begin_silent_cascade(int culprit_host, ProcessId culprit) {
  const bool by_message = scenario_.cascade == Scenario::Cascade::kMessage;
  const std::string traceback = "Traceback (most recent call last):\n  File \"a.py\"\n";
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    for (auto& [id, process] : processes_[host]) {
      process.doomed = true;
      if (!process.trainer || (id == culprit && !by_message)) continue;
      const char* echo = by_message ? "RuntimeError: the engine has stopped\n"
                                    : "RuntimeError: Timed out waiting 9ms for recv operation\n";
      process.output = traceback + (id == culprit ? kOwnError : echo);
      const Duration clean_up = id == culprit ? 200ms + random_.up_to(2s) : random_.up_to(100ms);
      later(clean_up, host, id,
            [=, this, id = id](Process& self) { exit(host, id, {1}, std::string(self.output)); });
      stage_.deliver(host, event::Printed{id});
      if (id == culprit || !scenario_.kernel_tells) continue;
      close_connection(host, id, culprit_host, culprit);
      connections_[host].note(now_, {}, std::exchange(just_closed_, {}));
    }
  }
}

/// The culprit closes its sockets and cleans up, while some of its peers die at once.
void Kernel::begin_cascade(int culprit_host, ProcessId culprit) {
  if (scenario_.cascade != Scenario::Cascade::kHangUp)
    return begin_silent_cascade(culprit_host, culprit);
  for (int host = 0; host < std::ssize(hosts_); ++host) {
    for (auto& [id, process] : processes_[host]) {
      const bool is_culprit = host == culprit_host && id == culprit;
      process.doomed = true;
      if (scenario_.kernel_tells && !is_culprit) close_connection(culprit_host, culprit, host, id);
      if (!is_culprit && random_.chance(40)) continue;
      // Where the kernel tells, words may mislead.
      const char* words = is_culprit != scenario_.kernel_tells ? kOwnError : kPeerError;
      later(random_.up_to(is_culprit ? 2s : 100ms), host, id,
            [=, this, id = id](Process&) { exit(host, id, {1}, words); });
    }
  }
  connections_[culprit_host].note(now_, {}, std::exchange(just_closed_, {}));
}

void Kernel::exit(int host, ProcessId id, ExitStatus status, const std::string& output) {
  if (!processes_[host].contains(id)) return;
  const Process process = processes_[host].at(id);
  if (process.exited) return;
  processes_[host].at(id).exited = true;
  referee_.exited(host, id, status);
  if (!process.group_remains || !process.signalled)
    expect_departure(host, id, process.restart_count);
  if (!process.group_remains) {
    processes_[host].erase(id);
    referee_.gone(host, id);
  }
  stage_.deliver(host, event::Exited{id,
                                     status,
                                     {output},
                                     process.group_remains,
                                     process.group_remains && scenario_.story == Story::kChaos});
}

Answer Kernel::act(int host, const action::Signal& request) {
  const ProcessId id = request.process;
  referee_.signalled(host, request);
  const auto found = processes_[host].find(id);
  if (found == processes_[host].end() || (request.signal != SIGTERM && request.signal != SIGKILL))
    return {};
  found->second.signalled = true;
  const bool kill = request.signal == SIGKILL;
  if (!kill && found->second.stubborn) return {};
  ExitStatus status{.signal = request.signal};
  const bool may_fail_to_save =
      found->second.trainer && scenario_.spec.end_with.empty() &&
      (scenario_.story < Story::kChaos || scenario_.story == Story::kResize);
  // A handler may turn the signal into any status.
  if (!kill && random_.chance(30)) status = {may_fail_to_save ? 1 : 0};
  later(random_.up_to(kill ? 5ms : 300ms), host, id, [=, this](Process& self) {
    if (!self.exited) {
      self.group_remains = self.group_remains && !kill;
      const bool helpers_remain = self.group_remains;
      exit(host, id, status);
      if (helpers_remain) stage_.deliver(host, event::MainEnded{id});
      return;
    }
    processes_[host].erase(id);
    referee_.gone(host, id);
    stage_.deliver(host, event::GroupEnded{id});
  });
  return {};
}

Answer Kernel::act(int host, const action::Inspect& request) {
  event::Inspected seen;
  for (const ProcessId id : request.processes) {
    seen.observations.push_back({id, processes_[host].at(id).frozen ? "T" : "S", "futex"});
  }
  stage_.at(now_ + random_.up_to(200ms), host, [=, this, id = hosts_[host].id] {
    if (hosts_[host].id == id) stage_.deliver(host, seen);
  });
  return {};
}

}  // namespace psrun::sim
