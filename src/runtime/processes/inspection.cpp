#include "runtime/processes/inspection.hpp"

#include <sys/resource.h>

#include <csignal>

#include "spawner/process_group.hpp"
#include "spawner/procfs.hpp"

namespace psrun {
namespace {

constexpr Duration kDumpWait = 1500ms;
constexpr Duration kPollInterval = 10ms;

}  // namespace

pid_t worker_of(const std::vector<pid_t>& whole_tree) {
  const std::vector<pid_t> wrappers = main_processes_of(whole_tree.front()).wrappers;
  std::vector<pid_t> tree = whole_tree;
  std::erase_if(tree, [&](pid_t pid) { return std::ranges::count(wrappers, pid) > 0; });
  if (tree.empty()) return whole_tree.front();
  for (const pid_t pid : tree) {
    if (const auto info = process_info(pid); info && info->stopped()) return pid;
  }
  if (const auto python = std::ranges::find_if(tree, dumps_python_stack); python != tree.end()) {
    return *python;
  }
  const auto program = std::ranges::find_if_not(tree, is_shell);
  return program == tree.end() ? tree.front() : *program;
}

Inspection::Inspection(const action::Inspect& request, ProcessHost& host)
    : host_(host), give_up_at_(monotonic_now() + kDumpWait) {
  for (const ProcessId process : request.processes) {
    if (host.pid_of(process) == 0) continue;
    const pid_t pid = worker_of(process_tree(host.pid_of(process)));
    const ProcessInfo info = process_info(pid).value_or(ProcessInfo());
    observations_.push_back(
        {process, std::string(1, info.state), wait_point(pid), host.streams().output_of(process)});
    const bool wanted = info.stopped() || std::ranges::binary_search(request.suspects, process);
    if (wanted && dumps_python_stack(pid)) dumping_[process] = pid;
  }
  // Only now, and all at once: the first to die wakes those that wait for it.
  for (const auto& [process, pid] : dumping_) {
    const rlimit no_core{0, 0};
    ::prlimit(pid, RLIMIT_CORE, &no_core, nullptr);
    ::kill(pid, SIGSTOP);
  }
  for (const int signal : {SIGABRT, SIGCONT}) {
    for (const auto& [process, pid] : dumping_) ::kill(pid, signal);
  }
}

std::optional<event::Inspected> Inspection::poll() {
  const Time now = monotonic_now();
  if (now < next_poll_) return std::nullopt;
  next_poll_ = now + kPollInterval;
  const auto alive = [](const auto& entry) { return process_info(entry.second).has_value(); };
  if (now < give_up_at_ && std::ranges::any_of(dumping_, alive)) return std::nullopt;
  for (event::Observation& seen : observations_) {
    if (dumping_.contains(seen.process))
      seen.stack_dump = join(host_.streams().output_of(seen.process), "");
  }
  return event::Inspected{std::move(observations_)};
}

}  // namespace psrun
