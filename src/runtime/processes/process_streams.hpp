#pragma once

#include "logging/capture.hpp"
#include "runtime/fanout/input_relay.hpp"
#include "runtime/launch_config.hpp"
#include "runtime/poller.hpp"
#include "runtime/processes/debug_terminal.hpp"

namespace psrun {

using Deliver = std::function<void(Event)>;

/// What flows between psrun and its processes: output, input, terminals and bootstrap requests.
class ProcessStreams {
 public:
  /// A new process's own ends. They are closed here once it has started.
  struct Ends {
    int input = -1;
    Fd output;
    Fd errors;  ///< Only under --split_stderr.
    Fd bootstrap;
  };

  /// `on_output` is called whenever any process has printed.
  ProcessStreams(const LaunchConfig& launch, Poller& poller, LogWriter& writer, Console& console,
                 Deliver deliver, std::function<void()> on_output);

  Ends open(const AttemptContext& context, const PlannedProcess& process);
  void close(ProcessId process);
  void close_all();

  /// The end of its output, up to this moment.
  Bursts output_of(ProcessId process);
  Time printed_at(ProcessId process) const;

  /// Delivers the requests that are waiting.
  void read_bootstrap(ProcessId process);
  void reply(ProcessId process, const std::string& line);

  void take_input(std::string_view coded) {
    if (input_) input_->take(coded);
  }

  /// Serves `psctl attach`. `signal` is for what the user's keys or window call for.
  json::Value attach(ProcessId process, const Question& question, bool from_afar,
                     const std::function<void(const action::Signal&)>& signal);

  /// Says when to call it again.
  Time attend();
  /// Output is not read, because the log writer has fallen behind.
  bool paused() const { return paused_; }

 private:
  struct Child {
    Fd output;
    Fd errors;
    std::optional<DebugTerminal> terminal;
    Fd bootstrap;
    std::string bootstrap_input;
    std::optional<Capture> capture;
  };

  Console::Source console_source(const PlannedProcess& process, const RoleSpec& role,
                                 ConsoleSource::Stream stream) const;
  int input_of(const PlannedProcess& process);
  void watch_output(ProcessId process, Fd& stream);
  std::size_t read_output(Child& child, Fd& stream);
  void tell_of_terminal(ProcessId process);
  void drain(Child& child);

  const LaunchConfig& launch_;
  Poller& poller_;
  Poller outputs_;
  bool paused_ = false;
  LogWriter& writer_;
  Console& console_;
  const Deliver deliver_;
  const std::function<void()> on_output_;
  Fd no_input_;
  std::optional<InputReceiver> input_;
  std::map<ProcessId, Child> children_;
};

}  // namespace psrun
