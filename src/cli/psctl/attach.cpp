#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/psctl/commands.hpp"
#include "cli/psctl/job_client.hpp"
#include "spawner/signals.hpp"

namespace psrun {
namespace {

constexpr char kDetachKey = '\x1d';
constexpr std::size_t kMostKeys = 1024;
constexpr int kPollMilliseconds = 20;

/// After the end of piped input, the process gets this long to answer.
constexpr Duration kLastAnswerWait = 500ms;

/// Passes every key on as it is. Output is still cooked: the process's terminal leaves that undone.
class RawInput {
 public:
  RawInput() {
    ::tcgetattr(STDIN_FILENO, &saved_);
    termios raw = saved_;
    ::cfmakeraw(&raw);
    raw.c_oflag = saved_.c_oflag;
    ::tcsetattr(STDIN_FILENO, TCSANOW, &raw);
  }
  RawInput(const RawInput&) = delete;
  ~RawInput() { ::tcsetattr(STDIN_FILENO, TCSANOW, &saved_); }

 private:
  termios saved_{};
};

class Session {
 public:
  Session(JobClient& client, const Json& process)
      : client_(client),
        question_({{"what", "attach"},
                   {"node", process.at("node")},
                   {"name", process.at("name")},
                   {"session", 1 + std::stoll(random_hex(12), nullptr, 16)},
                   {"keys_before", 0}}) {}

  /// Says how it ended.
  std::string run() {
    exchange(true);
    write_all(STDERR_FILENO, cat("psctl: attached to ", name(), "; Ctrl-] detaches\n"));
    const RawInput raw;
    while (true) {
      print(std::exchange(output_, {}));
      if (ended_) return name() + " has ended";
      if (!read_keys()) break;
      exchange(true);
    }
    exchange(false);
    print(output_);
    return "detached from " + name();
  }

 private:
  std::string name() const { return printable(question_.value("name", "")); }

  void exchange(bool stays) {
    winsize size{};
    if (::ioctl(STDIN_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0) size = {24, 80};
    question_.update(
        {{"keys", to_hex(keys_)}, {"rows", stays ? size.ws_row : 0}, {"columns", size.ws_col}});
    const Json answer = client_.try_to_ask(question_);
    if (answer.is_null() || answer.contains("error")) {
      ended_ = !client_.job_is_running() ||
               (!answer.is_null() && question_.contains("offset") && answer.contains("ended"));
      if (!answer.is_null() && !ended_)
        throw Error(kExitNoJob, printable(answer.value("error", "")));
      return;
    }
    keys_.erase(0, answer.value("keys_taken", 0L) - question_.value("keys_before", 0L));
    question_.update({{"keys_before", answer.at("keys_taken")}, {"offset", answer.at("next")}});
    output_ = from_hex(answer.value("hex", ""));
    ended_ = answer.value("ended", false);
    if (!output_.empty() || !keys_.empty()) active_at_ = monotonic_now();
  }

  /// False when the user is done.
  bool read_keys() {
    const bool reads = input_open_ && keys_.size() < kMostKeys;
    std::array<pollfd, 2> watched = {
        {{signals_.get(), POLLIN}, {reads ? STDIN_FILENO : -1, POLLIN}}};
    ::poll(watched.data(), watched.size(), kPollMilliseconds);
    if (is_stop_request(read_signal(signals_.get()))) return false;
    if (watched[1].revents == 0)
      return input_open_ || monotonic_now() < active_at_ + kLastAnswerWait;
    std::array<char, kMostKeys> buffer;
    const std::string_view typed(
        buffer.data(), std::max<ssize_t>(::read(STDIN_FILENO, buffer.data(), buffer.size()), 0));
    input_open_ = !typed.empty();
    active_at_ = monotonic_now();
    keys_ += typed.substr(0, typed.find(kDetachKey));
    return typed.find(kDetachKey) == typed.npos;
  }

  JobClient& client_;
  Json question_;
  Fd signals_ = open_signal_fd();
  std::string keys_;  ///< Typed, and not yet taken.
  std::string output_;
  Time active_at_{};
  bool input_open_ = true;
  bool ended_ = false;
};

}  // namespace

void attach(const std::string& log_dir, const std::string& name) {
  // Before any thread starts, so that a signal leaves the terminal as it was found.
  block_signals();
  const auto client = running_job(log_dir);
  const std::string how = Session(*client, select_one(*client, name)).run();
  write_all(STDERR_FILENO, cat("\npsctl: ", how, "\n"));
}

}  // namespace psrun
