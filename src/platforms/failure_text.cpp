#include "platforms/failure_text.hpp"

#include "orchestrator/blame.hpp"

namespace psrun {

std::string cause_in_one_line(const Cause& cause) {
  if (cause.name.empty()) return printable(cause.reason, 900);
  const std::string error = printable(error_line(cause.tail), 500);
  return cat(printable(cause.name, 60), " on ", printable(cause.host, 120), " ",
             printable(cause.reason, 200), error.empty() ? "" : ": ", error);
}

std::string printable_lines(std::string_view text, std::size_t max_bytes) {
  std::string result;
  if (trim(text).empty()) return result;
  for (const std::string& line : split(trim(text), '\n')) {
    if (result.size() >= max_bytes) break;
    result += printable(line, max_bytes - result.size() - 1) + "\n";
  }
  return result;
}

std::string with_last_line(const std::string& text, std::string_view output) {
  const Strings lines = split_list(output, '\n');
  return lines.empty() ? text : cat(text, ": ", printable(lines.back(), 400));
}

}  // namespace psrun
