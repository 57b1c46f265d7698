#include "base/time.hpp"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <ctime>
#include <utility>

#include "base/text.hpp"

namespace psrun {

Time monotonic_now() {
  return std::chrono::duration_cast<Time>(std::chrono::steady_clock::now().time_since_epoch());
}

std::string timestamp(Duration ago) {
  const auto since =
      std::chrono::system_clock::now().time_since_epoch() - std::min<Duration>(ago, 8760h);
  const std::time_t seconds = since / 1s;
  std::tm parts{};
  std::string text(24, '\0');
  text.resize(std::strftime(text.data(), text.size(), "%FT%T.", ::gmtime_r(&seconds, &parts)));
  return cat(text, cat(1000 + since / 1ms % 1000).substr(1), "Z");
}

int poll_timeout(Time deadline) {
  if (deadline == kNever) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - monotonic_now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT_MAX));
}

std::optional<Duration> parse_duration(std::string_view text) {
  constexpr double kCenturySeconds = 100 * 365 * 86400.0;
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"", 1}, {"s", 1}, {"ms", 1e-3}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}};
  text = trim(text);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || std::isnan(number) || number < 0) return std::nullopt;
  for (const auto& [unit, seconds] : kUnits) {
    if (unit != trim(text.substr(end - text.data()))) continue;
    if (number * seconds > kCenturySeconds) return kNever;
    return Duration(std::llround(number * seconds * 1e6));
  }
  return std::nullopt;
}

std::string format_duration(Duration duration) {
  if (duration == kNever) return "inf";
  const auto tenths = (duration + 50ms) / 100ms;
  const auto seconds = tenths / 10;
  if (duration < 1s) return cat(duration / 1ms, " ms");
  if (seconds < 60) return cat(seconds, tenths % 10 == 0 ? "" : cat(".", tenths % 10), " s");
  const auto two_units = [](auto large, const char* name, auto small, const char* small_name) {
    return cat(large, name, small == 0 ? "" : cat(" ", small, small_name));
  };
  if (seconds < 3600) return two_units(seconds / 60, " min", seconds % 60, " s");
  return two_units(seconds / 3600, " h", seconds / 60 % 60, " min");
}

}  // namespace psrun
