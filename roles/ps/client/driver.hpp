#pragma once

#include <mutex>

#include "ps/core/client_core.hpp"

namespace psrun::ps {

// Connects a ClientCore with the world: with ZeroMQ, or with the simulator. The clients of one
// process's threads share one.
class Driver {
 public:
  explicit Driver(ClientSetup setup) : synchronous(setup.synchronous), core_(std::move(setup)) {}
  virtual ~Driver() = default;

  const ClientCore& core() const { return core_; }

  // Gives the core an event, and carries out its actions.
  virtual void step(ClientEvent event) = 0;
  // Returns once the core awaits nothing, and all that was lent is free again.
  virtual void wait() = 0;

  // A frame of bytes that the caller keeps alive until wait() has returned.
  virtual Frame lend(Bytes bytes) { return Frame(bytes); }
  virtual void warn(const std::string& text) = 0;
  virtual uint64_t random_number() = 0;
  // The trainer has finished, so another client may take its place.
  virtual void step_down() {}

  std::recursive_mutex in_use;
  std::string run_id;
  bool synchronous = false;
  bool hosts_may_go = false;  // So a save is of use only if every host sees all of it.
  bool bundles = false;  // Requests stay back until wait(), and then go in one message to a server.
  uint64_t team = 0;
  uint64_t muted_until = 0;  // Pushes are dropped until so many barriers have been completed.
  bool may_rejoin = false;   // The trainer was restarted alone, and has not called load() since.

 protected:
  ClientCore core_;
};

}  // namespace psrun::ps
