#pragma once

#include "logging/event_log.hpp"
#include "orchestrator/events.hpp"
#include "report/report.hpp"
#include "runtime/launch_config.hpp"

namespace psrun {

/// A node's log folder, from its opening to result.json. The writer's thread does all the work
/// there, so that a dead disk holds up nothing else.
class Recorder {
 public:
  Recorder(const LaunchConfig& launch, std::string health_address)
      : launch_(launch), health_address_(std::move(health_address)) {}

  // These two throw Error, also if the folder does not answer.
  void check_folder();
  void open(const action::OpenLogs& request, bool leads);

  LogWriter& writer() { return writer_; }

  /// Empty until it is open.
  std::string path() const { return folder_ ? folder_->path() : ""; }

  /// Call before the node's processes start.
  void claim_logs(const Plan& plan, int rank);

  // See EventLog.
  void add(const Milestone& milestone);
  void lead(const std::vector<Milestone>& unheard);
  void follow() {
    if (events_) events_->follow();
  }
  void flush() {
    if (events_) events_->flush();
  }

  /// Lets go of the folder too, so that the next job does not have to wait for a slow console.
  /// Gives its path if the result went there.
  std::string close(const Ending& ending, ResultDuty duty);

 private:
  void await(std::function<void()> work);
  /// On the writer's thread. False if the folder does not answer.
  bool ask(const std::function<bool()>& question);

  const LaunchConfig& launch_;
  const std::string health_address_;
  LogWriter writer_;
  std::shared_ptr<LogFolder> folder_;  ///< Only the writer's thread may call more than path().
  std::optional<EventLog> events_;
  std::string early_events_;
};

}  // namespace psrun
