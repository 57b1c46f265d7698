#include "runtime/processes/connection_watch.hpp"

#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/names.hpp"
#include "spawner/connections.hpp"
#include "spawner/procfs.hpp"
#include "spawner/unix_sockets.hpp"

namespace psrun {
namespace {

constexpr Duration kFirstListing = 100ms;

/// One hang-up is followed by others within microseconds, too soon to sleep or look around between.
constexpr Duration kCascade = 2ms;

/// Reading the kernel's table takes some 10 ms, and a process may keep an unconnected socket for
/// good.
constexpr Duration kUnconnectedPause = 500ms;

using TcpState = ConnectionLedger::TcpState;

TcpState state_from(int state) {
  if (state == TCP_FIN_WAIT1 || state == TCP_FIN_WAIT2 || state == TCP_TIME_WAIT)
    return TcpState::kClosedFirst;
  return state == TCP_ESTABLISHED ? TcpState::kEstablished : TcpState::kOther;
}

/// Of "socket:[1234]".
std::uint64_t inode_of(const std::string& file) { return std::stoull(file.substr(8)); }

/// TCP's table, and Unix sockets in its terms: their ends are the two files.
std::vector<TcpSocket> all_sockets() {
  std::vector<TcpSocket> rows = tcp_sockets();
  for (const auto& [own, peer] : unix_peers()) {
    const std::string file = cat("socket:[", own, "]");
    rows.push_back({file, cat("socket:[", peer, "]"), TCP_ESTABLISHED, file});
  }
  return rows;
}

bool is_exiting(pid_t pid) {
  return process_info(pid).value_or(ProcessInfo{.exiting = true}).exiting;
}

bool watch_hangup(int epoll, pid_t pid, int descriptor, std::uint64_t inode) {
  const Fd copy = borrow_descriptor(pid, descriptor);
  epoll_event event{.events = EPOLLRDHUP | EPOLLONESHOT, .data = {.u64 = inode}};
  return ::epoll_ctl(epoll, EPOLL_CTL_ADD, copy.get(), &event) == 0;
}

/// A thread that asks for short turns gets them sooner, from Linux 6.12 on.
void ask_for_short_turns() {
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::uint32_t nice, priority;
    std::uint64_t runtime_nanoseconds, deadline, period;
  } attributes{};
  if (::syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.runtime_nanoseconds = 100'000;
  ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

ConnectionWatch::ConnectionWatch() : hangups_(::epoll_create1(EPOLL_CLOEXEC)) {}

void ConnectionWatch::await_hangups() {
  ask_for_short_turns();
  while (true) {
    Hangups hangups;
    while (hangups.empty() || monotonic_now() < hangups.front().at + kCascade) {
      std::array<epoll_event, 256> events;
      const int count =
          ::epoll_wait(hangups_.get(), events.data(), events.size(), hangups.empty() ? -1 : 0);
      const Time now = monotonic_now();
      for (int i = 0; i < count; ++i) {
        if (events[i].data.u64 == 0) return;
        hangups.push_back(
            {events[i].data.u64, now, (events[i].events & (EPOLLHUP | EPOLLERR)) == EPOLLHUP});
      }
    }
    const std::lock_guard lock(mutex_);
    note_closures(hangups);
  }
}

void ConnectionWatch::reset(const Roster& roster) {
  stop();
  if (!roster.empty()) watcher_ = {};
  set_nodes(roster);
  const std::lock_guard lock(mutex_);
  pids_.clear();
  sockets_.clear();
  ledger_ = {};
}

void ConnectionWatch::set_nodes(const Roster& roster) {
  const std::lock_guard lock(mutex_);
  addresses_.clear();
  for (const Offer& node : roster) addresses_.push_back(node.address);
}

void ConnectionWatch::add(ProcessId process, pid_t pid) {
  const std::lock_guard lock(mutex_);
  pids_[process] = pid;
  std::erase_if(sockets_, [&](const auto& entry) { return entry.second.process == process; });
  ledger_.forget(process);
  changed_at_ = listed_at_ = monotonic_now();
  list_at_ = listed_at_ + kFirstListing;
}

void ConnectionWatch::note_activity() {
  // So that listing takes under a fiftieth of a core at first, and next to nothing later.
  const Duration pause =
      std::max({2 * kLastingConnection, 50 * listing_cost_, (listed_at_ - changed_at_) / 50});
  // Not at once: these may be a process's last words, and a listing would hold up the job's end.
  list_at_ = std::min(list_at_, std::max(listed_at_ + pause, monotonic_now() + kLastingConnection));
}

void ConnectionWatch::list_sockets() {
  listed_at_ = monotonic_now();
  const bool confirming = classify_new_sockets();
  bool found_new = false;
  const Time started = monotonic_now();
  const std::int64_t own_cpu = cpu_nanoseconds(::getpid());
  std::int64_t cpu = 0;
  bool busy = false;
  for (const auto& [process, leader] : pids_) {
    for (const pid_t pid : process_tree(leader)) {
      cpu += cpu_nanoseconds(pid);
      busy = busy || contains("RD", cat(process_info(pid).value_or(ProcessInfo()).state));
      for (const std::string& descriptor : list_folder(cat("/proc/", pid, "/fd"))) {
        const std::string file = open_file(pid, descriptor);
        if (!file.starts_with("socket:")) continue;
        const std::lock_guard lock(mutex_);
        const Socket socket{process, pid, descriptor, started, started + kLastingConnection};
        found_new |= sockets_.try_emplace(file, socket).second;
      }
    }
  }
  listing_cost_ = Duration((cpu_nanoseconds(::getpid()) - own_cpu) / 1000);
  list_at_ = kNever;
  // An idle job is left alone until it prints again.
  if (busy || cpu - std::exchange(cpu_nanoseconds_, cpu) > 5'000'000 || found_new) note_activity();
  if (confirming && changed_at_ != listed_at_) return;
  const std::lock_guard lock(mutex_);
  for (const auto& [file, socket] : sockets_) list_at_ = std::min(list_at_, socket.classify_at);
}

bool ConnectionWatch::is_within_job(const Socket& socket, const std::string& remote) const {
  if (const auto peer = sockets_.find(remote); peer != sockets_.end())
    return peer->second.process != socket.process;
  return !remote.ends_with(ignored_port_) &&
         (is_loopback(remote) || has(addresses_, split(remote, ':').front()));
}

/// Says whether any were due.
bool ConnectionWatch::classify_new_sockets() {
  std::unique_lock lock(mutex_);
  const auto is_due = [this](const auto& entry) { return entry.second.classify_at <= listed_at_; };
  const bool any = std::ranges::any_of(sockets_, is_due);
  note_closures();
  if (std::ranges::none_of(sockets_, is_due)) return any;
  lock.unlock();
  std::map<std::string, TcpSocket> table;
  for (const TcpSocket& row : all_sockets()) table[row.file] = row;
  lock.lock();
  // One end of a Unix socket may have been passed over when it had no known peer.
  for (const auto& [file, socket] : sockets_) {
    const auto peer = sockets_.find(table[file].remote);
    if (socket.classify_at == kNever || peer == sockets_.end()) continue;
    if (std::exchange(peer->second.classify_at, listed_at_) == kNever)
      peer->second.known_since = socket.known_since;
  }
  for (auto& [file, socket] : sockets_) {
    if (socket.classify_at == kNever) continue;
    const TcpSocket& row = table[file];
    // It stays new until it has connected or listens.
    if ((row.state == 0 || row.state == TCP_SYN_SENT) &&
        is_tcp_socket(socket.pid, socket.descriptor)) {
      socket.known_since = listed_at_;
      socket.classify_at = listed_at_ + kUnconnectedPause;
      continue;
    }
    socket.classify_at = kNever;
    const bool listens = row.state == TCP_LISTEN;
    if (!listens && (row.state != TCP_ESTABLISHED || !is_within_job(socket, row.remote))) continue;
    if (!ledger_.add(inode_of(file), socket.process, {row.local, row.remote}, listens,
                     socket.known_since))
      continue;
    changed_at_ = listed_at_;
    if (listens) continue;
    closes_.watch(socket.pid, socket.descriptor, inode_of(file));
    if (!watch_hangup(hangups_.get(), socket.pid, std::stoi(socket.descriptor), inode_of(file)))
      all_in_epoll_ = false;
  }
  if (changed_at_ == listed_at_ && !watcher_.joinable()) {
    stop_ = Pipe::open();
    epoll_event stop{.events = EPOLLIN};
    ::epoll_ctl(hangups_.get(), EPOLL_CTL_ADD, stop_.read.get(), &stop);
    watcher_ = std::jthread([this] {
      await_hangups();
      std::unique_lock held(mutex_);
      const CloseLog last = std::exchange(closes_, {});
      held.unlock();
    });
  }
  return true;
}

void ConnectionWatch::note_closures(const Hangups& hangups) {
  std::vector<ConnectionLedger::Closed> closed;
  std::erase_if(sockets_, [&](const auto& entry) {
    const auto& [file, socket] = entry;
    if (open_file(socket.pid, socket.descriptor) == file) return false;
    closed.push_back({inode_of(file), !hangups.empty() && all_in_epoll_ && is_exiting(socket.pid)});
    return true;
  });
  ledger_.note_order(closes_.take());
  ledger_.note(monotonic_now(), hangups, closed);
}

event::Examined ConnectionWatch::examine() {
  const std::lock_guard lock(mutex_);
  note_closures();
  std::optional<std::map<ConnectionLedger::Ends, int>> states;
  const auto state_of = [&states](const ConnectionLedger::Ends& ends) {
    if (!states) {
      states.emplace();
      for (const TcpSocket& row : all_sockets()) (*states)[{row.local, row.remote}] = row.state;
    }
    return state_from((*states)[ends]);
  };
  auto sightings = ledger_.examine(monotonic_now(), state_of, all_in_epoll_);
  for (const auto& [process, pid] : pids_) sightings[process].exiting = is_exiting(pid);
  event::Examined examined;
  for (auto& [process, seen] : sightings)
    examined.sightings.emplace_back(std::move(seen)).process = process;
  return examined;
}

}  // namespace psrun
