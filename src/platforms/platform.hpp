#pragma once

#include <functional>
#include <map>
#include <optional>

#include "orchestrator/outcome.hpp"
#include "planner/flag.hpp"

namespace psrun {

/// What a platform may look at.
struct PlatformQuery {
  const Environment& environment;
  Settings flags;      ///< From the command line and the job file.
  Strings flag_words;  ///< psrun's own part of the command line, as typed.
  Strings program;     ///< PROGRAM and its arguments, as typed. May be empty.
  int cpus = 1;
  int gpus = 0;
  std::function<void(const std::string&)> warn = [](auto&) {};
};

/// What a platform adds to the user's command.
struct Platform {
  std::string name;             ///< Empty: no platform.
  FlagValues defaults;          ///< Below the user's flags and job file.
  FlagValues overrides;         ///< Above them.
  std::string override_origin;  ///< What errors put before an override's name.

  std::optional<Strings> program;  ///< Replaces PROGRAM and its arguments.
  Strings fallback_program;        ///< For roles that neither PROGRAM nor the job file gives one.
  Strings extra_arguments;         ///< Appended to every role's command.
  std::string working_dir;         ///< Entered before anything else. Empty: psrun stays.
  bool run_bit_optional = false;   ///< A script that is not executable runs all the same.

  /// A Python program runs under `-m` and this, where its Python has that module.
  std::string python_runner;

  /// Names that --server_nodes and --worker_nodes accept, each for a set of hosts.
  std::map<std::string, Strings> groups;

  /// Numeric addresses of host names that need no look-up.
  std::map<std::string, std::string> addresses;

  std::optional<Duration> grace_after_request;  ///< Unless --grace is given.
  bool plain_console = false;                   ///< No colour and no live line, even on a terminal.
  bool stop_with_parent = false;  ///< What started psrun passes no signal on, but may die.
  bool fresh_homes = false;       ///< Each node's home folder is its own, and goes with it.

  std::optional<Strings> gpus;  ///< Pretended ones, in place of the machine's.
  std::string log_links;        ///< A second log folder, of links, for psctl to find the job by.

  bool programs_must_match = false;  ///< A host whose script or interpreter differs is refused.
  Strings compared_files;            ///< They are compared between hosts, as scripts are.

  /// The remedy for a leader that finds its control port in use.
  std::string on_taken_port = "if two nodes claim rank 0, correct one, or else move --control_port";

  /// Runs once servers and trainers are placed, before the framework adds its own roles.
  std::function<void(const Settings&, const Machine&, JobSpec&)> adjust = [](auto&, auto&, auto&) {
  };

  /// Last look at the finished spec. Throws a usage error to refuse the job.
  std::function<void(const JobSpec&)> check;

  /// For roles, unless they inherit them. Asked once the plan is known.
  std::function<Environment(const Plan&, int rank, const Machine&)> variables =
      [](const Plan&, int, const Machine&) { return Environment(); };

  /// What a role that has just failed here left behind in its own words. It travels as Cause::note.
  std::function<std::string()> failure_note = [] { return ""; };

  /// Called with the plain failure block; also after an error before the start.
  std::function<void(const Cause&, const std::string& report)> on_failure;  ///< May be null.
};

/// The one that --platform names or, by default, the one that is found. Throws a usage error.
Platform detect_platform(const PlatformQuery& query);

/// The flags that only platforms read.
std::vector<Flag> platform_flags();

/// One of several psruns that this one starts and whose consoles it merges.
struct FanoutNode {
  std::string name;
  Strings command;        ///< Run as it is, without a shell.
  Environment variables;  ///< Added to psrun's own.

  /// Puts into words why it ended with no report, given its status and the end of its stderr.
  std::function<std::string(const ExitStatus&, const std::string& errors)> explain;

  /// Set for a command that logs in somewhere, and then prints kLoginMark. Says whether its stderr
  /// is that of a login which a busy server has dropped.
  std::function<bool(std::string_view errors)> dropped;
};

constexpr std::string_view kLoginMark = "psrun has logged in";

/// Every version takes this flag, so that nodes of different versions get far enough to say so.
constexpr const char* kFanoutNodeFlag = "fleet_node";

/// --nnodes MIN:MAX.
struct NodeRange {
  int least = 0;
  int most = 0;
};

struct Fanout;

/// A platform takes its hosts away, and then starts the job again on others.
struct Interruption {
  std::function<bool()> due;       ///< Asked many times a second. Empty: there is no interruption.
  Duration notice{};               ///< From SIGTERM to SIGKILL.
  std::function<Fanout()> resume;  ///< Throws Error.
};

/// Each node must be a psrun with that flag. It then reads the secret and signals from
/// stdin, and stops the job when stdin closes.
struct Fanout {
  std::vector<FanoutNode> nodes;  ///< In rank order.

  /// Text to print after the job's own report, given its exit status.
  std::function<std::string(int status)> epilogue;

  std::string prologue;  ///< One line to print first, if not empty.
  Interruption interruption;

  std::optional<NodeRange> range;  ///< Nodes may then be lost, and those beyond it are spares.
  std::function<Fanout()> without_first;  ///< In an elastic job. Throws Error.
};

/// One row of the table of platforms.
struct PlatformKind {
  std::string name;
  std::vector<Flag> flags;
  bool (*present)(const PlatformQuery&);
  Platform (*describe)(const PlatformQuery&);

  /// Where psrun must start its nodes through the platform, this does so and never returns.
  void (*relaunch)(const PlatformQuery&) = nullptr;

  /// Plays the platform's part under --local_nodes.
  Fanout (*rehearse)(const PlatformQuery&, const std::function<int()>&) = nullptr;
};

/// The fan-out that the flags ask for, if any. `free_port` claims a control port on this machine.
/// A platform may instead replace this process with its own launcher. Throws Error.
std::optional<Fanout> plan_fanout(const PlatformQuery& query,
                                  const std::function<int()>& free_port);

}  // namespace psrun
