#pragma once

#include <memory>
#include <set>
#include <string>

#include "base/files.hpp"

namespace psrun {

constexpr const char* kResultFile = "result.json";
constexpr const char* kEventsFile = "events.jsonl";

/// The log folder of one run, which the nodes of that run may share.
///
/// A ledger, `.psrun`, lists the files that psrun wrote, so that it never moves or deletes another.
/// A lock on the ledger, which dies with the job, says that the folder is in use.
class LogFolder {
 public:
  /// Fails early, and changes nothing but to create the folder. Throws Error.
  static void check_writable(const std::string& path);

  /// Moves the last run's files to `history/`. If a live job has the folder, takes a subfolder.
  /// `health_address` is noted for psctl. Throws Error.
  LogFolder(const std::string& path, const std::string& run, const std::string& job_id,
            const std::string& health_address);

  /// The folder, at or below `path`, that the node with this address took for the latest run.
  static std::optional<LogFolder> left_by(const std::string& path,
                                          const std::string& health_address);

  std::string job_id() const;

  /// Whether this run has written its result.
  bool has_result() const;

  /// Absolute.
  const std::string& path() const { return path_; }

  /// Makes the folder again, if it was deleted.
  void restore();

  /// Call before writing files. Someone else's file under one of the names is renamed, not lost.
  void claim(const Strings& names);

  /// For a file that is added once the run has ended, so that it follows the run into `history/`.
  static void claim_afterwards(const std::string& path, const std::string& name);

  /// So that followers which share the folder know that they do.
  void mark_as_leaders();
  /// Whether the latest to mark it was another node.
  bool is_leaders() const;

  /// For a node that leaves a job which may go on. True, and then it keeps the folder, if no other
  /// node has it and none has left a result there.
  bool is_last_out();

  /// From now on, `links` gets a link to each claimed file. Where nodes have files of one name,
  /// the link is to the leader's.
  void link_from(LogFolder links, bool leads);

  /// Where the nodes of the folder's running job can be reached, the likeliest to answer last.
  /// Empty if no job is running.
  static Strings live_addresses(const std::string& path);

 private:
  bool enter(const std::string& run, const std::string& job_id, const std::string& health_address);

  std::string path_;
  std::string heading_;  ///< This run's lines of the ledger.
  std::string health_address_;
  Fd ledger_;
  std::set<std::string> claimed_;  ///< A full disk may have kept them out of the ledger.
  std::unique_ptr<LogFolder> links_;
  bool leads_ = false;
};

}  // namespace psrun
