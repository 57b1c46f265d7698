#include "spawner/procfs.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/xattr.h>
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

/// From the kernel's hexadecimal. An IPv6 socket may serve IPv4, whose address is its last word.
std::string endpoint_of(const std::string& column) {
  const std::size_t colon = column.find(':');
  const in_addr address{static_cast<in_addr_t>(hex_number(column.substr(colon - 8, 8)))};
  return cat(::inet_ntoa(address), ":", hex_number(column.substr(colon + 1)));
}

int port_of(const std::string& endpoint) {
  return std::stoi(endpoint.substr(endpoint.find(':') + 1));
}

/// What follows `key` in one of the process's files, to the end of that line.
std::string entry_field(pid_t pid, std::string_view entry, std::string_view key) {
  const std::string text = read_entry(pid, entry);
  const std::size_t at = text.find(key);
  return at == text.npos ? "" : text.substr(at + key.size(), text.find('\n', at) - at - key.size());
}

bool in_mask(pid_t pid, std::string_view mask, int signal) {
  return (hex_number(entry_field(pid, "status", mask)) >> (signal - 1) & 1) != 0;
}

Strings threads_of(pid_t pid) {
  const std::string folder = cat("/proc/", pid, "/task");
  // A folder has two links, and one for each subfolder. Counting costs less than listing.
  struct stat info {};
  if (::stat(folder.c_str(), &info) == 0 && info.st_nlink == 3) return {cat(pid)};
  return list_folder(folder);
}

std::string program_name(pid_t pid) { return base_name(link_target(cat("/proc/", pid, "/exe"))); }

std::string owner_of(const Strings& links) {
  if (links.empty()) return "";
  for (const pid_t pid : numbers_in(list_folder("/proc"))) {
    for (const std::string& fd : list_folder(cat("/proc/", pid, "/fd"))) {
      if (!has(links, open_file(pid, fd))) continue;
      return cat(printable(trim(read_entry(pid, "comm"))), " (pid ", pid, ")");
    }
  }
  return "";
}

}  // namespace

bool is_shell(pid_t pid) {
  return has({"sh", "bash", "dash", "ash", "zsh", "ksh"}, program_name(pid));
}

bool ignores_signal(pid_t pid, int signal) { return in_mask(pid, "SigIgn:", signal); }

bool catches_signal(pid_t pid, int signal) { return in_mask(pid, "SigCgt:", signal); }

Strings command_line(pid_t pid) {
  Strings words = split(read_entry(pid, "cmdline"), '\0');
  if (!words.empty() && words.back().empty()) words.pop_back();
  return words;
}

std::string open_file(pid_t pid, std::string_view descriptor) {
  return link_target(cat("/proc/", pid, "/fd/", descriptor));
}

bool reads_pipe(pid_t pid, std::string_view descriptor) {
  struct stat link {};
  return open_file(pid, descriptor).starts_with("pipe:") &&
         ::lstat(cat("/proc/", pid, "/fd/", descriptor).c_str(), &link) == 0 &&
         (link.st_mode & S_IRUSR) != 0;
}

bool is_tcp_socket(pid_t pid, std::string_view descriptor) {
  std::string protocol(32, '\0');
  ::getxattr(cat("/proc/", pid, "/fd/", descriptor).c_str(), "system.sockprotoname",
             protocol.data(), protocol.size());
  return protocol.starts_with("TCP");
}

std::int64_t cpu_nanoseconds(pid_t pid) {
  clockid_t clock = 0;
  timespec used{};
  if (::clock_getcpuclockid(pid, &clock) == 0) ::clock_gettime(clock, &used);
  return used.tv_sec * 1'000'000'000 + used.tv_nsec;
}

std::int64_t bytes_written(pid_t pid) {
  return parse_integer(entry_field(pid, "io", "wchar:")).value_or(0);
}

std::vector<TcpSocket> tcp_sockets() {
  std::vector<TcpSocket> sockets;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    for (const std::string& line : split(read_file(table).value_or(""), '\n')) {
      const Strings columns = split_list(line, ' ');
      if (columns.size() < 10 || !contains(columns[1], ":")) continue;
      sockets.push_back({endpoint_of(columns[1]), endpoint_of(columns[2]),
                         static_cast<int>(hex_number(columns[3])),
                         cat("socket:[", columns[9], "]")});
    }
  }
  return sockets;
}

std::optional<ProcessInfo> process_info(pid_t pid) {
  const std::string stat = read_entry(pid, "stat");
  const std::size_t open = stat.find('(');
  const std::size_t close = stat.rfind(')');
  if (close == std::string::npos) return std::nullopt;
  const Strings fields = split_list(std::string_view(stat).substr(close + 1), ' ');
  if (fields.size() < 22 || fields[0] == "Z") return std::nullopt;
  const auto number = [&](std::size_t i) { return parse_integer(fields[i]).value_or(0); };
  constexpr int kExitingOrSignalled = 0x404;
  const auto ticks = number(11) + number(12) + number(13) + number(14);
  return ProcessInfo{.name = stat.substr(open + 1, close - open - 1),
                     .state = fields[0][0],
                     .parent = static_cast<pid_t>(number(1)),
                     .cpu = Duration(ticks * 1'000'000 / ::sysconf(_SC_CLK_TCK)),
                     .rss_bytes = number(21) * ::sysconf(_SC_PAGESIZE),
                     .exiting = (number(6) & kExitingOrSignalled) != 0};
}

std::vector<pid_t> children_of(pid_t pid) {
  static const bool kernel_lists_children = exists("/proc/thread-self/children");
  if (kernel_lists_children) {
    std::string list;
    for (const std::string& thread : threads_of(pid))
      list += read_entry(pid, cat("task/", thread, "/children"));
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
  return program_name(pid).starts_with("python") && catches_signal(pid, SIGABRT);
}

std::set<int> listening_ports(const std::string& address) {
  std::set<int> ports;
  for (const TcpSocket& socket : tcp_sockets()) {
    const bool serves =
        socket.local.starts_with("0.0.0.0:") || socket.local.starts_with(address + ":");
    if (socket.state == TCP_LISTEN && serves) ports.insert(port_of(socket.local));
  }
  return ports;
}

std::string holder_of(int port, const Strings& unix_names) {
  Strings files;
  for (const TcpSocket& socket : tcp_sockets()) {
    if (port_of(socket.local) == port) files.push_back(socket.file);
  }
  if (std::string owner = owner_of(files); !owner.empty()) return owner;
  for (const std::string& line : split(read_file("/proc/net/unix").value_or(""), '\n')) {
    const Strings columns = split_list(line, ' ');
    if (columns.size() == 8 && has(unix_names, columns[7]))
      return owner_of({cat("socket:[", columns[6], "]")});
  }
  return "";
}

}  // namespace psrun
