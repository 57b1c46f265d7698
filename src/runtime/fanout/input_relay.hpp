#pragma once

// --stdin through a fan-out. A node's own stdin carries its signals, which must never queue behind
// input. So the node asks for one piece at a time, and gets it in bytes that no signal has.

#include "logging/console.hpp"
#include "runtime/poller.hpp"

namespace psrun {

/// A line on the node's stderr.
constexpr std::string_view kInputWantedMark = "\x1epsrun-input\n";

/// The fan-out's side.
class InputSender {
 public:
  explicit InputSender(Poller& poller) : poller_(poller) {}

  /// Sends the next piece once there is one. Throws Error.
  void send_to(const Fd& node);

 private:
  Poller& poller_;
  Fd input_;
};

/// The node's side. Input that one attempt has not read is left for the next.
class InputReceiver {
 public:
  InputReceiver(Poller& poller, Console& console);

  int fd() const { return pipe_.read.get(); }
  void take(std::string_view coded);

 private:
  void pass_on();

  Poller& poller_;
  Console& console_;
  Pipe pipe_ = Pipe::open();
  std::string digits_;
  std::string piece_;
};

}  // namespace psrun
