#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace psrun {

using namespace std::chrono_literals;

using Duration = std::chrono::microseconds;

/// Time since an arbitrary start. Times of different hosts are never compared.
using Time = Duration;

/// `inf` as a duration, and "no deadline" as a time.
constexpr Duration kNever = Duration::max();

/// `start + wait`, where anything after never is never.
constexpr Time after(Time start, Duration wait) {
  return start == kNever || wait == kNever ? kNever : start + wait;
}

constexpr double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

Time monotonic_now();

/// By the wall clock, in UTC: "2026-01-31T09:30:00.123Z".
std::string timestamp(Duration ago = {});

/// Milliseconds for poll(2), rounded up so that the deadline has passed on waking.
int poll_timeout(Time deadline);

/// Reads `30`, `0.5`, `500ms`, `5m`, `2h`, `1d` or `inf`.
std::optional<Duration> parse_duration(std::string_view text);

/// "12 ms", "1.5 s", "3 min 20 s".
std::string format_duration(Duration duration);

}  // namespace psrun
