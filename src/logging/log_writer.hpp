#pragma once

#include <functional>
#include <memory>

#include "base/time.hpp"

namespace psrun {

/// One thread does all the work in the log folder, in order, so that the job never waits for a
/// disk.
///
/// While the disk is only slow, the caller holds output back. Once it is stuck, output goes to the
/// console at once and waits for the disk in memory, up to a limit.
class LogWriter {
 public:
  struct Task {
    std::function<void()> write = [] {};
    /// Called once, after `write` unless the disk is stuck. It must not block.
    std::function<void(bool written)> show = [](bool) {};
    std::size_t bytes = 0;
  };

  LogWriter();
  ~LogWriter();

  void post(Task task);
  /// For work that can wait until the next task is posted, which spares the thread a wake-up.
  void post_for_later(Task task);
  bool congested() const;
  bool stuck() const;

  /// Waits for `work` and all before it, and passes its exception on. False if the disk has taken
  /// nothing for 5 s. The work may then still run later, so it must own what it uses.
  bool run(std::function<void()> work);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace psrun
