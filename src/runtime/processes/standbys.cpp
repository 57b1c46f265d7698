#include "runtime/processes/standbys.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "base/error.hpp"
#include "logging/messages.hpp"
#include "spawner/reaper.hpp"

namespace psrun {
namespace {

/// A standby's imports would slow down the process that has only just started.
constexpr Duration kSuccessorDelay = 2s;
constexpr int kPollMilliseconds = 50;

constexpr std::string_view kImported = "psrun: imported";
constexpr std::string_view kFailed = "psrun: failed:";

/// Each ends with a NUL: "NAME" for a variable that goes or changes, then "NAME=VALUE" for new
/// values.
std::string changes_between(const Strings& before, const Strings& after) {
  std::string changes;
  for (const std::string& entry : before) {
    if (!std::ranges::binary_search(after, entry))
      changes += entry.substr(0, entry.find('=')) + '\0';
  }
  for (const std::string& entry : after) {
    if (!std::ranges::binary_search(before, entry)) changes += entry + '\0';
  }
  return changes;
}

bool send_with(int socket, std::string bytes, const std::vector<int>& descriptors) {
  const std::size_t size = descriptors.size() * sizeof(int);
  std::vector<char> control(CMSG_SPACE(size));
  iovec data{bytes.data(), bytes.size()};
  const msghdr message{.msg_iov = &data,
                       .msg_iovlen = 1,
                       .msg_control = control.data(),
                       .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), descriptors.data(), size);
  return ::sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == std::ssize(bytes);
}

}  // namespace

Standbys::~Standbys() {
  if (!standbys_.empty()) sweep_descendants();
}

Standbys::Standby Standbys::standby_for(const Slot& slot, const SpawnRequest& request) {
  Strings environment(request.environment.begin(), request.environment.end());
  std::ranges::sort(environment);
  return {slot.modules, request.command, std::move(environment), request.cores};
}

void Standbys::start(Standby& standby) {
  const std::string modules = "PSRUN_PRELOAD=" + join(standby.modules, " ");
  std::string path = cat("PYTHONPATH=", bundled_folder(), "/sidecars/standby");
  std::vector<const char*> environment;
  for (const std::string& entry : standby.environment) {
    if (!entry.starts_with("PYTHONPATH=")) {
      environment.push_back(entry.c_str());
    } else if (entry != "PYTHONPATH=") {
      path += ":" + entry.substr(entry.find('=') + 1);
    }
  }
  environment.insert(environment.end(), {modules.c_str(), path.c_str()});
  auto [own_end, its_end] = socket_pair();
  standby.start_at = kNever;
  standby.pid = psrun::spawn({.command = standby.command,
                              .environment = std::move(environment),
                              .input = its_end.get(),
                              .output = its_end.get(),
                              .errors = its_end.get(),
                              .cores = standby.cores});
  standby.socket = std::move(own_end);
}

void Standbys::add(const Slot& slot, const SpawnRequest& request) {
  start(standbys_[slot.name] = standby_for(slot, request));
}

bool Standbys::await_imports() {
  for (auto& [name, standby] : standbys_) {
    if (standby.has_imported) continue;
    pollfd answer{standby.socket.get(), POLLIN, 0};
    if (::poll(&answer, 1, kPollMilliseconds) <= 0) return false;
    const std::string python = shell_quote(standby.command.front());
    std::array<char, 4096> bytes{};
    if (::recv(answer.fd, bytes.data(), bytes.size() - 1, 0) <= 0) {
      throw usage_error(cat("--preload: ", python, " ended without an answer; either it ignores ",
                            "PYTHONPATH, or an import crashes it"));
    }
    const std::string_view text = bytes.data();
    if (const std::size_t at = text.find(kFailed); at != text.npos) {
      throw usage_error(cat("--preload: ", printable(trim(text.substr(at + kFailed.size()))),
                            "; mend that for ", python, ", or drop the module from the list"));
    }
    if (!contains(text, kImported)) return false;  // Python may print before it gets that far.
    standby.has_imported = true;
  }
  return true;
}

bool Standbys::hand_over(const Standby& standby, const Standby& wanted,
                         const SpawnRequest& request) {
  if (standby.command != wanted.command || standby.cores != wanted.cores) return false;
  std::vector<int> descriptors = {request.input, request.output, request.errors};
  if (request.descriptor_3 >= 0) descriptors.push_back(request.descriptor_3);
  // Descriptors travel only with a byte.
  return send_with(standby.socket.get(),
                   "!" + changes_between(standby.environment, wanted.environment), descriptors);
}

pid_t Standbys::spawn(const Slot& slot, SpawnRequest request) {
  if (slot.modules.empty()) return psrun::spawn(std::move(request));
  Standby& next = standbys_[slot.name];
  const Standby standby = std::exchange(next, standby_for(slot, request));
  if (may_restart_) next.start_at = monotonic_now() + kSuccessorDelay;
  if (standby.pid != 0 && hand_over(standby, next, request)) return standby.pid;
  if (standby.pid != 0) ::kill(standby.pid, SIGKILL);
  return psrun::spawn(std::move(request));
}

Time Standbys::attend() {
  Time due = kNever;
  for (auto& [name, standby] : standbys_) {
    try {
      if (monotonic_now() >= standby.start_at) start(standby);
    } catch (const Error& error) {
      standby.start_at = kNever;
      log::warning(cat("--preload: the next start of ", name, " will be cold: ", error.what()));
    }
    due = std::min(due, standby.start_at);
  }
  return due;
}

void Standbys::reaped(pid_t pid) {
  std::erase_if(standbys_, [pid](const auto& entry) { return entry.second.pid == pid; });
}

std::vector<pid_t> Standbys::pids() const {
  std::vector<pid_t> pids;
  for (const auto& [name, standby] : standbys_) pids.push_back(standby.pid);
  return pids;
}

}  // namespace psrun
