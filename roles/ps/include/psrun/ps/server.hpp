#pragma once

#include <memory>
#include <string>

#include <psrun/identity.hpp>
#include <psrun/ps/types.hpp>

namespace psrun::ps {

// One shard of a job's tables. The trainers declare them, so a server needs no settings.
class Server {
 public:
  // Listens on `self.endpoint` and nowhere else.
  explicit Server(const Identity& self);
  ~Server();

  // The bound address, which tells the port when the endpoint asked for port 0.
  std::string endpoint() const;

  // Serves until every trainer has called Client::finish().
  void run();

  // Serves on, also to trainers that come back after they have finished.
  [[noreturn]] void run_forever();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace psrun::ps
