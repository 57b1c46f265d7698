// Host files as Open MPI, MPICH, DeepSpeed, Horovod and PBS write them.
#pragma once

#include "planner/job_spec.hpp"

namespace psrun::ssh {

constexpr std::size_t kMaxHosts = 1000;

struct Host {
  std::string name;
  std::string user;  ///< Empty: ssh decides.
  int slots = 1;     ///< Those of all its lines together.
  int max_slots = kMaxProcessesPerNode;

  std::string login() const { return user.empty() ? name : cat(user, "@", name); }
};

struct HostFile {
  std::vector<Host> hosts;   ///< In order of first mention.
  bool gives_slots = false;  ///< By a number, or by listing a host again.

  Strings names() const;
};

/// `path` is for messages. Throws a usage error that names the line.
HostFile parse_host_file(std::string_view text, const std::string& path);

HostFile read_host_file(const std::string& path);

}  // namespace psrun::ssh
