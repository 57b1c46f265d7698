#include "spawner/connections.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <set>

#include "spawner/procfs.hpp"

namespace psrun {

Fd borrow_descriptor(pid_t pid, int descriptor) {
  constexpr long kPidfdOpen = 434;
  constexpr long kPidfdGetfd = 438;
  const Fd process(static_cast<int>(::syscall(kPidfdOpen, pid, 0)));
  return Fd(static_cast<int>(::syscall(kPidfdGetfd, process.get(), descriptor, 0)));
}

void shut_down_connections(const std::vector<pid_t>& pids, const std::string& address) {
  std::set<std::string> files;
  for (const TcpSocket& row : tcp_sockets()) {
    if (row.remote.starts_with(address + ":")) files.insert(row.file);
  }
  for (const pid_t pid : pids) {
    for (const std::string& descriptor : list_folder(cat("/proc/", pid, "/fd"))) {
      if (files.contains(open_file(pid, descriptor)))
        ::shutdown(borrow_descriptor(pid, std::stoi(descriptor)).get(), SHUT_RDWR);
    }
  }
}

}  // namespace psrun
