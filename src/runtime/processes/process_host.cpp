#include "runtime/processes/process_host.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "logging/messages.hpp"
#include "planner/frameworks/framework.hpp"
#include "spawner/connections.hpp"
#include "spawner/process_group.hpp"
#include "spawner/procfs.hpp"
#include "spawner/reaper.hpp"
#include "spawner/resources.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr Duration kGroupCheckInterval = 50ms;

bool group_exists(pid_t leader) { return ::kill(-leader, 0) == 0; }

bool is_running(pid_t pid) { return process_info(pid).has_value(); }

void write_server_key(const AttemptContext& context, const std::string& key) {
  const std::string path = server_key_file(context);
  if (path.empty()) return;
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file || write_all(file.get(), key) != key.size()) throw system_error("write " + path);
}

void remove_shared_memory(const AttemptContext& context) {
  for (const std::string& prefix : context.spec.framework->shared_memory(context)) {
    for (const std::string& name : list_folder("/dev/shm")) {
      if (name.starts_with(prefix)) ::unlink(cat("/dev/shm/", name).c_str());
    }
  }
}

}  // namespace

ProcessHost::ProcessHost(const LaunchConfig& launch, Poller& poller, LogWriter& writer,
                         Console& console, Standbys& standbys, Deliver deliver)
    : launch_(launch),
      poller_(poller),
      standbys_(standbys),
      deliver_(std::move(deliver)),
      streams_(launch, poller, writer, console, deliver_,
               [this] { connections_.note_activity(); }) {}

Time ProcessHost::attend() {
  if (monotonic_now() >= connections_.next_listing()) connections_.list_sockets();
  const Time groups_due = watch_ending_groups();
  const Time streams_due = streams_.attend();
  if (streams_.paused()) return streams_due;
  return std::min({groups_due, streams_due, connections_.next_listing(), standbys_.attend(),
                   sidecar_ ? sidecar_->attend() : kNever});
}

/// No signal comes when the last of a group leaves it, as a daemon does, or is reaped by another.
Time ProcessHost::watch_ending_groups() {
  if (monotonic_now() >= group_check_at_) {
    group_check_at_ = kNever;
    reap();
    return {};
  }
  if (std::ranges::any_of(lingering_, [this](ProcessId id) { return children_[id].told_to_end; }))
    group_check_at_ = std::min(group_check_at_, monotonic_now() + kGroupCheckInterval);
  return group_check_at_;
}

void ProcessHost::prepare(AttemptContext context, const std::string& server_key) {
  children_.clear();
  context_.emplace(std::move(context));
  connections_.reset(context_->plan.roster);
  memory_kills_seen_ = out_of_memory_kills();
  write_server_key(*context_, server_key);
  recipes_.emplace(launch_, *context_, context_->plan);
  plan_version_ = context_->plan.version;
  if (launch_.spec.framework->sidecar == nullptr) return;
  const auto start = [this](int output, int socket) {
    auto [slot, request] = recipes_->of_sidecar();
    request.input = request.output = request.errors = output;
    request.descriptor_3 = socket;
    standbys_.spawn(slot, std::move(request));
  };
  sidecar_.emplace(recipes_->sidecar(), *context_, start, poller_, deliver_);
}

void ProcessHost::follow(const Plan& plan) {
  if (!context_ || std::exchange(plan_version_, plan.version) == plan.version) return;
  recipes_.emplace(launch_, *context_, plan);
  connections_.set_nodes(plan.roster);
}

void ProcessHost::spawn(const action::Spawn& request) {
  const ProcessId id = request.process;
  const PlannedProcess& process = context_->plan.processes[id];
  streams_.close(id);
  Child& child = children_[id] = {};
  try {
    child.pid = start(process, request.restart_count);
  } catch (const Error& error) {
    streams_.close(id);
    return deliver_(event::StartFailed{id, error.status(), error.what()});
  }
  running_[child.pid] = id;
  connections_.add(id, child.pid);
  log::debug(cat("started ", process.name, " as pid ", child.pid));
  deliver_(event::Started{id, child.pid});
}

pid_t ProcessHost::start(const PlannedProcess& process, int restart_count) {
  const ProcessStreams::Ends ends = streams_.open(*context_, process);
  Environment from_sidecar;
  if (sidecar_ && process.world_rank) {
    from_sidecar = sidecar_->variables_for(*process.world_rank);
    connections_.ignore_port(sidecar_->port());
  }
  auto [slot, request] = recipes_->of(process, restart_count, from_sidecar);
  request.input = ends.input;
  request.output = ends.output.get();
  request.errors = (ends.errors ? ends.errors : ends.output).get();
  request.descriptor_3 = ends.bootstrap.get();
  return standbys_.spawn(slot, std::move(request));
}

void ProcessHost::signal(const action::Signal& request) {
  using To = action::Signal::To;
  Child& child = children_[request.process];
  if (child.pid <= 0 || (child.reaped && !lingering_.contains(request.process))) return;
  if (request.signal == SIGTERM || request.signal == SIGKILL) child.told_to_end = true;
  std::vector<pid_t> targets = {-child.pid};
  if (request.to == To::kProgram) {
    targets = main_processes_of(child.pid).workers();
  } else if (request.to == To::kTakers) {
    targets = main_processes_of(child.pid).takers_of(request.signal);
  } else if (request.to == To::kMain) {
    connections_.stop();
    // Shells first, or one might go on to its next command. Other wrappers end with their program,
    // whereas a signal would be passed on a second time, or would take the program's output away.
    const auto [shells, wrappers, programs, sleepers] = main_processes_of(child.pid);
    child.main = shells;
    for (const auto& more : {programs, sleepers})
      child.main.insert(child.main.end(), more.begin(), more.end());
    child.wrappers = {wrappers.begin(), wrappers.end()};
    targets = child.main;
  } else if (request.to != To::kGroup) {
    const bool main_runs = std::ranges::any_of(child.main, is_running);
    targets = members_of(child.pid);
    std::erase_if(targets, [&](pid_t pid) {
      return child.terminated.contains(pid) || (main_runs && child.wrappers.contains(pid)) ||
             (request.to == To::kHelpers && may_be_filter(pid));
    });
  }
  for (const pid_t pid : targets) ::kill(pid, request.signal);
  if (request.to < To::kMain) return;
  child.terminated.insert(targets.begin(), targets.end());
  // A stopped process could not act on it.
  ::kill(-child.pid, SIGCONT);
}

void ProcessHost::disconnect(const action::Disconnect& request) {
  std::vector<pid_t> pids;
  for (const auto& [leader, id] : running_)
    std::ranges::copy(process_tree(leader), std::back_inserter(pids));
  shut_down_connections(pids, request.address);
}

void ProcessHost::reply(const action::BootstrapReply& reply) {
  if (reply.to_sidecar && sidecar_) return sidecar_->send(reply.line);
  streams_.reply(reply.process, reply.line);
}

event::Examined ProcessHost::examine() {
  event::Examined examined = connections_.examine();
  for (event::Sighting& seen : examined.sightings)
    seen.printed_at = streams_.printed_at(seen.process);
  return examined;
}

event::Measured ProcessHost::measure(const action::Measure& request) {
  event::Measured measured;
  for (const ProcessId id : request.processes) {
    const Child& child = children_[id];
    event::Usage usage{id};
    for (const pid_t pid : child.reaped ? members_of(child.pid) : process_tree(child.pid)) {
      usage.cpu_nanoseconds += cpu_nanoseconds(pid);
      usage.bytes_written += bytes_written(pid);
    }
    usage.ignores_sigterm = std::ranges::all_of(
        child.main, [](pid_t pid) { return !process_info(pid) || ignores_signal(pid, SIGTERM); });
    measured.usages.push_back(usage);
  }
  return measured;
}

void ProcessHost::probe(const action::ProbeListeners& request) {
  const std::set<int> ports = listening_ports(context_->machine.address);
  for (const ProcessId id : request.processes) {
    if (ports.contains(context_->plan.processes[id].endpoint.port)) {
      deliver_(event::Listening{id});
    }
  }
}

bool ProcessHost::killed_for_memory(const ExitStatus& exit) {
  if (exit.shell_status() != kExitSignalBase + SIGKILL) return false;
  if (out_of_memory_kills() <= memory_kills_seen_) return false;
  ++memory_kills_seen_;
  return true;
}

void ProcessHost::reap() {
  // All are reaped first, because a zombie still counts as a member of its group.
  std::vector<std::pair<ProcessId, ChildNews>> exits;
  while (const auto news = reap_child()) {
    const auto found = running_.find(news->pid);
    if (news->stop_signal == 0) standbys_.reaped(news->pid);
    if (found == running_.end()) continue;
    if (news->stop_signal != 0) {
      deliver_(event::Paused{found->second, news->stop_signal});
      continue;
    }
    exits.emplace_back(found->second, *news);
    children_[found->second].reaped = true;
    connections_.remove(found->second);
    running_.erase(found);
  }
  for (const ProcessId id : std::set(lingering_)) {
    if (group_exists(children_[id].pid)) continue;
    lingering_.erase(id);
    deliver_(event::GroupEnded{id});
  }
  for (const auto& [id, news] : exits) {
    // What a rank has said comes before its exit.
    streams_.read_bootstrap(id);
    if (sidecar_) sidecar_->read();
    if (group_exists(news.pid)) lingering_.insert(id);
    log::debug(cat(context_->plan.processes[id].name, " ", news.exit.describe()));
    const bool remains = lingering_.contains(id);
    // Before the output is read, or a filter could write its last and go in between.
    const bool filter_remains = remains && children_[id].terminated.empty() &&
                                std::ranges::any_of(members_of(news.pid), may_be_filter);
    deliver_(event::Exited{.process = id,
                           .exit = news.exit,
                           .output = streams_.output_of(id),
                           .group_remains = remains,
                           .filter_remains = filter_remains,
                           .out_of_memory = killed_for_memory(news.exit),
                           .cpu = news.cpu,
                           .max_rss_bytes = news.max_rss_bytes});
  }
  for (const ProcessId id : std::set(lingering_)) {
    std::vector<pid_t>& main = children_[id].main;
    if (main.empty() || std::ranges::any_of(main, is_running)) continue;
    main.clear();
    deliver_(event::MainEnded{id});
  }
}

event::Swept ProcessHost::sweep() {
  sidecar_.reset();
  event::Swept swept{sweep_descendants(standbys_.pids())};
  for (const pid_t pid : swept.survivors) {
    log::warning(cat("pid ", pid, " outlives SIGKILL; leaving it behind"));
  }
  if (context_) remove_shared_memory(*context_);
  streams_.close_all();
  children_.clear();
  running_.clear();
  lingering_.clear();
  connections_.reset({});
  return swept;
}

pid_t ProcessHost::pid_of(ProcessId process) const {
  const auto found = children_.find(process);
  return found == children_.end() || found->second.reaped ? 0 : found->second.pid;
}

}  // namespace psrun
