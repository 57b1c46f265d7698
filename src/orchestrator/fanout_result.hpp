#pragma once

#include <optional>

#include "base/exit_status.hpp"
#include "base/time.hpp"

namespace psrun {

/// Nodes that have joined end by themselves well within this. Those that have not are stopped.
constexpr Duration kStragglerWait = 3s;

/// What a fan-out makes of its nodes' ends. The first bad one speaks for the job, or else the first
/// node's. In an elastic job, only a node that was told the job's outcome speaks, and the others
/// may go.
class FanoutResult {
 public:
  /// How far a node has come, by its own word.
  enum class Stage : std::uint8_t { kStarted, kJoined, kToldOutcome };

  struct End {
    ExitStatus exit;
    std::optional<std::string> report;  ///< Its last words, if it got so far.
    bool console_stuck = false;
    bool first = false;  ///< It leads at the start.
    Stage stage = Stage::kStarted;
    std::string name;
    std::string explanation;  ///< Of an end without last words, if its platform has one.

    bool before_any_leader() const { return first && stage == Stage::kStarted; }
  };

  /// `min_nodes` is 0 unless the job is elastic.
  explicit FanoutResult(int nodes = 0, int min_nodes = 0)
      : min_nodes_(min_nodes), nodes_left_(nodes) {}

  void stop_requested() { stop_requested_ = true; }

  /// Returns a warning if the job does without that node, and no other node can tell why.
  std::string node_ended(Time now, const End& end);
  /// The fan-out itself cannot go on.
  void give_up(int status, const std::string& why);

  std::optional<int> status() const { return status_; }
  const std::string& report() const { return report_; }
  /// The nodes may have other log folders, may never have started, or may know only that they were
  /// stopped. So the result.json in the fan-out's own folder may need mending.
  enum class Mending : std::uint8_t { kNone, kReplace, kOverrule };
  Mending mending(bool has_result, bool is_from_earlier_run) const;

  /// When the nodes that are left must be told to stop.
  Time stop_at() const { return stop_at_; }

  /// In an elastic job: the job has ended, so a node that has no outcome yet will never get one.
  bool job_is_gone() const { return job_is_gone_; }
  /// The first node was lost before it led, and the others are enough to begin again.
  bool needs_other_leader() const { return needs_other_leader_; }

 private:
  void speak_for_job(Time now, const End& end);
  std::string do_without(const End& end);
  void conclude(Time now, int status, const std::string& report);

  int min_nodes_;
  int nodes_left_;
  bool stop_requested_ = false;
  bool job_is_gone_ = false;
  bool needs_other_leader_ = false;
  std::optional<int> status_;
  std::string report_;
  Time stop_at_ = kNever;
};

}  // namespace psrun
