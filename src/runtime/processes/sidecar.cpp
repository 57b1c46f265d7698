#include "runtime/processes/sidecar.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "base/error.hpp"
#include "logging/messages.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr Duration kStartLimit = 2min;

/// For it to take a reply, and to tidy up.
constexpr int kPatienceSeconds = 2;

std::pair<std::string, std::string> cut_at(std::string_view text, char separator) {
  const std::size_t at = std::min(text.find(separator), text.size());
  return {cat(text.substr(0, at)), cat(text.substr(std::min(at + 1, text.size())))};
}

}  // namespace

Sidecar::Sidecar(SidecarSpec spec, const AttemptContext& context, const Start& start,
                 Poller& poller, std::function<void(Event)> deliver)
    : spec_(std::move(spec)),
      poller_(poller),
      deliver_(std::move(deliver)),
      output_path_(context.private_dir + "/sidecar.log") {
  for (const ProcessId id : context.plan.by_node[context.rank]) {
    if (const auto rank = context.plan.processes[id].world_rank) processes_[cat(*rank)] = id;
  }
  if (processes_.empty() || spec_.command.empty() || !exists(spec_.command.front())) {
    ended("");
    return;
  }
  auto [own_end, its_end] = socket_pair();
  const timeval patience{kPatienceSeconds, 0};
  ::setsockopt(own_end.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  const Fd output(::open(output_path_.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  start(output.get(), its_end.get());
  socket_ = std::move(own_end);
  poller_.watch(socket_.get(), [this] { read(); });
  ready_by_ = monotonic_now() + kStartLimit;
}

Sidecar::~Sidecar() {
  if (socket_ && ready_ && spec_.tidies_up) {
    ::shutdown(socket_.get(), SHUT_WR);
    pollfd gone{socket_.get(), POLLRDHUP, 0};
    ::poll(&gone, 1, kPatienceSeconds * 1000);
  }
  poller_.close(socket_);
}

Time Sidecar::attend() {
  if (monotonic_now() < ready_by_) return ready_by_;
  deliver_(event::Trouble{kExitCannotGoOn,
                          cat(spec_.name, " did not start within ", format_duration(kStartLimit))});
  ready_by_ = kNever;
  return {};
}

void Sidecar::read() {
  std::array<char, 64 << 10> buffer;
  const ssize_t count = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (!socket_ || (count < 0 && errno == EAGAIN)) return;
  if (count <= 0) {
    poller_.close(socket_);
    return ended(cat(trim(split(trim(read_file(output_path_).value_or("")), '\n').back())));
  }
  Strings lines = split(input_.append(buffer.data(), count), '\n');
  input_ = std::move(lines.back());
  lines.pop_back();
  // Delivered last, and from copies, because an event may end the attempt and this object with it.
  std::vector<Event> events;
  for (const std::string& line : lines) handle(line, events);
  const auto deliver = deliver_;
  for (Event& event : events) deliver(std::move(event));
}

void Sidecar::handle(std::string_view line, std::vector<Event>& events) {
  const auto [word, rest] = cut_at(line, ' ');
  const auto [rank, text] = cut_at(rest, ' ');
  if (word == "env") {
    variables_[rank].insert(cut_at(text, '='));
  } else if (word == "port") {
    port_ = static_cast<int>(parse_integer(rest).value_or(0));
  } else if (word == "ready") {
    ready_ = true;
    ready_by_ = kNever;
    events.emplace_back(event::SidecarReady{});
  } else if (word == "from" && processes_.contains(rank)) {
    events.emplace_back(event::BootstrapRequest{processes_[rank], text});
  }
}

void Sidecar::ended(const std::string& last_words) {
  ready_by_ = kNever;
  const std::string why = last_words.empty() ? "" : ": " + printable(last_words, 500);
  if (ready_) return deliver_(event::Trouble{kExitCannotGoOn, cat(spec_.name, " has died", why)});
  if (!why.empty()) log::warning(cat("going on without ", spec_.name, why));
  deliver_(event::SidecarReady{});
}

void Sidecar::send(const std::string& line) {
  const std::string bytes = line + "\n";
  if (socket_ &&
      ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes))
    throw Error(kExitCannotGoOn, spec_.name + " does not answer");
}

Environment Sidecar::variables_for(int rank) {
  Environment variables = variables_[cat(rank)];
  variables.insert(variables_["*"].begin(), variables_["*"].end());
  if (!ready_) variables.insert(spec_.otherwise.begin(), spec_.otherwise.end());
  return variables;
}

}  // namespace psrun
