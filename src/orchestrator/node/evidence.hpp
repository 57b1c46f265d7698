#pragma once

#include "orchestrator/node/local_process.hpp"

namespace psrun {

/// A node's failures in one attempt, and the signs of who failed first: last words, and the order
/// in which connections closed. The leader's FailureJudge weighs them.
class Evidence {
 public:
  Evidence(const JobSpec& spec, LocalProcesses& processes, Actions& out)
      : spec_(spec), processes_(processes), out_(out) {}

  void blame(LocalProcess& process, Cause cause);
  void add_hang(Cause hang);

  /// Takes back a failure that ends nothing after all. Nothing if it is not of that life.
  std::optional<Cause> withdraw(ProcessId process, int life);
  /// Examinations end once no failure is left.
  void stand_down();

  /// Something has failed: from now on, the evidence on every process is kept up to date.
  void examine();
  /// The node's state is not worth reporting until what was asked for has come.
  bool awaits_answer() const { return freshness_ == Freshness::kAsked; }

  /// The process has said `fail`, and gets a moment to exit with a status of its own.
  void complained(Time now, LocalProcess& process, const std::string& reason);
  /// With `more_output`, a filter such as `tee` may still have its last words.
  void exited(Time now, LocalProcess& process, bool more_output);
  void printed(Time now, LocalProcess& process) const;
  /// Whether output can change the evidence now.
  bool is_wanted() const { return freshness_ != Freshness::kUnwanted; }
  void output_read(LocalProcess& process, const Bursts& output);
  void examined(Time now, const event::Examined& event);

  void advance(Time now, LocalProcess& process);
  void refresh(Time now);

  /// Whether the attempt cannot go on, so that nothing more should start.
  bool ends_attempt() const { return ends_attempt_; }

  void describe(NodeState& state) const;
  void describe(Report& report) const;

 private:
  enum class Freshness : std::uint8_t { kUnwanted, kStale, kAsked, kFresh };

  void reread(LocalProcess& process);
  void reassess(LocalProcess& process);
  bool left_early(const LocalProcess& process) const;

  const JobSpec& spec_;
  LocalProcesses& processes_;
  Actions& out_;
  std::vector<Cause> failures_;
  int changes_ = 0;  ///< To the failures. Each is reported at once.
  Freshness freshness_ = Freshness::kUnwanted;
  Time since_{};  ///< Connections that closed before this explain nothing.
  bool has_read_all_ = false;
  bool ends_attempt_ = false;
};

}  // namespace psrun
