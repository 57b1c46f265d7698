#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace psrun {

/// Reserves port numbers among psrun jobs for as long as it lives. A claim is an abstract Unix
/// socket: it dies with the job, and leaves the TCP port itself free for the role to bind.
/// Every descriptor slows every spawn, so a full block of neighbouring claims becomes one.
class PortClaims {
 public:
  /// Takes the port if nothing uses it on any address, not even a closed connection.
  bool try_claim(int port);

  /// Takes a port that the user asked for. Throws an Error that names its holder.
  void require(const std::string& address, int port);

 private:
  Fd claim(int port) const;
  void keep(int port, Fd claim);

  std::map<int, std::vector<Fd>> by_block_;
  std::vector<Fd> others_;
};

/// "port 6170 is in use by nginx (pid 12)".
std::string describe_taken_port(int port);

}  // namespace psrun
