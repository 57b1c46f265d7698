#include "orchestrator/blame.hpp"

#include <algorithm>
#include <cctype>
#include <csignal>
#include <map>

namespace psrun {
namespace {

constexpr std::size_t kPlainTailLines = 10;
constexpr std::size_t kMaxTailLines = 50;
constexpr std::size_t kMaxLineBytes = 500;
constexpr std::size_t kErrorLines = 3;
constexpr std::size_t kMaxStackLines = 12;

constexpr std::string_view kLostPeerSigns[] = {
    "connection closed",     "connection reset",
    "connection refused",    "connection aborted",
    "broken pipe",           "unavailableerror",
    "socket closed",         "ncclremoteerror",
    "remote process exited", "connection was likely closed",
    "lost connection",       "connection lost",
};

struct Advice {
  std::string_view sign;
  std::string_view remedy;
};

constexpr Advice kAdvice[] = {
    {"address already in use",
     "another program holds that port: bind the one in PSRUN_ENDPOINT, or move --start_port"},
    {"no module named",
     "install the module for this interpreter, or choose another interpreter with --python"},
    {"no space left on device", "the disk is full: free some space, or write somewhere else"},
    {"disk quota exceeded", "the disk quota is used up: free some space, or write somewhere else"},
    {"error while loading shared libraries", "install that library, or set LD_LIBRARY_PATH"},
    {"cuda out of memory", "use a smaller batch, or fewer processes on each GPU"},
    {"ompi_mpi_init",
     "this program uses Open MPI, which speaks PMIx; psrun speaks PMI-1, so build it with MPICH"},
};

/// PyTorch puts "[rank1]: " before each line of a traceback.
std::string_view without_rank(std::string_view line) {
  const std::size_t end = line.find("]: ");
  return line.starts_with("[rank") && end != std::string_view::npos ? line.substr(end + 3) : line;
}

bool starts_traceback(std::string_view line) {
  return contains(line, "Traceback (most recent call last)") ||
         line.starts_with("Fatal Python error:");
}

/// The position of the last traceback's first line, or the size if there is none.
std::size_t last_traceback(const Strings& lines) {
  for (std::size_t i = lines.size(); i-- > 0;) {
    if (starts_traceback(lines[i])) return i;
  }
  return lines.size();
}

/// The first line after the last traceback's frames, or the size if there is none.
std::size_t exception_line(const Strings& lines) {
  std::size_t i = last_traceback(lines);
  if (i == lines.size() || lines[i].starts_with("Fatal")) return i;
  ++i;
  while (i < lines.size() && without_rank(lines[i]).starts_with(' ')) ++i;
  return i;
}

/// Where the error is stated: the start of the exception's message, and the very end.
std::string error_text(const Strings& tail) {
  const std::size_t exception = exception_line(tail);
  std::string text;
  std::size_t taken_from_end = 0;
  for (std::size_t i = tail.size(); i-- > 0;) {
    if (tail[i].starts_with("frame #")) continue;
    const bool in_message = i >= exception && i < exception + kErrorLines;
    const bool before_exception = exception < tail.size() && i < exception;
    if (in_message || (!before_exception && taken_from_end++ < kErrorLines)) {
      text += lower(tail[i]) + '\n';
    }
  }
  return text;
}

bool contains_word(std::string_view text, std::string_view word) {
  const auto letter = [&](std::size_t i) {
    return i < text.size() && (std::isalnum(static_cast<unsigned char>(text[i])) != 0);
  };
  for (std::size_t at = text.find(word); at != text.npos; at = text.find(word, at + 1)) {
    if ((at == 0 || !letter(at - 1)) && !letter(at + word.size())) return true;
  }
  return false;
}

bool shows_lost_peer(std::string_view text) {
  return contains_word(text, "eof") ||
         std::ranges::any_of(kLostPeerSigns, [&](auto sign) { return contains(text, sign); });
}

/// `File "x.py", line 3 in f` as `x.py:3 in f`.
std::string compact_frame(std::string_view frame) {
  return replace_all(frame.substr(frame.find('"') + 1), "\", line ", ":");
}

std::string whereabouts(const Finding& finding) {
  return finding.stack.empty() ? finding.wait_point : finding.stack.front();
}

/// The higher, the less the process looks as if it were waiting for a peer.
int suspicion(const Finding& finding, const std::map<std::string, int>& crowds, bool any_crowd) {
  if (finding.frozen()) return 100;
  int score = 0;
  if (finding.state == "D") score += 20;
  if (finding.serves) score += 8;
  if (any_crowd && crowds.at(whereabouts(finding)) == 1) score += 4;
  if (finding.state == "R" || contains(finding.wait_point, "nanosleep")) score += 2;
  const std::string place = whereabouts(finding);
  for (const std::string_view library : {"/distributed/", "/distribute/", "socket", "/zmq/"}) {
    if (contains(place, library)) return score - 3;
  }
  return score;
}

}  // namespace

Strings tail_of(std::string_view output) {
  Strings lines;
  for (const std::string& raw : split(output, '\n')) {
    // Of a progress bar, only what was drawn last is still on a screen.
    std::string_view drawn = raw;
    drawn = drawn.substr(0, drawn.find_last_not_of("\r ") + 1);
    std::string line = printable(drawn.substr(drawn.rfind('\r') + 1), kMaxLineBytes);
    if (!trim(line).empty()) lines.push_back(std::move(line));
  }
  std::size_t keep = kPlainTailLines;
  const std::size_t exception = exception_line(lines);
  if (exception < lines.size() && lines.size() - exception < kMaxTailLines) {
    keep = std::clamp(lines.size() - last_traceback(lines), kPlainTailLines, kMaxTailLines);
  }
  if (lines.size() > keep) lines.erase(lines.begin(), lines.end() - keep);
  return lines;
}

std::string error_line(const Strings& tail) {
  if (tail.empty()) return "";
  const std::string& line = tail[std::min(exception_line(tail), tail.size() - 1)];
  return printable(trim(without_rank(line)), 300);
}

bool looks_like_victim(const std::optional<ExitStatus>& exit, const Strings& tail) {
  if (exit && exit->shell_status() == kExitSignalBase + SIGPIPE) return true;
  // An uncaught C++ exception aborts. Any other signal has nothing to do with the last output.
  if (exit && exit->signal != 0 && exit->signal != SIGABRT) return false;
  // A traceback that psrun can read is believed over whatever clean-up printed after it.
  const std::size_t exception = exception_line(tail);
  if (exception < tail.size() && !tail[exception].starts_with("Fatal")) {
    const std::string line = lower(tail[exception]);
    const bool library_error = contains(line, "runtimeerror") || contains(line, ".errors") ||
                               contains(line, "torch.") || tail.size() - exception > 20;
    if (!library_error && !shows_lost_peer(line)) return false;
  }
  if (exception < tail.size() && tail[exception].starts_with("Fatal")) {
    return shows_lost_peer(error_text({tail.begin(), tail.begin() + exception}));
  }
  return shows_lost_peer(error_text(tail));
}

std::string remedy_for(const Strings& tail) {
  const std::string text = lower(join(tail, "\n"));
  const std::string error = error_text(tail);
  for (const Advice& advice : kAdvice) {
    // Open MPI buries its error under a page of boilerplate.
    if (contains(advice.sign.starts_with("ompi") ? text : error, advice.sign)) {
      return std::string(advice.remedy);
    }
  }
  return "";
}

Strings parse_python_stack(std::string_view dump) {
  Strings stack;
  for (const std::string& line : split(dump, '\n')) {
    // The main thread comes last.
    if (contains(line, "(most recent call first)")) stack.clear();
    if (line.starts_with("  File \"") && stack.size() < kMaxStackLines) {
      stack.push_back(printable(compact_frame(line), kMaxLineBytes));
    }
  }
  return stack;
}

void rank_findings(std::vector<Finding>& findings) {
  std::map<std::string, int> crowds;
  bool any_crowd = false;
  for (const Finding& finding : findings) {
    if (++crowds[whereabouts(finding)] > 1) any_crowd = true;
  }
  std::ranges::stable_sort(findings, std::greater(), [&](const Finding& finding) {
    return std::pair(suspicion(finding, crowds, any_crowd), finding.silent);
  });
}

}  // namespace psrun
