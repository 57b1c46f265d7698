#include "runtime/processes/debug_terminal.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/error.hpp"

namespace psrun {
namespace {

constexpr std::size_t kRecentBytes = 256 << 10;
constexpr std::size_t kReplayBytes = 1 << 10;

/// Longer than psctl waits for an answer that was lost.
constexpr Duration kSessionPatience = 5s;

bool shows_prompt(std::string_view output) {
  output.remove_prefix(output.size() - std::min(output.size(), kReplayBytes));
  const std::string_view line = output.substr(output.rfind('\n') + 1);
  return contains(line, "(Pdb") || contains(line, "ipdb> ") || contains(line, "(gdb) ");
}

}  // namespace

Pipe DebugTerminal::open() {
  constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Pipe ends{Fd(::posix_openpt(kFlags))};
  const int own_end = ends.read.get();
  if (::unlockpt(own_end) == 0) ends.write = Fd(::ioctl(own_end, TIOCGPTPEER, kFlags));
  if (!ends.write) throw system_error("open a terminal for --debug");
  termios modes{};
  ::tcgetattr(own_end, &modes);
  modes.c_oflag &= ~OPOST;  // Logs keep exact bytes.
  ::tcsetattr(own_end, TCSANOW, &modes);
  const winsize size{24, 80};
  ::ioctl(own_end, TIOCSWINSZ, &size);
  return ends;
}

void DebugTerminal::printed(std::string_view bytes) {
  printed_ += std::ssize(bytes);
  if (recent_.append(bytes).size() > 2 * kRecentBytes)
    recent_.erase(0, recent_.size() - kRecentBytes);
}

DebugTerminal::Served DebugTerminal::serve(const Question& question, int own_end) {
  Served served;
  const auto kept = std::ssize(recent_);
  std::size_t from = std::clamp<std::int64_t>(kept - (printed_ - question.offset), 0, kept);
  if (question.session != session_) {
    if (session_ != 0)
      return {
          {{"error", question.name + " has a psctl attached already; detach that with Ctrl-]"}}};
    session_ = question.session;
    keys_taken_ = question.keys_before;
  }
  if (question.offset == 0 && recent_.size() > kReplayBytes)
    from = recent_.find('\n', recent_.size() - kReplayBytes) + 1;
  session_ends_at_ = monotonic_now() + kSessionPatience;
  if (question.rows == 0) session_ = 0;

  winsize size{};
  ::ioctl(own_end, TIOCGWINSZ, &size);
  served.resized =
      question.rows > 0 && (size.ws_row != question.rows || size.ws_col != question.columns);
  size = {static_cast<unsigned short>(question.rows),
          static_cast<unsigned short>(question.columns)};
  if (served.resized) ::ioctl(own_end, TIOCSWINSZ, &size);

  std::string_view keys = question.keys;
  keys.remove_prefix(
      std::clamp<std::int64_t>(keys_taken_ - question.keys_before, 0, std::ssize(keys)));
  keys = keys.substr(0, write_all(own_end, keys));
  keys_taken_ += std::ssize(keys);
  termios modes{};
  ::tcgetattr(own_end, &modes);
  served.interrupt =
      (modes.c_lflag & ISIG) != 0 && keys.find(static_cast<char>(modes.c_cc[VINTR])) != keys.npos;
  served.answer = {
      {"hex", to_hex(recent_.substr(from))}, {"next", printed_}, {"keys_taken", keys_taken_}};
  return served;
}

std::optional<event::Debugged> DebugTerminal::news(ProcessId process) {
  if (monotonic_now() >= session_ends_at()) session_ = 0;
  const std::pair now(shows_prompt(recent_), session_ != 0);
  if (std::exchange(told_, now) == now) return std::nullopt;
  return event::Debugged{process, now.first, now.second};
}

}  // namespace psrun
