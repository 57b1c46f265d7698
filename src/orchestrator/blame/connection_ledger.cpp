#include "orchestrator/blame/connection_ledger.hpp"

#include <set>

namespace psrun {
namespace {

constexpr Duration kForgetAfter = 1h;

}  // namespace

bool ConnectionLedger::add(SocketId id, ProcessId process, Ends ends, bool listens,
                           Time known_since) {
  by_ends_[ends] = id;
  return sockets_.try_emplace(id, Socket{process, std::move(ends), listens, known_since}).second;
}

void ConnectionLedger::forget(ProcessId process) {
  std::erase_if(sockets_, [process](const auto& entry) { return entry.second.process == process; });
}

ConnectionLedger::Socket* ConnectionLedger::find(SocketId id) {
  const auto found = sockets_.find(id);
  return found == sockets_.end() ? nullptr : &found->second;
}

ConnectionLedger::Socket* ConnectionLedger::peer_of(const Socket& socket) {
  const auto id = by_ends_.find({socket.ends.second, socket.ends.first});
  return id == by_ends_.end() ? nullptr : find(id->second);
}

void ConnectionLedger::note(Time now, const std::vector<Hangup>& hangups,
                            const std::vector<Closed>& closed) {
  using enum CloseOrder;
  std::map<ProcessId, Time> first_news;
  const auto end = [&](Socket& socket, Time at, CloseOrder how) {
    socket.ended_at = at;
    socket.how = how;
    first_news.emplace(socket.process, at);
  };
  for (const auto& [id, at, both_ways] : hangups) {
    Socket* socket = find(id);
    if (socket == nullptr || socket->how == kClosedFirst) continue;
    socket->shut_both_ways = both_ways;
    socket->seen_at_once = !both_ways;
    end(*socket, at, both_ways ? kClosed : kLostPeer);
    Socket* peer = peer_of(*socket);
    if (peer != nullptr && !both_ways && peer->how != kLostPeer) end(*peer, at, kClosedFirst);
  }
  const Time seen_at = hangups.empty() ? now : hangups.front().at;
  for (const auto& [id, by_exit] : closed) {
    Socket* socket = find(id);
    if (socket == nullptr || socket->ended_at != kNever) continue;
    socket->by_exit = by_exit;
    end(*socket, first_news.emplace(socket->process, seen_at).first->second, kClosed);
  }
  std::erase_if(sockets_, [now](const auto& entry) {
    return now >= after(entry.second.ended_at, kForgetAfter);
  });
  std::erase_if(by_ends_, [this](const auto& entry) { return !sockets_.contains(entry.second); });
}

void ConnectionLedger::note_order(const std::vector<SocketId>& closed) {
  for (const SocketId id : closed) {
    if (Socket* socket = find(id)) socket->place = ++places_given_;
  }
}

CloseOrder ConnectionLedger::order_after_closing(const Socket& socket, const StateOf& state_of) {
  using enum CloseOrder;
  const Socket* peer = peer_of(socket);
  const bool peer_earlier = peer != nullptr && peer->how == kClosedFirst;
  // A shutdown() comes before the close, and only TCP's states show it.
  if (!peer_earlier && state_of(socket.ends) == TcpState::kClosedFirst) return kClosedFirst;
  if (peer_earlier || state_of({socket.ends.second, socket.ends.first}) == TcpState::kClosedFirst)
    return kLostPeer;
  if (peer != nullptr && peer->place != 0 && socket.place != 0)
    return socket.place < peer->place ? kClosedFirst : kLostPeer;
  if (peer != nullptr && (peer->ended_at == kNever || peer->how == kLostPeer)) return kClosedFirst;
  if (socket.shut_both_ways) return kLostPeer;
  // An exit mostly takes longer than the watcher does to wake and see the peer go first.
  return socket.by_exit && (peer == nullptr || !peer->by_exit) ? kPartlyFirst : kClosed;
}

std::map<ProcessId, event::Sighting> ConnectionLedger::examine(Time now, const StateOf& state_of,
                                                               bool hangups_are_seen) {
  std::map<ProcessId, event::Sighting> sightings;
  std::map<ProcessId, std::multiset<Time>> ports_closed;
  std::map<ProcessId, const Socket*> first_closed;
  for (const auto& [id, socket] : sockets_) {
    if (socket.place == 0) continue;
    const Socket*& first = first_closed.try_emplace(socket.process, &socket).first->second;
    if (socket.place < first->place) first = &socket;
  }
  for (auto& [id, socket] : sockets_) {
    if (socket.listens) ports_closed[socket.process].insert(socket.ended_at);
    const Socket* peer = peer_of(socket);
    if (socket.listens || (peer != nullptr && peer->process == socket.process)) continue;
    if (socket.how == CloseOrder::kClosed) {
      socket.how = order_after_closing(socket, state_of);
    } else if (socket.ended_at == kNever && !hangups_are_seen &&
               state_of(socket.ends) != TcpState::kEstablished) {
      socket.ended_at = now;
      socket.how = CloseOrder::kLostPeer;
    }
    event::Sighting& seen = sightings[socket.process];
    seen.connected = true;
    seen.connected_at = std::max(seen.connected_at, socket.known_since);
    // While a process closes one socket after another, its victims may get ahead of it.
    const Socket* first =
        first_closed.contains(socket.process) ? first_closed[socket.process] : nullptr;
    const bool was_overtaken = socket.how == CloseOrder::kLostPeer && peer != nullptr &&
                               first != nullptr && first->ended_at == socket.ended_at &&
                               first->place < peer->place && first != &socket;
    if (socket.ended_at != kNever && !was_overtaken)
      seen.closures.push_back({socket.ended_at, socket.how, socket.seen_at_once});
  }
  // Ports tell no order, so they count only if most of them went well before the connections.
  for (const auto& [process, times] : ports_closed) {
    const Time until = *std::next(times.begin(), std::ssize(times) / 2);
    event::Sighting& seen = sightings[process];
    if (until != kNever && until > seen.connected_at)
      seen.closures.push_back({until + kLastingConnection, CloseOrder::kClosed});
  }
  for (auto& [process, seen] : sightings) seen.process = process;
  return sightings;
}

}  // namespace psrun
