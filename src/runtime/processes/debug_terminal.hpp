#pragma once

#include "base/files.hpp"
#include "orchestrator/events.hpp"
#include "report/json.hpp"

namespace psrun {

/// One process's terminal under --debug, and the session of the psctl that is attached to it.
///
/// It is no controlling terminal, so that a wrapper's exit hangs up on nobody. The signals that the
/// kernel would send for Ctrl-C and a new size are therefore the caller's to send.
class DebugTerminal {
 public:
  /// `read` is psrun's end. Throws Error.
  static Pipe open();

  void printed(std::string_view bytes);

  struct Served {
    json::Value answer;
    bool interrupt = false;
    bool resized = false;
  };
  /// Questions may be lost or repeated, so both directions go by offsets.
  Served serve(const Question& question, int own_end);

  /// If it is not what it last was.
  std::optional<event::Debugged> news(ProcessId process);
  Time session_ends_at() const { return session_ == 0 ? kNever : session_ends_at_; }

 private:
  std::string recent_;
  std::int64_t printed_ = 0;
  std::int64_t session_ = 0;
  Time session_ends_at_{};
  std::int64_t keys_taken_ = 0;
  std::pair<bool, bool> told_;
};

}  // namespace psrun
