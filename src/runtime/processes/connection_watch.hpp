#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "base/files.hpp"
#include "orchestrator/blame/connection_ledger.hpp"
#include "runtime/processes/close_log.hpp"

namespace psrun {

/// Shows a ConnectionLedger how this node's processes close their connections within the job.
///
/// A closed socket has no owner any more, so sockets are listed beforehand: at the start, and then
/// ever more seldom while the job prints or computes. Where the kernel lends psrun a copy of one,
/// that goes into an epoll set and is closed again. The entry lives on without holding the socket
/// open, and wakes a thread when the peer hangs up. That thread races with the process, whose own
/// close removes the entry, so it has nothing else to do.
class ConnectionWatch {
 public:
  ConnectionWatch();
  ~ConnectionWatch() { stop(); }

  /// Begins an attempt.
  void reset(const Roster& roster);
  void set_nodes(const Roster& roster);
  /// The verdict has fallen. Its thread then closes the CloseLog, which takes some milliseconds.
  void stop() { stop_.write = {}; }

  void add(ProcessId process, pid_t pid);
  void remove(ProcessId process) { pids_.erase(process); }
  void ignore_port(int port) { ignored_port_ = cat(":", port); }

  void note_activity();
  Time next_listing() const { return list_at_; }
  void list_sockets();

  event::Examined examine();

 private:
  struct Socket {
    ProcessId process;
    pid_t pid;
    std::string descriptor;
    Time known_since;
    Time classify_at;  ///< At the latest. kNever once that is done.
  };
  using Hangups = std::vector<ConnectionLedger::Hangup>;

  void await_hangups();
  bool classify_new_sockets();
  bool is_within_job(const Socket& socket, const std::string& remote) const;

  /// Needs the mutex.
  void note_closures(const Hangups& hangups = {});

  Fd hangups_;
  Pipe stop_;
  Strings addresses_;
  std::string ignored_port_ = ":0";
  std::map<ProcessId, pid_t> pids_;
  std::mutex mutex_;                       ///< For the sockets and the ledger.
  std::map<std::string, Socket> sockets_;  ///< The open ones, by what open_file() calls them.
  ConnectionLedger ledger_;
  CloseLog closes_;
  bool all_in_epoll_ = true;
  Time changed_at_{};
  Time listed_at_{};
  Time list_at_ = kNever;
  Duration listing_cost_{};
  std::int64_t cpu_nanoseconds_ = 0;
  std::jthread watcher_;
};

}  // namespace psrun
