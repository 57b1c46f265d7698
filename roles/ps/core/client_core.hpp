#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <set>
#include <variant>

#include "ps/protocol/messages.hpp"
#include "ps/protocol/placement.hpp"

namespace psrun::ps {

using Milliseconds = std::chrono::milliseconds;

// Is given the server's index, and the result or the error's text.
using OnAnswer = std::function<void(uint32_t, Status, Bytes)>;

struct Opened {};
struct Submitted {
  uint32_t server;
  Request request;
  OnAnswer on_answer;
};
// The core gives it its round, and sends it to each server that takes part.
struct Arrived {
  Arrival arrival;
  OnAnswer on_answer;
};
// Names the call for warnings, such as "save()".
struct Calling {
  const char* name;
};
struct Closing {};
struct Received {
  uint32_t server;
  Frame frame;
};
struct Connected {
  uint32_t server;
};
struct Disconnected {
  uint32_t server;
};
// The client has waited so long. Time in which it was suspended or did other work does not count.
struct Waited {
  Milliseconds time;
};

// All servers have completed so many barriers, and hold no pushes.
struct Regrouped {
  Rounds rounds;
};

// A Departure is a server's.
using ClientEvent = std::variant<Opened, Submitted, Arrived, Calling, Closing, Received, Connected,
                                 Disconnected, Waited, Departure, Placement, Regrouped>;

// Opens a connection in place of the last, and keeps trying until it is Connected.
struct Dial {
  uint32_t server;
  uint32_t process;  // The one that is the slot's primary.
};
struct Send {
  uint32_t server;
  Request request;
};
struct Warn {
  std::string text;
};

using ClientAction = std::variant<Dial, Send, Warn>;
using ClientActions = std::vector<ClientAction>;

struct ClientSetup {
  JobShape job;
  Placement placement;  // The first.
  uint32_t trainer = kReader;
  int32_t life = 0;
  uint64_t session = 0;
  bool synchronous = false;
  bool servers_come_back = false;
  bool psrun_tells_departures = false;
  Milliseconds connect_timeout{};
};

// A client's session with all servers. It numbers the requests, and repeats them over one
// connection after another until each is answered. It has no clock or socket.
class ClientCore {
 public:
  explicit ClientCore(ClientSetup setup);

  ClientActions step(ClientEvent event);

  const ClientSetup& setup() const { return setup_; }
  // The first server that owes a welcome or an answer.
  std::optional<uint32_t> awaited() const;
  // Why the client has given up for good. Empty until then.
  const std::string& loss() const { return loss_; }
  // Server 0's first, but `updated` if any server's rows had been.
  const Welcome& welcome() const { return welcome_; }
  const Placement& placement() const { return placement_; }
  // The barriers that all servers are known to have completed.
  uint64_t rounds() const;
  // "server 1 at 10.0.0.2:6170"
  std::string describe(uint32_t server) const;

 private:
  struct Pending {
    Request request;
    OnAnswer on_answer;
  };

  struct Link {
    std::deque<Pending> pending;
    size_t sent = 0;             // Of the pending, on this connection.
    size_t reads_sent = 0;       // Among those.
    std::vector<Request> holds;  // Answered, and kept for the server's next life.
    uint64_t sequence = 0;
    uint32_t connection = 0;
    Rounds rounds;
    bool joined = false;  // It has had a welcome, on any connection.
    bool up = false;      // On this one.
    bool connected = false;
    bool must_dial = false;
    bool departed = false;
    int hang_ups = 0;         // Since the last welcome.
    Milliseconds orphaned{};  // Since all of its holders are known to be gone.
    Milliseconds unreachable{};
    Milliseconds silent{};

    bool owes() const { return !joined || !pending.empty(); }
  };

  void on(const Opened& event);
  void on(Submitted& event);
  void on(Arrived& event);
  void on(const Calling& event) { call_ = event.name; }
  void on(const Closing& event);
  void on(const Received& event);
  void on(const Connected& event) { links_[event.server].connected = true; }
  void on(const Disconnected& event);
  void on(const Waited& event);
  void on(const Departure& departure);
  void on(Placement& placement);
  void on(const Regrouped& event);

  void send(uint32_t server, const Request& request);
  void dial(uint32_t server);
  void take_welcome(uint32_t server, Bytes result);
  void take_answer(uint32_t server, Status status, Bytes result);
  void withdraw();
  void send_pending(uint32_t server);
  void watch_connection(uint32_t server, Milliseconds time);
  bool is_orphan(uint32_t server) const;
  void probe();
  void warn_of_wait(std::string_view whom);
  void lose(uint32_t server, const std::string& why);

  const ClientSetup setup_;
  Placement placement_ = setup_.placement;
  std::set<std::pair<uint32_t, int32_t>> gone_;  // Processes and their lives, if slots move.
  std::vector<Link> links_;
  ClientActions out_;
  Welcome welcome_;
  std::string loss_;
  const char* call_ = nullptr;
  Milliseconds waited_{};  // Since the last answer.
  bool warned_ = false;
};

}  // namespace psrun::ps
