#include "spawner/procfs.hpp"

#include <arpa/inet.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "base/files.hpp"

namespace psrun {
namespace {

std::string read_entry(pid_t pid, std::string_view entry) {
  return read_file(cat("/proc/", pid, "/", entry)).value_or("");
}

std::string link_target(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored);
}

std::vector<pid_t> numbers_in(const Strings& words) {
  std::vector<pid_t> numbers;
  for (const std::string& word : words) {
    if (const auto number = parse_integer(word)) numbers.push_back(static_cast<pid_t>(*number));
  }
  return numbers;
}

std::uint64_t hex_number(const std::string& text) {
  return std::strtoull(text.c_str(), nullptr, 16);
}

struct TcpSocket {
  std::string address;  ///< In the kernel's hexadecimal.
  int port;
  bool listening;
  std::string inode;
};

std::vector<TcpSocket> tcp_sockets() {
  std::vector<TcpSocket> sockets;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    for (const std::string& line : split(read_file(table).value_or(""), '\n')) {
      const Strings columns = split_list(line, ' ');
      const Strings local = columns.size() > 9 ? split(columns[1], ':') : Strings();
      if (local.size() != 2) continue;
      sockets.push_back(
          {local[0], static_cast<int>(hex_number(local[1])), columns[3] == "0A", columns[9]});
    }
  }
  return sockets;
}

std::string owner_of(const Strings& inodes) {
  Strings links;
  for (const std::string& inode : inodes) links.push_back(cat("socket:[", inode, "]"));
  if (links.empty()) return "";
  for (const pid_t pid : numbers_in(list_folder("/proc"))) {
    const std::string folder = cat("/proc/", pid, "/fd/");
    for (const std::string& fd : list_folder(folder)) {
      if (!has(links, link_target(folder + fd))) continue;
      return cat(printable(trim(read_entry(pid, "comm"))), " (pid ", pid, ")");
    }
  }
  return "";
}

}  // namespace

bool ProcessInfo::is_shell() const { return has({"sh", "bash", "dash", "ash", "zsh"}, name); }

std::optional<ProcessInfo> process_info(pid_t pid) {
  const std::string stat = read_entry(pid, "stat");
  const std::size_t open = stat.find('(');
  const std::size_t close = stat.rfind(')');
  if (close == std::string::npos) return std::nullopt;
  const Strings fields = split_list(std::string_view(stat).substr(close + 1), ' ');
  if (fields.size() < 22 || fields[0] == "Z") return std::nullopt;
  const auto number = [&](std::size_t i) { return parse_integer(fields[i]).value_or(0); };
  const auto ticks = number(11) + number(12) + number(13) + number(14);
  return ProcessInfo{.name = stat.substr(open + 1, close - open - 1),
                     .state = fields[0][0],
                     .parent = static_cast<pid_t>(number(1)),
                     .cpu = Duration(ticks * 1'000'000 / ::sysconf(_SC_CLK_TCK)),
                     .rss_bytes = number(21) * ::sysconf(_SC_PAGESIZE)};
}

std::vector<pid_t> children_of(pid_t pid) {
  static const bool kernel_lists_children = exists("/proc/thread-self/children");
  if (kernel_lists_children) {
    std::string list;
    for (const std::string& thread : list_folder(cat("/proc/", pid, "/task"))) {
      list += read_entry(pid, cat("task/", thread, "/children"));
    }
    return numbers_in(split_list(list, ' '));
  }
  std::vector<pid_t> children = numbers_in(list_folder("/proc"));
  std::erase_if(children, [pid](pid_t other) {
    const auto info = process_info(other);
    return !info || info->parent != pid;
  });
  return children;
}

std::vector<pid_t> process_tree(pid_t root) {
  constexpr std::size_t kMaxProcesses = 1024;
  std::vector<pid_t> tree = {root};
  for (std::size_t i = 0; i < tree.size() && tree.size() < kMaxProcesses; ++i) {
    for (const pid_t child : children_of(tree[i])) tree.push_back(child);
  }
  return tree;
}

std::string wait_point(pid_t pid) {
  const std::string name = read_entry(pid, "wchan");
  return name == "0" ? "" : name.substr(0, name.find('.'));
}

bool dumps_python_stack(pid_t pid) {
  if (!base_name(link_target(cat("/proc/", pid, "/exe"))).starts_with("python")) return false;
  const std::string status = read_entry(pid, "status");
  const std::size_t caught = status.find("SigCgt:");
  return caught != std::string::npos &&
         (hex_number(status.substr(caught + 7, 20)) >> (SIGABRT - 1) & 1) != 0;
}

std::set<int> listening_ports(const std::string& address) {
  const in_addr_t wanted = ::inet_addr(address.c_str());
  std::set<int> ports;
  for (const TcpSocket& socket : tcp_sockets()) {
    // An IPv6 socket may serve IPv4, whose address is then the last word.
    const std::uint64_t bound = hex_number(socket.address.substr(socket.address.size() - 8));
    if (socket.listening && (bound == INADDR_ANY || bound == wanted)) ports.insert(socket.port);
  }
  return ports;
}

std::string holder_of(int port, const Strings& unix_names) {
  Strings inodes;
  for (const TcpSocket& socket : tcp_sockets()) {
    if (socket.port == port && socket.inode != "0") inodes.push_back(socket.inode);
  }
  if (std::string owner = owner_of(inodes); !owner.empty()) return owner;
  for (const std::string& line : split(read_file("/proc/net/unix").value_or(""), '\n')) {
    const Strings columns = split_list(line, ' ');
    if (columns.size() == 8 && has(unix_names, columns[7])) return owner_of({columns[6]});
  }
  return "";
}

}  // namespace psrun
