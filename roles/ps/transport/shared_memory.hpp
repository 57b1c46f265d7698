#pragma once

#include <optional>

#include "ps/protocol/messages.hpp"
#include "ps/transport/site.hpp"

namespace psrun::ps {

// Carries the large messages of one connection within a host, which spares the kernel two copies.
// The client makes the memory and sends an offer ahead of its hello. If the server can open it,
// either side may put a message there and send only a ticket for it. So the socket still decides
// the order, and whatever finds no room goes through it whole.
class SharedMemory {
 public:
  // Both give null where it cannot be had, as when a container hides the other process.
  static std::unique_ptr<SharedMemory> create(uint64_t token);
  static std::unique_ptr<SharedMemory> accept(const Frame& offer);

  static bool is_offer(const Frame& frame);
  static bool is_ticket(const Frame& frame);

  Frame offer() const;
  bool client_has_closed() const;

  // Gives a ticket, or nothing if the message should go through the socket.
  std::optional<Frame> put(const Frame& head, const Frame& body = {});
  // The message keeps its room until its frames are gone.
  Request take(const Frame& ticket) const;

 private:
  struct Layout;
  struct Offer {
    uint64_t mark;
    uint64_t token;
    int32_t process;
    int32_t descriptor;
  };

  bool is_offered(std::error_code& error) const;
  bool map(int descriptor);

  Offer offer_{};
  Descriptor file_;  // Only the client keeps it.
  std::shared_ptr<Layout> memory_;
  bool is_server_ = false;
};

}  // namespace psrun::ps
