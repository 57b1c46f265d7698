#pragma once

#include "base/text.hpp"
#include "base/time.hpp"

namespace psrun {

/// The end of a process's output, cut where it paused. Of a very long line it keeps only the start
/// and the end, so that such a line does not push out the error that it belongs to.
class OutputTail {
 public:
  void add(Time now, std::string_view bytes);

  /// The newest piece comes last.
  Strings bursts() const;
  Time added_at() const { return added_at_; }

 private:
  Strings bursts_;
  std::size_t size_ = 0;
  Time added_at_{};
};

}  // namespace psrun
