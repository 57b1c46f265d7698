// What happens to a ServerCore, and what it asks its driver to do.
#pragma once

#include <variant>

#include "ps/core/journal.hpp"
#include "ps/protocol/disk_work.hpp"

namespace psrun::ps {

// The first event of a server that was restarted.
struct CameBack {
  std::string journal;
};
struct Requested {
  Route route;
  Request request;
};

// No result will come for disk work that has begun, and what a load has staged is to go.
struct Abandoned {};

// A Departure is a trainer's. A DiskResult or Abandoned follows a DiskWork before any other event.
using ServerEvent = std::variant<CameBack, Requested, Departure, DiskResult, Abandoned>;

struct Reply {
  Route route;
  Frame frame;
};
// For the user, after the server's name.
struct Say {
  std::string text;
};
// The server cannot go on without losing work, and neither could a later life of it.
struct Fail {
  std::string text;
};

using ServerAction = std::variant<Remember, Reply, DiskWork, Say, Fail>;
using ServerActions = std::vector<ServerAction>;

}  // namespace psrun::ps
