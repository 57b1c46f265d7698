#include "runtime/processes/process_streams.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>
#include <csignal>

#include "planner/frameworks/framework.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr std::size_t kDefaultPipeBytes = 64 << 10;
constexpr std::size_t kBusyPipeBytes = 256 << 10;

/// A pipe holds 1 MiB at most. More than that comes from a grandchild that is still writing.
constexpr std::size_t kBytesToDrain = 1536 << 10;

constexpr std::size_t kMaxRequestBytes = 4096;

std::string coloured(const std::string& tag, ProcessId process) {
  constexpr std::array kColours = {36, 32, 35, 34, 33, 96, 92, 95, 94, 93};
  return cat("\x1b[", kColours[process % kColours.size()], "m", tag, "\x1b[0m");
}

}  // namespace

ProcessStreams::ProcessStreams(const LaunchConfig& launch, Poller& poller, LogWriter& writer,
                               Console& console, Deliver deliver, std::function<void()> on_output)
    : launch_(launch),
      poller_(poller),
      writer_(writer),
      console_(console),
      deliver_(std::move(deliver)),
      on_output_(std::move(on_output)) {
  poller_.watch(outputs_.fd(), [this] { outputs_.dispatch(); });
}

ProcessStreams::Ends ProcessStreams::open(const AttemptContext& context,
                                          const PlannedProcess& process) {
  using enum ConsoleSource::Stream;
  const ProcessId id = process.id;
  const RoleSpec& role = context.role_of(process);
  const bool split = launch_.spec.output.split_stderr;
  Child& child = children_[id];
  child.capture.emplace(
      LogFile(cat(context.log_dir, "/", process.log_name), launch_.spec.output.log_max_bytes),
      writer_, console_,
      Capture::Sources{console_source(process, role, kOutput),
                       split ? console_source(process, role, kErrors) : nullptr});
  if (launch_.spec.debug) child.terminal.emplace();
  Pipe output = child.terminal ? DebugTerminal::open() : Pipe::open();
  Pipe errors = split ? Pipe::open() : Pipe();
  watch_output(id, child.output = std::move(output.read));
  if (split) watch_output(id, child.errors = std::move(errors.read));
  Ends ends{child.terminal ? output.write.get() : input_of(process), std::move(output.write),
            std::move(errors.write)};
  if (launch_.spec.framework->needs_bootstrap && process.world_rank) {
    std::tie(child.bootstrap, ends.bootstrap) = socket_pair();
    poller_.watch(child.bootstrap.get(), [this, id] { read_bootstrap(id); });
  }
  return ends;
}

void ProcessStreams::close(ProcessId process) {
  Child& child = children_[process];
  drain(child);
  if (child.capture) child.capture->flush();
  outputs_.close(child.output);
  outputs_.close(child.errors);
  poller_.close(child.bootstrap);
  children_.erase(process);
}

void ProcessStreams::close_all() {
  while (!children_.empty()) close(children_.begin()->first);
}

Time ProcessStreams::attend() {
  Time due = kNever;
  if (launch_.spec.debug) {
    for (auto& [id, child] : children_) {
      if (!child.terminal) continue;
      if (monotonic_now() >= child.terminal->session_ends_at()) tell_of_terminal(id);
      due = std::min(due, child.terminal->session_ends_at());
    }
  }
  const bool congested = writer_.congested();
  if (std::exchange(paused_, congested) != congested) poller_.pause(outputs_.fd(), congested);
  return paused_ ? monotonic_now() + Console::kCongestionPause : due;
}

Console::Source ProcessStreams::console_source(const PlannedProcess& process, const RoleSpec& role,
                                               ConsoleSource::Stream stream) const {
  const ConsoleOptions& options = launch_.console;
  if (options.shown && !has(*options.shown, process.name) && !has(*options.shown, role.name) &&
      !has(*options.shown, cat("local:", process.local_index))) {
    return nullptr;
  }
  std::string tag = cat("[", process.name, "]");
  if (options.colour) tag = coloured(tag, process.id);
  const Output& output = launch_.spec.output;
  const LineTagger tagger(output.no_prefix ? "" : tag + " ", LineTagger::kMaxLine,
                          options.rows ? kNever : output.redraw_interval);
  // Keys of one length sort as numbers do.
  return std::make_shared<ConsoleSource>(
      ConsoleSource{tagger, stream, cat(10 * kMaxProcesses + process.id)});
}

int ProcessStreams::input_of(const PlannedProcess& process) {
  if (!no_input_) no_input_ = Fd(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!no_input_) no_input_ = Pipe::open().read;
  if (process.name != launch_.spec.reads_stdin) return no_input_.get();
  if (!launch_.in_fanout) return STDIN_FILENO;
  if (!input_) input_.emplace(poller_, console_);
  return input_->fd();
}

void ProcessStreams::watch_output(ProcessId process, Fd& stream) {
  set_nonblocking(stream.get());
  outputs_.watch(stream.get(), [this, process, &stream] {
    if (read_output(children_[process], stream) == 0) return;
    tell_of_terminal(process);
    deliver_(event::Printed{process});
  });
}

std::size_t ProcessStreams::read_output(Child& child, Fd& stream) {
  static std::array<char, kBusyPipeBytes> buffer;
  if (!stream) return 0;
  const ssize_t count = ::read(stream.get(), buffer.data(), buffer.size());
  // A terminal ends with EIO.
  if (count == 0 || (count < 0 && errno == EIO)) {
    outputs_.close(stream);
    if (!child.output && !child.errors) child.capture->flush();
  }
  if (count <= 0) return 0;
  // Pipe memory is rationed by user, so only those that fill up get more.
  if (count == kDefaultPipeBytes) ::fcntl(stream.get(), F_SETPIPE_SZ, int{kBusyPipeBytes});
  on_output_();
  const std::string_view bytes(buffer.data(), count);
  child.capture->add(bytes, &stream == &child.errors);
  if (child.terminal) child.terminal->printed(bytes);
  return bytes.size();
}

void ProcessStreams::drain(Child& child) {
  // In this order, so that an error is the last of the tail.
  for (Fd* stream : {&child.output, &child.errors}) {
    for (std::size_t total = 0, count = 1; count > 0 && total < kBytesToDrain; total += count)
      count = read_output(child, *stream);
  }
}

Bursts ProcessStreams::output_of(ProcessId process) {
  const auto found = children_.find(process);
  if (found == children_.end() || !found->second.capture) return {};
  drain(found->second);
  return found->second.capture->tail().bursts();
}

Time ProcessStreams::printed_at(ProcessId process) const {
  const auto found = children_.find(process);
  return found != children_.end() && found->second.capture
             ? found->second.capture->tail().added_at()
             : Time();
}

void ProcessStreams::tell_of_terminal(ProcessId process) {
  std::optional<DebugTerminal>& terminal = children_[process].terminal;
  if (const auto news = terminal ? terminal->news(process) : std::nullopt) deliver_(*news);
}

json::Value ProcessStreams::attach(ProcessId process, const Question& question, bool from_afar,
                                   const std::function<void(const action::Signal&)>& signal) {
  if (!launch_.spec.debug)
    return {{"error", "only a job that was started with --debug can be attached to"}};
  if (from_afar && launch_.secret.empty()) {
    return {{"error",
             "attaching across nodes needs a job with a secret; give it --secret_file, or run "
             "psctl on that node"}};
  }
  const auto found = children_.find(process);
  if (found == children_.end() || !found->second.terminal)
    return {{"error", question.name + " is not running"}, {"ended", true}};
  const Fd& own_end = found->second.output;
  auto [answer, interrupt, resized] = found->second.terminal->serve(question, own_end.get());
  answer["ended"] = !own_end;
  if (interrupt) signal({process, SIGINT, action::Signal::To::kProgram});
  if (resized) signal({process, SIGWINCH});
  tell_of_terminal(process);
  return answer;
}

void ProcessStreams::read_bootstrap(ProcessId process) {
  Child& child = children_[process];
  if (!child.bootstrap) return;
  std::array<char, kMaxRequestBytes> buffer;
  const ssize_t count = ::recv(child.bootstrap.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count < 0 && errno == EAGAIN) return;
  if (count <= 0 || child.bootstrap_input.size() > kMaxRequestBytes)
    return poller_.close(child.bootstrap);
  Strings lines = split(child.bootstrap_input.append(buffer.data(), count), '\n');
  child.bootstrap_input = std::move(lines.back());
  lines.pop_back();
  for (std::string& line : lines) deliver_(event::BootstrapRequest{process, std::move(line)});
}

void ProcessStreams::reply(ProcessId process, const std::string& line) {
  const std::string bytes = line + "\n";
  ::send(children_[process].bootstrap.get(), bytes.data(), bytes.size(),
         MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace psrun
