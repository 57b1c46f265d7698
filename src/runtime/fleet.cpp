#include "runtime/fleet.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "logging/console.hpp"
#include "platforms/fleet_verdict.hpp"
#include "runtime/poller.hpp"
#include "spawner/guardian.hpp"
#include "spawner/reaper.hpp"
#include "spawner/signals.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr std::size_t kSecretDigits = 64;
constexpr std::size_t kMaxLineBytes = 128 << 10;
constexpr std::size_t kMaxReportBytes = 1 << 20;
constexpr std::size_t kErrorBytesKept = 4096;

constexpr Duration kCongestionPause = 2ms;

struct Member {
  const FleetNode* node = nullptr;
  pid_t pid = 0;
  Fd input, output, errors;
  Console::Source source;
  std::string unfinished_error;
  std::string recent_errors;
  std::optional<std::string> report;
};

class FleetRunner {
 public:
  FleetRunner(const Fleet& fleet, Fd lifeline, Duration patience)
      : fleet_(fleet),
        signals_(std::move(lifeline)),
        patience_(patience),
        members_(fleet.nodes.size()) {
    events_.watch(signals_.fd(), [this] { read_signals(); });
  }

  int run(const Environment& environment) {
    const std::string secret = random_hex(kSecretDigits) + "\n";
    try {
      for (std::size_t i = 0; i < members_.size(); ++i) {
        start(members_[i], fleet_.nodes[i], environment, secret);
      }
    } catch (const Error& error) {
      verdict_.give_up(error.status(), error.what());
      last_news_at_ = monotonic_now();
    }
    while (running_ > 0 && monotonic_now() < after(last_news_at_, patience_)) turn();
    sweep_descendants();
    const int status = verdict_.status().value_or(kExitCannotGoOn);
    console_.finish(verdict_.report() + (fleet_.epilogue ? fleet_.epilogue(status) : ""), [this] {
      read_signals();
      return hurried_;
    });
    return status;
  }

 private:
  bool leads(const Member& member) const { return &member == members_.data(); }

  void start(Member& member, const FleetNode& node, Environment variables,
             const std::string& secret) {
    variables.erase("PSRUN_SECRET");
    for (const auto& [name, value] : node.variables) variables[name] = value;
    Strings entries;
    for (const auto& [name, value] : variables) entries.push_back(cat(name, "=", value));
    std::vector<const char*> environment;
    for (const std::string& entry : entries) environment.push_back(entry.c_str());

    Pipe input = Pipe::open();
    Pipe output = Pipe::open();
    Pipe errors = Pipe::open();
    write_all(input.write.get(), secret);
    member = {
        .node = &node,
        .pid = spawn(
            {node.command, environment, input.read.get(), output.write.get(), errors.write.get()}),
        .input = std::move(input.write),
        .output = std::move(output.read),
        .errors = std::move(errors.read),
        .source = std::make_shared<ConsoleSource>(ConsoleSource{LineTagger("", kMaxLineBytes)})};
    ++running_;
    for (const Fd* fd : {&member.input, &member.output, &member.errors}) set_nonblocking(fd->get());
    outputs_.watch(member.output.get(), [this, &member] { read_output(member); });
    events_.watch(member.errors.get(), [this, &member] { read_errors(member); });
  }

  void turn() {
    const bool congested = console_.congested();
    const Time deadline =
        std::min({stopping_ ? kNever : verdict_.stop_at(), after(last_news_at_, patience_),
                  congested ? monotonic_now() + kCongestionPause : kNever});
    std::array<pollfd, 2> watched = {
        {{events_.fd(), POLLIN}, {congested ? -1 : outputs_.fd(), POLLIN}}};
    ::poll(watched.data(), watched.size(), poll_timeout(deadline));
    if (!congested) outputs_.dispatch();
    events_.dispatch();
    if (!stopping_ && monotonic_now() >= verdict_.stop_at()) forward(SIGTERM);
  }

  /// Empty if there is nothing for now, or for good.
  std::string_view read_some(Poller& poller, Fd& fd) {
    const ssize_t count = fd ? ::read(fd.get(), buffer_.data(), buffer_.size()) : -1;
    if (count == 0) poller.close(fd);
    if (count <= 0) return {};
    if (verdict_.status()) last_news_at_ = monotonic_now();
    return {buffer_.data(), static_cast<std::size_t>(count)};
  }

  bool read_output(Member& member) {
    const std::string_view bytes = read_some(outputs_, member.output);
    if (!bytes.empty()) console_.pass(member.source, bytes);
    return !bytes.empty();
  }

  bool read_errors(Member& member) {
    const std::string_view bytes = read_some(events_, member.errors);
    Strings lines = split(member.unfinished_error.append(bytes), '\n');
    member.unfinished_error = lines.back().substr(0, kMaxLineBytes);
    lines.pop_back();
    for (const std::string& line : lines) take_error_line(member, line + "\n");
    return !bytes.empty();
  }

  void take_error_line(Member& member, const std::string& line) {
    if (member.report) {
      if (member.report->size() < kMaxReportBytes) *member.report += line;
    } else if (line == kReportMark) {
      member.report.emplace();
    } else {
      member.recent_errors += line;
      const std::size_t size = member.recent_errors.size();
      member.recent_errors.erase(0, size - std::min(size, kErrorBytesKept));
      console_.say(leads(member) ? line : cat("[", member.node->name, "] ", line));
    }
  }

  void forward(int signal) {
    if (is_stop_request(signal)) hurried_ = std::exchange(stopping_, true) || running_ == 0;
    for (const Member& member : members_) {
      write_all(member.input.get(), std::string(1, static_cast<char>(signal)));
    }
  }

  void read_signals() {
    const SignalInbox::News news = signals_.read();
    for (const int signal : news.signals) forward(signal);
    if (news.guardian_died) {
      for (Member& member : members_) member.input = {};
      hurried_ = stopping_ = true;
      patience_ = kStragglerWait;
      last_news_at_ = monotonic_now();
    }
    while (const auto child = reap_child()) {
      const auto member = std::ranges::find(members_, child->pid, &Member::pid);
      if (member != members_.end() && child->stop_signal == 0) on_exit(*member, child->exit);
    }
  }

  void on_exit(Member& member, const ExitStatus& exit) {
    --running_;
    member.pid = 0;
    for (int i = 0; i < 16 && (read_output(member) || read_errors(member)); ++i) {
    }
    console_.flush(member.source);
    last_news_at_ = monotonic_now();
    verdict_.node_ended(
        last_news_at_, *member.node,
        {exit, member.report, member.recent_errors, console_.congested(), leads(member)});
  }

  const Fleet& fleet_;
  SignalInbox signals_;
  Duration patience_;
  Console console_;
  Poller events_;
  Poller outputs_;
  std::vector<Member> members_;
  std::array<char, 64 << 10> buffer_;
  int running_ = 0;
  FleetVerdict verdict_;
  Time last_news_at_ = kNever;
  bool stopping_ = false;
  bool hurried_ = false;
};

}  // namespace

void run_fleet(const Fleet& fleet, const Environment& environment, Duration patience) {
  raise_descriptor_limit();
  run_guarded({}, [&](Fd lifeline) {
    return FleetRunner(fleet, std::move(lifeline), patience).run(environment);
  });
}

std::string read_fleet_secret() {
  // Byte by byte: what follows it belongs to the guardian.
  std::string secret;
  for (char digit = 0; secret.size() <= kSecretDigits && ::read(STDIN_FILENO, &digit, 1) == 1;) {
    if (digit == '\n') break;
    secret += digit;
  }
  if (secret.size() != kSecretDigits) {
    throw Error(kExitCannotGoOn,
                "the job's secret did not arrive on stdin; the --ssh command must "
                "pass stdin through, so it cannot have -n");
  }
  return secret;
}

}  // namespace psrun
