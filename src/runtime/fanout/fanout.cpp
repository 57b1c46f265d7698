#include "runtime/fanout/fanout.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <span>

#include "logging/console.hpp"
#include "logging/messages.hpp"
#include "orchestrator/fanout_result.hpp"
#include "platforms/login_queue.hpp"
#include "runtime/fanout/child_launcher.hpp"
#include "runtime/fanout/input_relay.hpp"
#include "runtime/results/result_store.hpp"
#include "spawner/guardian.hpp"
#include "spawner/reaper.hpp"
#include "spawner/signals.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr Duration kReassuranceInterval = 1s;
constexpr Duration kInterruptionPoll = 20ms;

/// Seats go to the nodes that come first, so spares give the others a start of up to this.
constexpr Duration kSpareDelay = 3s;

using Stage = FanoutResult::Stage;

class FanoutRunner {
 public:
  FanoutRunner(const Fanout& fanout, const Environment& environment, Fd lifeline, Duration patience,
               ConsoleStyle style)
      : fanout_(fanout),
        environment_(environment),
        signals_(std::move(lifeline)),
        patience_(patience),
        console_(style),
        children_(fanout.nodes.size()),
        result_(static_cast<int>(fanout.nodes.size()), fanout.range.value_or(NodeRange()).least) {
    events_.watch(signals_.fd(), [this] { read_signals(); });
  }

  int run(const std::string& log_dir) {
    const std::string earlier_result = result_in(log_dir);
    start_nodes();
    start_logins();
    while ((running_ > 0 || !logins_.empty()) && monotonic_now() < give_up_at()) turn();
    // No node was there to be stopped.
    if (!result_.status() && stop_signal_ != 0)
      result_.give_up(kExitSignalBase + stop_signal_, "stopped by " + signal_name(stop_signal_));
    sweep_descendants();
    const int status = result_.status().value_or(kExitCannotGoOn);
    if (!needs_other_leader()) keep_result_true(log_dir, earlier_result, status);
    const bool last = fanout_.epilogue && !resumes();
    console_.finish(result_.report() + (last ? fanout_.epilogue(status) : ""), [this] {
      read_signals();
      return hurried_ ? Console::Patience::kOver : Console::Patience::kAsUsual;
    });
    return status;
  }

  /// A stop request on top of the interruption has hurried it, and ends the job for good.
  bool resumes() const { return interrupted_ && !hurried_ && result_.status() != 0; }

  bool needs_other_leader() const { return result_.needs_other_leader() && !stopping_; }

 private:
  void keep_result_true(const std::string& log_dir, const std::string& earlier, int status) const {
    const std::string result = result_in(log_dir);
    const std::string why = replace_all(split(result_.report(), '\n').front(), "psrun: ", "");
    using enum FanoutResult::Mending;
    const FanoutResult::Mending mending = result_.mending(!result.empty(), result == earlier);
    if (mending == kReplace) store_bare_result(log_dir, status, why);
    if (mending == kOverrule) overrule_result(log_dir, result, status, why);
  }

  bool ending() const { return result_.status() || stopping_; }

  /// Once the job is gone, only nodes that have its outcome may still be busy, as with a hook.
  Time give_up_at() const {
    const auto busy = [](const ChildLauncher& launcher) {
      return !launcher.ended && launcher.stage == Stage::kToldOutcome;
    };
    const bool only_stragglers = result_.job_is_gone() && std::ranges::none_of(children_, busy);
    return after(last_news_at_, only_stragglers ? kStragglerWait : patience_);
  }

  /// Returns when to call it again.
  Time play_interruption() {
    const Time now = monotonic_now();
    if (fanout_.interruption.due && !stopping_ && !result_.status()) {
      if (!fanout_.interruption.due()) return now + kInterruptionPoll;
      interrupted_ = true;
      kill_at_ = after(now, fanout_.interruption.notice);
      console_.say(cat("psrun: interrupting the job: SIGTERM now, and SIGKILL in ",
                       format_duration(fanout_.interruption.notice), "\n"));
      forward(SIGTERM);
    }
    if (now < kill_at_) return kill_at_;
    console_.say("psrun: the interruption's notice is over; killing what is left\n");
    for (ChildLauncher& launcher : children_) launcher.input = {};
    return kill_at_ = kNever;
  }

  std::size_t rank_of(const ChildLauncher& launcher) const { return &launcher - children_.data(); }

  void start_nodes_up_to(std::size_t end) {
    for (; begun_ < end && !ending(); ++begun_) {
      if (fanout_.nodes[begun_].dropped) {
        logins_.add(begun_);
      } else {
        try_to_start(begun_);
      }
    }
  }

  /// In an elastic job the first node goes alone, since another must lead if it cannot.
  void start_nodes() {
    if (!fanout_.range) return start_nodes_up_to(children_.size());
    if (children_.front().stage == Stage::kStarted) return start_nodes_up_to(1);
    const auto seated = std::span(children_).first(fanout_.range->most);
    if (begun_ == 1 && !ending()) spares_at_ = monotonic_now() + kSpareDelay;
    start_nodes_up_to(seated.size());
    if (monotonic_now() < spares_at_ && std::ranges::any_of(seated, &ChildLauncher::on_its_way))
      return;
    spares_at_ = kNever;
    start_nodes_up_to(children_.size());
  }

  void start_logins() {
    while (!ending()) {
      const auto rank = logins_.take(monotonic_now());
      if (!rank) return;
      try_to_start(*rank);
    }
    logins_.close();
  }

  void try_to_start(std::size_t rank) {
    try {
      start(children_[rank], fanout_.nodes[rank]);
    } catch (const Error& error) {
      result_.give_up(error.status(), error.what());
      last_news_at_ = monotonic_now();
    }
  }

  void start(ChildLauncher& launcher, const FanoutNode& node) {
    launcher = ChildLauncher::start(node, environment_, secret_);
    ++running_;
    outputs_.watch(launcher.output.get(), [this, &launcher] { read_output(launcher); });
    events_.watch(launcher.errors.get(), [this, &launcher] { read_errors(launcher); });
  }

  void turn() {
    const Time interruption = play_interruption();
    const bool congested = console_.congested();
    if (congested && console_.moving() && monotonic_now() >= reassured_at_ + kReassuranceInterval)
      reassure();
    const Time deadline =
        std::min({stopping_ ? kNever : stop_at(), give_up_at(),
                  congested ? monotonic_now() + Console::kCongestionPause : kNever,
                  logins_.next_deadline(), spares_at_, interruption});
    std::array<pollfd, 2> watched = {
        {{events_.fd(), POLLIN}, {congested ? -1 : outputs_.fd(), POLLIN}}};
    ::poll(watched.data(), watched.size(), poll_timeout(deadline));
    if (!congested) outputs_.dispatch();
    events_.dispatch();
    if (!stopping_ && monotonic_now() >= stop_at()) forward(SIGTERM);
    start_nodes();
    start_logins();
  }

  /// Nodes that wait only for a slow reader must neither give up on it, nor be given up on.
  void reassure() {
    reassured_at_ = monotonic_now();
    if (last_news_at_ != kNever) last_news_at_ = reassured_at_;
    forward(kReaderIsAlive);
  }

  Time stop_at() const { return std::max(result_.stop_at(), reassured_at_ + kStragglerWait); }

  /// Empty if there is nothing for now, or for good.
  std::string_view read_some(Poller& poller, Fd& fd) {
    const ssize_t count = fd ? ::read(fd.get(), buffer_.data(), buffer_.size()) : -1;
    if (count == 0) poller.close(fd);
    if (count <= 0) return {};
    if (result_.status()) last_news_at_ = monotonic_now();
    return {buffer_.data(), static_cast<std::size_t>(count)};
  }

  bool read_output(ChildLauncher& launcher) {
    const std::string_view bytes = read_some(outputs_, launcher.output);
    if (!bytes.empty()) console_.pass(launcher.source, bytes);
    return !bytes.empty();
  }

  bool read_errors(ChildLauncher& launcher) {
    const std::string_view bytes = read_some(events_, launcher.errors);
    for (const std::string& line : launcher.error_lines(bytes)) {
      switch (launcher.hear(line)) {
        case ChildLauncher::Said::kNothingNew: break;
        case ChildLauncher::Said::kInputWanted: send_input(launcher); break;
        case ChildLauncher::Said::kLoggedIn: logins_.logged_in(rank_of(launcher)); break;
        case ChildLauncher::Said::kText:
          console_.say(rank_of(launcher) == 0 ? line : cat("[", launcher.node->name, "] ", line));
      }
    }
    return !bytes.empty();
  }

  void send_input(const ChildLauncher& launcher) try {
    input_.send_to(launcher.input);
  } catch (const Error& error) {
    result_.give_up(error.status(), cat("cannot pass stdin on: ", error.what()));
  }

  void forward(int signal) {
    std::string bytes(1, static_cast<char>(signal));
    if (is_stop_request(signal)) {
      hurried_ = std::exchange(stopping_, true) || running_ == 0;
      stop_signal_ = signal;
      result_.stop_requested();
    }
    if (is_stop_request(signal) && fanout_.range) {
      bytes.insert(0, 1, static_cast<char>(kStopIsForJob));
      // All that are left may be silent.
      last_news_at_ = monotonic_now();
    }
    for (const ChildLauncher& launcher : children_) write_all(launcher.input.get(), bytes);
  }

  void read_signals() {
    const SignalInbox::News news = signals_.read();
    for (const int signal : news.signals) forward(signal);
    if (news.guardian_died) {
      for (ChildLauncher& launcher : children_) launcher.input = {};
      hurried_ = stopping_ = true;
      result_.stop_requested();
      patience_ = kStragglerWait;
      last_news_at_ = monotonic_now();
    }
    while (const auto child = reap_child()) {
      const auto launcher = std::ranges::find(children_, child->pid, &ChildLauncher::pid);
      if (launcher != children_.end() && child->stop_signal == 0) on_exit(*launcher, child->exit);
    }
  }

  void on_exit(ChildLauncher& launcher, const ExitStatus& exit) {
    --running_;
    launcher.pid = 0;
    for (int i = 0; i < 16 && (read_output(launcher) || read_errors(launcher)); ++i) {
    }
    console_.flush(launcher.source);
    const bool dropped = launcher.logging_in && launcher.node->dropped(launcher.recent_errors);
    if (dropped && (stopping_ || logins_.retry(monotonic_now(), rank_of(launcher)))) {
      // A jump host's own ssh may still hold them.
      if (launcher.output) outputs_.close(launcher.output);
      if (launcher.errors) events_.close(launcher.errors);
      return;
    }
    launcher.ended = true;
    logins_.logged_in(rank_of(launcher));
    const FanoutNode& node = *launcher.node;
    const std::string warning = result_.node_ended(
        monotonic_now(),
        {.exit = exit,
         .report = launcher.report,
         .console_stuck = console_.congested(),
         .first = rank_of(launcher) == 0,
         .stage = launcher.stage,
         .name = node.name,
         .explanation = node.explain ? node.explain(exit, launcher.recent_errors) : ""});
    if (!warning.empty()) console_.say(cat("psrun: warning: ", warning, "\n"));
    if (ending()) last_news_at_ = monotonic_now();
    if (!result_.job_is_gone()) return;
    // They would wait for a leader until --join_timeout.
    for (ChildLauncher& other : children_) {
      if (other.on_its_way()) other.input = {};
    }
  }

  const Fanout& fanout_;
  const Environment& environment_;
  const std::string secret_ = new_fanout_secret();
  SignalInbox signals_;
  Duration patience_;
  Console console_;
  Poller events_;
  Poller outputs_;
  InputSender input_{events_};
  std::vector<ChildLauncher> children_;
  std::size_t begun_ = 0;
  Time spares_at_ = kNever;
  std::array<char, 64 << 10> buffer_;
  LoginQueue logins_;
  int running_ = 0;
  int stop_signal_ = 0;
  FanoutResult result_;
  Time last_news_at_ = kNever;
  Time reassured_at_{};
  Time kill_at_ = kNever;
  bool interrupted_ = false;
  bool stopping_ = false;
  bool hurried_ = false;
};

}  // namespace

void run_fanout(const Fanout& fanout, const Environment& environment, Duration patience,
                const std::string& log_dir, ConsoleStyle style) {
  raise_descriptor_limit();
  run_guarded({}, [&](Fd lifeline) {
    try {
      std::function<Fanout()> next;
      for (Fanout round = fanout;; round = next()) {
        if (!round.prologue.empty()) log::info(round.prologue);
        FanoutRunner runner(round, environment, Fd(::fcntl(lifeline.get(), F_DUPFD_CLOEXEC, 0)),
                            patience, style);
        const int status = runner.run(log_dir);
        if (!runner.resumes() && !runner.needs_other_leader()) return status;
        next = runner.resumes() ? round.interruption.resume : round.without_first;
      }
    } catch (const Error& error) {
      write_all(STDERR_FILENO, cat("psrun: ", error.what(), "\n"));
      return error.status();
    }
  });
}

}  // namespace psrun
