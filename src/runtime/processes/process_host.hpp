#pragma once

#include <map>
#include <set>

#include "logging/capture.hpp"
#include "orchestrator/events.hpp"
#include "runtime/fanout/input_relay.hpp"
#include "runtime/launch_config.hpp"
#include "runtime/processes/connection_watch.hpp"
#include "runtime/processes/debug_terminal.hpp"
#include "runtime/processes/environment_block.hpp"
#include "runtime/processes/sidecar.hpp"

namespace psrun {

using Deliver = std::function<void(Event)>;

/// The real processes behind a ProcessSet: their pids, pipes and logs.
class ProcessHost {
 public:
  ProcessHost(const LaunchConfig& launch, Poller& poller, LogWriter& writer, Console& console,
              Deliver deliver);

  /// Begins an attempt. The context's plan must outlive it.
  void prepare(AttemptContext context, const std::string& server_key);

  void spawn(const action::Spawn& request);
  void signal(const action::Signal& request);
  void reply(const action::BootstrapReply& reply);
  void probe(const action::ProbeListeners& request);
  void reap();
  event::Swept sweep();
  event::Measured measure(const action::Measure& request);
  event::Examined examine() { return connections_.examine(); }
  json::Value attach(ProcessId process, const Question& question, bool from_afar);
  void take_input(std::string_view coded) {
    if (input_) input_->take(coded);
  }

  /// Does what is due of its own housekeeping, and says when to call it again.
  Time attend();

  /// 0 once it has been reaped.
  pid_t pid_of(ProcessId process) const;

  /// The end of its output, up to this moment.
  Bursts output_of(ProcessId process);

 private:
  struct Child {
    pid_t pid = 0;
    bool reaped = false;
    bool told_to_end = false;
    std::set<pid_t> terminated;
    std::set<pid_t> wrappers;
    std::vector<pid_t> main;  ///< Of those, until they have ended.
    Fd output;
    Fd errors;  ///< Only under --split_stderr.
    std::optional<DebugTerminal> terminal;
    Fd bootstrap;
    std::string bootstrap_input;
    std::optional<Capture> capture;
  };

  pid_t start(const PlannedProcess& process, int restart_count, Child& child);
  Time watch_ending_groups();
  bool killed_for_memory(const ExitStatus& exit);

  // In process_host_streams.cpp.
  Console::Source console_source(const PlannedProcess& process, ConsoleSource::Stream stream) const;
  int input_of(const PlannedProcess& process);
  void watch_output(ProcessId process, Fd& stream);
  std::size_t read_output(Child& child, Fd& stream);
  void tell_of_terminal(ProcessId process);
  void drain(Child& child);
  void read_bootstrap(ProcessId process);
  void release(Child& child);

  const LaunchConfig& launch_;
  Poller& poller_;
  Poller outputs_;
  bool outputs_paused_ = false;
  ConnectionWatch connections_;
  LogWriter& writer_;
  Console& console_;
  Deliver deliver_;
  Fd no_input_;
  std::optional<InputReceiver> input_;
  std::optional<AttemptContext> context_;
  EnvironmentBlock environment_;
  std::optional<Sidecar> sidecar_;
  std::map<ProcessId, Child> children_;
  std::unordered_map<pid_t, ProcessId> running_;
  std::set<ProcessId> lingering_;
  Time group_check_at_ = kNever;
  std::int64_t memory_kills_seen_ = 0;
};

}  // namespace psrun
