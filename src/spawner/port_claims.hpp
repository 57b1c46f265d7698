#pragma once

#include <string>
#include <vector>

#include "base/files.hpp"

namespace psrun {

/// Reserves port numbers among psrun jobs for as long as it lives. A claim is an abstract Unix
/// socket: it dies with the job, and leaves the TCP port itself free for the role to bind.
class PortClaims {
 public:
  /// Takes the port if nothing uses it on any address, not even a closed connection.
  bool try_claim(int port);

  /// Takes a port that the user asked for. Throws an Error that names its holder.
  void require(const std::string& address, int port);

 private:
  bool claim_name(const std::string& name);

  std::vector<Fd> claims_;
};

/// "port 6170 is in use by nginx (pid 12)".
std::string describe_taken_port(int port);

}  // namespace psrun
