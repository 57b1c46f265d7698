#include "orchestrator/blame/last_words.hpp"

#include <algorithm>
#include <cctype>
#include <csignal>

namespace psrun {
namespace {

constexpr std::size_t kPlainTailLines = 10;
constexpr std::size_t kMaxTailLines = 80;
constexpr std::ptrdiff_t kLinesAfterException = 40;
constexpr std::size_t kMaxErrorTextLines = 24;
constexpr std::size_t kBurstsAfterError = 6;
constexpr std::size_t kMaxCrashLines = 20;
constexpr std::size_t kMaxLineBytes = 500;
constexpr std::size_t kErrorLines = 3;
constexpr std::size_t kLibraryErrorLines = 5;
constexpr std::size_t kMaxStackLines = 12;

constexpr std::string_view kTracebackTitle = "Traceback (most recent call last)";

constexpr std::string_view kLostConnectionSigns[] = {
    "connection closed",
    "connection reset",
    "connection refused",
    "connection aborted",
    "broken pipe",
    "unavailableerror",
    "socket closed",
    "lost connection",
    "connection lost",
    "econnreset",
    "epipe",
    "poll error condition",
    "unpack requires a buffer",  // This and the next come of a short read.
    "incompleteread",
};

/// Of psrun's own client, NCCL, PyTorch's store, Horovod and JAX.
constexpr std::string_view kLostPeerSigns[] = {
    "is gone: connection closed",
    "ncclremoteerror",
    "remote process exited",
    "connection was likely closed",
    "exception on one of the ranks",
    "horovodinternalerror",
    "distributed service detected fatal errors",
};

/// With a lost connection, these show that it was one within the job.
constexpr std::string_view kCollectiveLibraries[] = {"gloo", "c10d", "tensorpipe"};

/// Of gloo, NCCL, PyTorch's store and monitored barrier, and JAX.
constexpr std::string_view kTimeoutSigns[] = {
    "ms for recv operation",       "ms for send operation", "collective operation timeout",
    "seconds waiting for clients", "wait timeout after",    "failed to pass monitoredbarrier",
    "barrier timed out",
};

/// A launcher or a script raises these when its own child has failed, and the child has said why.
constexpr std::string_view kChildFailures[] = {"ChildFailedError", "ProcessExitedException",
                                               "CalledProcessError"};

bool contains_any(std::string_view text, const auto& signs) {
  return std::ranges::any_of(signs, [&](std::string_view sign) { return contains(text, sign); });
}

/// PyTorch puts "[rank1]: " before each line of a traceback.
std::string_view without_rank(std::string_view line) {
  const std::size_t end = line.find("]:");
  if (!line.starts_with("[rank") || end == std::string_view::npos) return line;
  line.remove_prefix(end + 2);
  return line.substr(line.starts_with(' ') ? 1 : 0);
}

/// "ValueError: text", "socket.timeout" or "KeyboardInterrupt", but not "INFO: text" or "done".
bool names_exception(std::string_view line) {
  // Its message may begin on the next line.
  const std::string_view name =
      line.substr(0, std::min(line.find(": "), line.size() - (line.ends_with(':') ? 1 : 0)));
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '<' || c == '>';
  };
  return std::ranges::all_of(name, allowed) && name != upper(name) &&
         (name != lower(name) || contains(name, "."));
}

/// Where a record of PyTorch's C++ log, such as "[W1225 07:22:50.17 file.cpp:7] text", begins.
std::size_t find_log_record(std::string_view line) {
  for (std::size_t at = line.find('['); at != line.npos; at = line.find('[', at + 1)) {
    const std::string_view rest = without_rank(line.substr(at));
    const std::size_t colon = rest.find_first_not_of("0123456789 ", 2);
    const bool timed = (colon == 8 || colon == 9) && rest[colon] == ':';
    if (timed && rest[0] == '[' && contains("IWEF", rest.substr(1, 1))) return at;
  }
  return line.npos;
}

/// Python writes a traceback in small pieces, so another thread's log record may land in the middle
/// of a line. Such records are left out.
Strings mended_lines(std::string_view output) {
  Strings lines;
  bool in_traceback = false;
  bool torn = false;
  for (const std::string& piece : split(output, '\n')) {
    std::string& line = torn ? lines.back() : lines.emplace_back();
    const std::size_t record = in_traceback ? find_log_record(piece) : piece.npos;
    line += piece.substr(0, record);
    torn = record != piece.npos;
    if (torn) continue;
    in_traceback =
        contains(line, kTracebackTitle) || (in_traceback && !names_exception(without_rank(line)));
  }
  return lines;
}

/// Where a failure's last lines hold what. A position is the number of lines if there is none.
struct Landmarks {
  std::size_t traceback;  ///< The last one's first line, or that of the first it is chained to.
  std::size_t exception;  ///< The line that ends the last traceback.
  std::size_t crash;      ///< Where Python's dump on a fatal signal begins.
};

bool starts_thread(std::string_view line) { return contains(line, "(most recent call first)"); }

/// The position after the threads and frames that follow a "Fatal Python error" line.
std::size_t end_of_dump(const Strings& lines, std::size_t crash) {
  const auto in_dump = [](std::string_view line) {
    return line.starts_with("  ") || starts_thread(line);
  };
  if (crash == lines.size()) return crash;
  return std::find_if_not(lines.begin() + crash + 1, lines.end(), in_dump) - lines.begin();
}

/// Of a long dump, this leaves the innermost frames of the thread that crashed. A thread that runs
/// no Python is not in the dump. The main thread, which comes last, then takes its place.
void shorten_dump(Strings& lines, std::size_t crash) {
  const std::size_t end = end_of_dump(lines, crash);
  if (end <= crash + kMaxCrashLines) return;
  Strings thread;
  for (std::size_t i = crash + 1; i < end; ++i) {
    if (starts_thread(lines[i]) && !thread.empty()) {
      if (thread.front().starts_with("Current thread")) break;
      thread.clear();
    }
    if (thread.size() < kMaxCrashLines) thread.push_back(lines[i]);
  }
  const auto after = lines.erase(lines.begin() + crash + 1, lines.begin() + end);
  lines.insert(after, thread.begin(), thread.end());
}

Landmarks find_landmarks(const Strings& lines) {
  const std::size_t none = lines.size();
  Landmarks found{none, none, none};
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].starts_with("Fatal Python error:")) found.crash = i;
    if (!contains(lines[i], kTracebackTitle)) continue;
    const std::string_view before = i == 0 ? "" : without_rank(lines[i - 1]);
    if (before.starts_with("Exception ignored")) continue;
    if (found.traceback == none || !contains(before, "above exception")) found.traceback = i;
    found.exception = i + 1;
    while (found.exception < none && !names_exception(without_rank(lines[found.exception]))) {
      ++found.exception;
    }
    found.crash = none;
  }
  // With that much output after either, the program went on.
  if (end_of_dump(lines, found.crash) + kPlainTailLines < none) found.crash = none;
  // An error's own text may be long too, and is then mostly indented.
  const auto is_new_output = [](std::string_view line) {
    return !without_rank(line).starts_with(' ');
  };
  if (found.exception < found.crash &&
      std::count_if(lines.begin() + found.exception, lines.begin() + found.crash, is_new_output) >
          kLinesAfterException) {
    found.traceback = found.exception = none;
  }
  return found;
}

/// Where an error without a traceback begins: just before the end or the crash, or at a fatal
/// record of Abseil's log, such as "F1231 11:20:44.38 client.h:80] text", which may run over many
/// lines.
std::size_t start_of_plain_error(const Strings& lines, std::size_t crash) {
  for (std::size_t i = crash - std::min(crash, kMaxErrorTextLines); i + kErrorLines < crash; ++i) {
    const std::string& line = lines[i];
    if (line.starts_with('F') && line.find_first_not_of("0123456789 ", 1) == 8 && line[8] == ':')
      return i;
  }
  return crash - std::min(crash, kErrorLines);
}

/// C++ frames (PyTorch's and ps-lite's) and lists of modules would push the error itself out of
/// sight.
bool is_clutter(std::string_view line) {
  line = trim(without_rank(line));
  return line.empty() || line.starts_with("frame #") || line.starts_with("[bt] (") ||
         line.starts_with("Extension modules:");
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

bool shows_lost_connection(std::string_view text) {
  return contains_word(text, "eof") || text.ends_with("eoferror") ||
         contains_any(text, kLostConnectionSigns);
}

/// An error is at a line's start, and a traceback may begin at the end of one that lacks a newline.
std::string shortened(std::string_view raw) {
  std::string line = printable(raw, SIZE_MAX);
  if (line.size() <= kMaxLineBytes) return line;
  std::string_view end = std::string_view(line).substr(line.size() - kMaxLineBytes / 4);
  while ((end.front() & 0xC0) == 0x80) end.remove_prefix(1);
  return cat(printable(line, kMaxLineBytes * 2 / 3), " [...] ", end);
}

/// If the last traceback only says that a child has failed, this leaves the child's own error and
/// that one line. Of several children, it prefers one that is no victim.
void look_behind_child_failure(Strings& lines) {
  const Landmarks last = find_landmarks(lines);
  if (last.exception == lines.size() || !contains_any(lines[last.exception], kChildFailures))
    return;
  Strings earlier(lines.begin(), lines.begin() + last.traceback);
  Strings chosen;
  for (Landmarks found; (found = find_landmarks(earlier)).exception < earlier.size();
       earlier.resize(found.traceback)) {
    const bool is_victim = loss_in(std::nullopt, earlier) != Words::kNone;
    if (chosen.empty() || !is_victim)
      chosen.assign(earlier.begin() + found.traceback, earlier.begin() + found.exception + 1);
    if (!is_victim) break;
  }
  if (chosen.empty()) return;
  chosen.insert(chosen.end(), {"[...]", lines[last.exception]});
  lines = std::move(chosen);
}

/// `File "x.py", line 3 in f` as `x.py:3 in f`.
std::string compact_frame(std::string_view frame) {
  return replace_all(frame.substr(frame.find('"') + 1), "\", line ", ":");
}

}  // namespace

Strings tail_of(std::string_view output) {
  Strings lines;
  for (const std::string& raw : mended_lines(output)) {
    // Of a progress bar, only what was drawn last is still on a screen.
    std::string_view drawn = raw;
    drawn = drawn.substr(0, drawn.find_last_not_of("\r ") + 1);
    std::string line = shortened(drawn.substr(drawn.rfind('\r') + 1));
    if (!is_clutter(line)) lines.push_back(std::move(line));
  }
  look_behind_child_failure(lines);
  auto [traceback, exception, crash] = find_landmarks(lines);
  shorten_dump(lines, crash);
  if (crash == lines.size() && exception + kMaxErrorTextLines < crash) {
    const auto cut = lines.begin() + exception + kMaxErrorTextLines / 2;
    *lines.erase(cut, lines.end() - kMaxErrorTextLines / 2) = "[...]";
    crash = lines.size();
  }
  std::size_t first = lines.size() - std::min(lines.size(), kPlainTailLines);
  first = std::min({first, traceback, start_of_plain_error(lines, crash)});
  if (lines.size() - first > kMaxTailLines) {
    // The innermost frames say most, and the first line shows that they are a traceback.
    first = lines.size() - kMaxTailLines;
    lines[first] = cat(kTracebackTitle, ", shortened:");
  }
  return {lines.begin() + first, lines.end()};
}

std::string since_healthy(const Strings& bursts) {
  // Clean-up after an error pauses a few times at most.
  const auto recent =
      bursts.end() - std::min<std::ptrdiff_t>(std::ssize(bursts), kBurstsAfterError);
  Strings lines = split(join({bursts.begin(), recent}, ""), '\n');
  if (const std::size_t handled = find_landmarks(lines).exception; handled + 1 < lines.size()) {
    lines.erase(lines.begin(), lines.begin() + handled + 1);
  }
  return join(lines, "\n") + join({recent, bursts.end()}, "");
}

bool has_traceback(const Strings& tail) { return find_landmarks(tail).exception < tail.size(); }

std::string error_line(const Strings& tail) {
  if (tail.empty()) return "";
  const auto [traceback, exception, crash] = find_landmarks(tail);
  return printable(trim(without_rank(tail[std::min({exception, crash, tail.size() - 1})])), 300);
}

bool ends_with_traceback(const Strings& tail) {
  const std::size_t exception = find_landmarks(tail).exception;
  return exception < tail.size() && tail.size() - exception <= kErrorLines + 1;
}

Words loss_in(const std::optional<ExitStatus>& exit, const Strings& tail) {
  if (exit && exit->shell_status() == kExitSignalBase + SIGPIPE) return Words::kLostConnection;
  // An uncaught C++ exception aborts, and Python may crash on its way out after a traceback. Any
  // other signal has nothing to do with the last output.
  const auto [traceback, exception, crash] = find_landmarks(tail);
  const bool crashed_after_traceback = exception < crash && crash < tail.size();
  if (exit && exit->by_force() && !crashed_after_traceback) return Words::kNone;
  const std::string error = error_text(tail);
  if (contains_any(error, kTimeoutSigns)) return Words::kTimedOut;
  if (contains_any(error, kLostPeerSigns)) return Words::kLostPeer;
  if (!shows_lost_connection(error)) return Words::kNone;
  return contains_any(error, kCollectiveLibraries) ? Words::kLostPeer : Words::kLostConnection;
}

Strings last_words_of(const Cause& cause) {
  const auto* failed = std::get_if<reason::Failed>(&cause.reason);
  return failed != nullptr && failed->complaint ? Strings{*failed->complaint} : cause.tail;
}

std::string error_text(const Strings& tail) {
  const auto [traceback, exception, crash] = find_landmarks(tail);
  std::size_t first = start_of_plain_error(tail, crash);
  std::size_t end = crash;
  if (exception < crash) {
    // A library's own exception, such as torch.distributed.DistBackendError, explains itself below.
    const std::string_view line = without_rank(tail[exception]);
    const bool from_library = contains(line.substr(0, line.find(':')), ".");
    first = exception;
    end = std::min(crash, exception + (from_library ? kLibraryErrorLines : 1));
  }
  return lower(join({tail.begin() + first, tail.begin() + end}, "\n"));
}

Strings parse_python_stack(std::string_view dump) {
  Strings stack;
  for (const std::string& line : split(dump, '\n')) {
    // The main thread comes last.
    if (starts_thread(line)) stack.clear();
    if (line.starts_with("  File \"") && stack.size() < kMaxStackLines) {
      stack.push_back(printable(compact_frame(line), kMaxLineBytes));
    }
  }
  return stack;
}

}  // namespace psrun
