#include "runtime/processes/connection_watch.hpp"

#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <set>

#include "base/names.hpp"
#include "spawner/procfs.hpp"

namespace psrun {
namespace {

constexpr Duration kFirstListing = 100ms;

/// A connection that is gone by then served one request, and its end means nothing.
constexpr Duration kLasting = 15ms;

/// One hang-up is followed by others within microseconds, too soon to sleep or look around between.
constexpr Duration kCascade = 2ms;

constexpr Duration kForgetAfter = 1h;

bool closed_first(int state) {
  return state == TCP_FIN_WAIT1 || state == TCP_FIN_WAIT2 || state == TCP_TIME_WAIT;
}

bool is_exiting(pid_t pid) {
  return process_info(pid).value_or(ProcessInfo{.exiting = true}).exiting;
}

/// Needs Linux 5.6 and the right to trace a child, which some containers withhold.
bool watch_hangup(int epoll, pid_t pid, int descriptor, std::uint64_t inode) {
  constexpr long kPidfdOpen = 434;
  constexpr long kPidfdGetfd = 438;
  const Fd process(static_cast<int>(::syscall(kPidfdOpen, pid, 0)));
  const Fd copy(static_cast<int>(::syscall(kPidfdGetfd, process.get(), descriptor, 0)));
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
  const std::lock_guard lock(mutex_);
  pids_.clear();
  sockets_.clear();
  by_ends_.clear();
  addresses_.clear();
  for (const Offer& node : roster) addresses_.push_back(node.address);
}

void ConnectionWatch::add(ProcessId process, pid_t pid) {
  const std::lock_guard lock(mutex_);
  pids_[process] = pid;
  std::erase_if(sockets_, [&](const auto& entry) { return entry.second.process == process; });
  changed_at_ = listed_at_ = monotonic_now();
  list_at_ = listed_at_ + kFirstListing;
}

void ConnectionWatch::note_activity() {
  // So that listing takes under a fiftieth of a core at first, and next to nothing later.
  const Duration pause =
      std::max({2 * kLasting, 50 * listing_cost_, (listed_at_ - changed_at_) / 50});
  // Not at once: these may be a process's last words, and a listing would hold up the job's end.
  list_at_ = std::min(list_at_, std::max(listed_at_ + pause, monotonic_now() + kLasting));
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
        found_new |= sockets_.try_emplace(file, Socket{process, pid, descriptor, started}).second;
      }
    }
  }
  listing_cost_ = Duration((cpu_nanoseconds(::getpid()) - own_cpu) / 1000);
  list_at_ = kNever;
  // An idle job is left alone until it prints again.
  if (busy || cpu - std::exchange(cpu_nanoseconds_, cpu) > 5'000'000 || found_new) note_activity();
  if (found_new && (!confirming || changed_at_ == listed_at_)) list_at_ = started + kLasting;
}

/// Says whether there were any.
bool ConnectionWatch::classify_new_sockets() {
  std::unique_lock lock(mutex_);
  const auto is_new = [](const auto& entry) { return entry.second.kind == Socket::Kind::kNew; };
  const bool any = std::ranges::any_of(sockets_, is_new);
  note_closures();
  if (std::ranges::none_of(sockets_, is_new)) return any;
  lock.unlock();
  std::map<std::string, TcpSocket> table;
  for (const TcpSocket& row : tcp_sockets()) table[row.file] = row;
  lock.lock();
  for (auto& [file, socket] : sockets_) {
    if (socket.kind != Socket::Kind::kNew) continue;
    const TcpSocket& row = table[file];
    // It stays new until it has connected or listens.
    if ((row.state == 0 || row.state == TCP_SYN_SENT) &&
        is_tcp_socket(socket.pid, socket.descriptor)) {
      socket.known_since = listed_at_;
      continue;
    }
    const bool within_job =
        !row.remote.ends_with(ignored_port_) &&
        (is_loopback(row.remote) || has(addresses_, split(row.remote, ':').front()));
    socket.kind = row.state == TCP_LISTEN                      ? Socket::Kind::kListener
                  : row.state == TCP_ESTABLISHED && within_job ? Socket::Kind::kConnection
                                                               : Socket::Kind::kOther;
    if (socket.kind == Socket::Kind::kOther) continue;
    socket.local = row.local;
    socket.remote = row.remote;
    changed_at_ = listed_at_;
    by_ends_[{row.local, row.remote}] = file;
    if (socket.kind == Socket::Kind::kListener) continue;
    if (!watch_hangup(hangups_.get(), socket.pid, std::stoi(socket.descriptor),
                      std::stoull(file.substr(8))))
      all_in_epoll_ = false;
  }
  if (changed_at_ == listed_at_ && !watcher_.joinable()) {
    stop_ = Pipe::open();
    epoll_event stop{.events = EPOLLIN};
    ::epoll_ctl(hangups_.get(), EPOLL_CTL_ADD, stop_.read.get(), &stop);
    watcher_ = std::jthread([this] { await_hangups(); });
  }
  return true;
}

void ConnectionWatch::note_closures(const Hangups& hangups) {
  const Time now = monotonic_now();
  std::map<ProcessId, Time> first_news;
  const auto note = [&](Socket& socket, Time at, CloseOrder how) {
    socket.ended_at = at;
    socket.how = how;
    first_news.emplace(socket.process, at);
  };
  for (const auto& [inode, at, both_ways] : hangups) {
    const auto found = sockets_.find(cat("socket:[", inode, "]"));
    if (found == sockets_.end() || found->second.how == CloseOrder::kClosedFirst) continue;
    found->second.shut_both_ways = both_ways;
    note(found->second, at, both_ways ? CloseOrder::kClosed : CloseOrder::kLostPeer);
    Socket* peer = peer_of(found->second);
    if (peer != nullptr && !both_ways && peer->how != CloseOrder::kLostPeer)
      note(*peer, at, CloseOrder::kClosedFirst);
  }
  for (auto& [file, socket] : sockets_) {
    if (socket.ended_at != kNever || open_file(socket.pid, socket.descriptor) == file) continue;
    socket.by_exit = !hangups.empty() && all_in_epoll_ && is_exiting(socket.pid);
    const Time at = first_news.emplace(socket.process, hangups.empty() ? now : hangups.front().at)
                        .first->second;
    note(socket, at, CloseOrder::kClosed);
  }
  std::erase_if(by_ends_, [&](const auto& entry) { return !sockets_.contains(entry.second); });
  std::erase_if(sockets_, [now](const auto& entry) {
    return now >= after(entry.second.ended_at,
                        entry.second.kind > Socket::Kind::kOther ? kForgetAfter : 0s);
  });
}

ConnectionWatch::Socket* ConnectionWatch::peer_of(const Socket& socket) {
  const auto file = by_ends_.find({socket.remote, socket.local});
  const auto found = file == by_ends_.end() ? sockets_.end() : sockets_.find(file->second);
  return found == sockets_.end() ? nullptr : &found->second;
}

/// The end that closes first waits in FIN_WAIT and TIME_WAIT. A reset leaves no such trace.
void ConnectionWatch::settle_order(Time now) {
  std::optional<std::map<Ends, int>> states;
  const auto state_of = [&](const Ends& ends) {
    if (!states) {
      states.emplace();
      for (const TcpSocket& row : tcp_sockets()) (*states)[{row.local, row.remote}] = row.state;
    }
    return (*states)[ends];
  };
  for (auto& [file, socket] : sockets_) {
    if (socket.kind != Socket::Kind::kConnection) continue;
    const Ends near{socket.local, socket.remote};
    const Ends far{socket.remote, socket.local};
    const Socket* peer = peer_of(socket);
    if (peer != nullptr && peer->process == socket.process) {
      socket.kind = Socket::Kind::kOther;
    } else if (socket.ended_at == kNever) {
      if (!all_in_epoll_ && state_of(near) != TCP_ESTABLISHED)
        std::tie(socket.ended_at, socket.how) = std::pair(now, CloseOrder::kLostPeer);
    } else if (socket.how == CloseOrder::kClosed) {
      const bool peer_later =
          peer != nullptr && (peer->ended_at == kNever || peer->how == CloseOrder::kLostPeer);
      const bool peer_earlier = peer != nullptr && peer->how == CloseOrder::kClosedFirst;
      if (peer_later || (!peer_earlier && closed_first(state_of(near)))) {
        socket.how = CloseOrder::kClosedFirst;
      } else if (peer_earlier || socket.shut_both_ways || closed_first(state_of(far))) {
        socket.how = CloseOrder::kLostPeer;
      } else if (socket.by_exit && (peer == nullptr || !peer->by_exit)) {
        // An exit mostly takes longer than the watcher does to wake and see the peer go first.
        socket.how = CloseOrder::kPartlyFirst;
      }
    }
  }
}

event::Examined ConnectionWatch::examine() {
  const std::lock_guard lock(mutex_);
  note_closures();
  settle_order(monotonic_now());
  std::map<ProcessId, event::Sighting> sightings;
  for (const auto& [process, pid] : pids_) sightings[process].exiting = is_exiting(pid);
  std::map<ProcessId, std::multiset<Time>> ports_closed;
  for (const auto& [file, socket] : sockets_) {
    if (socket.kind == Socket::Kind::kListener)
      ports_closed[socket.process].insert(socket.ended_at);
    if (socket.kind != Socket::Kind::kConnection) continue;
    event::Sighting& seen = sightings[socket.process];
    seen.connected_at = std::max(seen.connected_at, socket.known_since);
    if (socket.ended_at != kNever) seen.closures.push_back({socket.ended_at, socket.how});
  }
  // Ports tell no order, so they count only if most of them went well before the connections.
  for (const auto& [process, times] : ports_closed) {
    const Time until = *std::next(times.begin(), std::ssize(times) / 2);
    event::Sighting& seen = sightings[process];
    if (until != kNever && until > seen.connected_at)
      seen.closures.push_back({until + kLasting, CloseOrder::kClosed});
  }
  event::Examined examined;
  for (auto& [process, seen] : sightings)
    examined.sightings.emplace_back(std::move(seen)).process = process;
  return examined;
}

}  // namespace psrun
