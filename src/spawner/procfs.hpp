#pragma once

// What /proc says about processes and sockets. Everything here gives an empty answer when the
// process is gone or /proc is missing.

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace psrun {

struct ProcessInfo {
  std::string name;
  char state = '?';
  pid_t parent = 0;
  Duration cpu{};  ///< With that of the children it has reaped.
  std::int64_t rss_bytes = 0;
  bool exiting = false;

  bool stopped() const { return state == 'T' || state == 't'; }
};

/// Nothing for a zombie either.
std::optional<ProcessInfo> process_info(pid_t pid);

std::vector<pid_t> children_of(pid_t pid);

/// The process and its descendants, generation by generation.
std::vector<pid_t> process_tree(pid_t root);

/// By its program's name, since a script's process is named after the script.
bool is_shell(pid_t pid);

bool ignores_signal(pid_t pid, int signal);
bool catches_signal(pid_t pid, int signal);

std::vector<std::string> command_line(pid_t pid);

/// What a descriptor is open on: a path, or such as "socket:[123]".
std::string open_file(pid_t pid, std::string_view descriptor);

bool reads_pipe(pid_t pid, std::string_view descriptor);

/// Also true of one that is not yet connected or listening, which tcp_sockets() lacks.
bool is_tcp_socket(pid_t pid, std::string_view descriptor);

std::int64_t cpu_nanoseconds(pid_t pid);

/// With those of the children it has reaped.
std::int64_t bytes_written(pid_t pid);

/// The kernel function that the process sleeps in.
std::string wait_point(pid_t pid);

/// Whether it is a Python that prints its stack on SIGABRT.
bool dumps_python_stack(pid_t pid);

struct TcpSocket {
  std::string local;  ///< "10.0.0.1:6170", also for IPv4 inside IPv6.
  std::string remote;
  int state = 0;     ///< TCP_ESTABLISHED and so on.
  std::string file;  ///< As open_file() gives it.
};

/// All of this network namespace. It takes some milliseconds, however few there are.
std::vector<TcpSocket> tcp_sockets();

/// The TCP ports on which something listens for `address`, found without connecting.
std::set<int> listening_ports(const std::string& address);

/// "nginx (pid 12)" for the process that has the TCP port, or one of the Unix sockets; else "".
std::string holder_of(int port, const std::vector<std::string>& unix_names);

}  // namespace psrun
