#pragma once

#include "ps/replication/host_actions.hpp"
#include "ps/transport/sockets.hpp"

namespace psrun::ps {

// A server's connections to the others. They only send; answers come as any request does.
class PeerLines {
 public:
  PeerLines(zmq::context_t& context, const Site& site, std::string key)
      : context_(context), site_(site), key_(std::move(key)) {}

  void add(const SendToPeer& order) {
    Peer& peer = peers_[order.server];
    if (!peer.line || peer.life != order.address.life) {
      peer = {order.address.life, line_to(context_, site_, order.server, order.address, key_)};
    }
    peer.line->add({Frame(packed(order.message))});
    peer.line->add(order.message.payload);
  }

  void flush() {
    for (auto& [server, peer] : peers_) peer.line->flush();
  }

  // ZeroMQ would connect again, but without the shared memory.
  void drop_broken() {
    std::erase_if(peers_, [](const auto& each) {
      while (const auto connected = each.second.line->next_event()) {
        if (!*connected) return true;
      }
      return false;
    });
  }

 private:
  struct Peer {
    int32_t life = 0;
    std::unique_ptr<Line> line;
  };

  zmq::context_t& context_;
  const Site& site_;
  const std::string key_;
  std::map<uint32_t, Peer> peers_;
};

}  // namespace psrun::ps
