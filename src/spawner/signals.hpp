#pragma once

#include <vector>

#include "base/files.hpp"
#include "base/time.hpp"

namespace psrun {

/// Blocks the signals that psrun reads from a descriptor, and ignores those that would only get in
/// its way. A SIGHUP that is ignored already, as under nohup, stays so.
void block_signals();

Fd open_signal_fd();

/// The next pending signal, or 0.
int read_signal(int signal_fd);

/// A fan-out sends this among the signals, while its own console is slow but moving.
constexpr int kReaderIsAlive = 100;

/// A fan-out sends this before a stop request, which could otherwise be a notice to one node.
constexpr int kStopIsForJob = 101;

/// The supervisor's signals: its own, and those that the guardian passes on.
class SignalInbox {
 public:
  struct News {
    bool child_changed = false;
    bool guardian_died = false;  ///< Told once.
    bool reader_is_alive = false;
    std::vector<int> signals;  ///< In order.
    std::string input;         ///< The bytes from 128 up, which are no signals.
  };

  explicit SignalInbox(Fd lifeline);

  /// Readable when there is news.
  int fd() const { return both_.get(); }
  News read();
  bool stop_is_for_job() const { return stop_is_for_job_; }

 private:
  void count(int number, int& from_this_source, News& news);

  Fd own_;
  Fd lifeline_;
  Fd both_;
  int direct_requests_ = 0;
  int forwarded_requests_ = 0;
  int requests_ = 0;
  Time last_request_at_{};
  bool stop_is_for_job_ = false;
};

bool is_stop_request(int signal);

}  // namespace psrun
