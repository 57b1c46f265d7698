#include "orchestrator/crew.hpp"

#include <csignal>

#include "orchestrator/blame.hpp"
#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

/// Few enough that an early failure interrupts a large start.
constexpr int kStartsPerTurn = 8;

/// A process stuck in the kernel outlives SIGKILL; psrun must still end.
constexpr Duration kKillWait = 5s;

/// How long a process that said `fail` has to exit with a status of its own.
constexpr Duration kComplaintWait = 1s;

constexpr Duration kEarlyServerWarning = 2s;
constexpr std::size_t kFailuresOfAKind = 4;
constexpr std::size_t kMaxCommandBytes = 32 << 10;

Strings clipped(const Strings& command) {
  Strings words;
  std::size_t bytes = 0;
  for (const std::string& word : command) {
    bytes += word.size() + 3;
    words.push_back(bytes > kMaxCommandBytes ? "..." : word);
    if (bytes > kMaxCommandBytes) break;
  }
  return words;
}

bool ended_by(const ExitStatus& exit, int signal) {
  return exit.shell_status() == kExitSignalBase + signal;
}

}  // namespace

Crew::Crew(const JobSpec& spec, std::shared_ptr<const Plan> plan, int rank, int attempt)
    : spec_(spec), plan_(std::move(plan)), attempt_(attempt) {
  for (const ProcessId id : plan_->by_node[rank]) {
    const PlannedProcess& planned = plan_->processes[id];
    members_.push_back({.planned = &planned,
                        .role = &spec.roles[planned.role],
                        .record = {.process = id, .restarts = attempt}});
  }
  if (spec.framework->speaks_pmi) pmi_.emplace(spec, *plan_, rank);
}

Crew::Member* Crew::find(ProcessId process) { return const_cast<Member*>(member(process)); }

const Crew::Member* Crew::member(ProcessId process) const {
  const auto id = [](const Member& member) { return member.planned->id; };
  const auto found = std::ranges::lower_bound(members_, process, {}, id);
  return found != members_.end() && id(*found) == process ? &*found : nullptr;
}

void Crew::on(Time /*now*/, const event::Started& event, NodeActions& /*out*/) {
  find(event.process)->record.pid = event.pid;
}

void Crew::on(Time /*now*/, const event::StartFailed& event, NodeActions& /*out*/) {
  Member& member = *find(event.process);
  member.phase = Phase::kGone;
  blame(member,
        cause_for(member, Cause::Kind::kTrouble, event.status, "could not start: " + event.reason));
}

void Crew::on(Time now, const event::Exited& event, NodeActions& /*out*/) {
  Member* member = find(event.process);
  if (member == nullptr || member->phase != Phase::kRunning) return;
  ProcessRecord& record = member->record;
  record.exit = event.exit;
  record.elapsed = now - member->start_at;
  record.cpu = event.cpu;
  record.max_rss_bytes = event.max_rss_bytes;
  if (!event.exit.ok() && event.exit.signal != SIGTERM) {
    const Strings tail = tail_of(event.output);
    record.last_words = error_line(tail);
    record.victim = looks_like_victim(event.exit, tail);
  }
  if (!member->blamed) judge(now, *member, event);
  member->phase = Phase::kLingering;
  if (!event.group_remains) retire(now, *member);
}

void Crew::judge(Time now, Member& member, const event::Exited& event) {
  const ExitStatus& exit = event.exit;
  const bool normal = exit.ok() || (winding_down_ && ended_by(exit, SIGTERM)) ||
                      (member.signal_sent != 0 && ended_by(exit, member.signal_sent));
  if (member.signal_sent != 0 && (normal || !member.must_end_well)) return;
  if (!normal || member.complaint) {
    member.record.stopped_by_psrun = false;
    Cause cause = failure_of(member, exit, event.output);
    if (member.must_end_well) cause.reason += " while shutting down";
    if (event.out_of_memory) {
      cause.kind = Cause::Kind::kFailure;
      cause.reason += ": the kernel killed it because it ran out of memory";
      cause.remedy = "use less memory in each process, run fewer of them, or raise the limit";
    }
    blame(member, std::move(cause));
  } else if (pmi_ && pmi_->owes_finalize(event.process)) {
    Cause cause = cause_for(member, Cause::Kind::kDeserter, 1,
                            "exited without calling MPI_Finalize while other ranks were running");
    cause.tail = tail_of(event.output);
    blame(member, std::move(cause));
  } else if (member.role->serves && !member.role->awaited && !winding_down_) {
    early_servers_.push_back(member.planned->name);
    early_warning_at_ = std::min(early_warning_at_, now + kEarlyServerWarning);
  }
}

Cause Crew::failure_of(const Member& member, const std::optional<ExitStatus>& exit,
                       std::string_view output) const {
  const bool bad_exit = exit && !exit->ok();
  Cause cause = cause_for(member, Cause::Kind::kFailure, bad_exit ? exit->shell_status() : 1,
                          bad_exit ? exit->describe() : "reported a failure");
  cause.tail = tail_of(output);
  Strings evidence = cause.tail;
  if (member.complaint) {
    evidence = {printable(member.complaint->reason, 1000)};
    cause.reason += ": " + evidence.front();
  }
  if (looks_like_victim(exit, evidence)) cause.kind = Cause::Kind::kVictim;
  cause.remedy = remedy_for(evidence);
  return cause;
}

Cause Crew::cause_for(const Member& member, Cause::Kind kind, int status,
                      std::string reason) const {
  const Offer& node = plan_->roster[member.planned->node];
  return {.kind = kind,
          .status = status,
          .reason = std::move(reason),
          .host = node.name,
          .process = member.planned->id,
          .life = member.life,
          .name = member.planned->name,
          .pid = member.record.pid,
          .exit = member.record.exit,
          .command = clipped(member.role->command),
          .log = cat(node.log_dir, "/", member.planned->log_name)};
}

void Crew::blame(Member& member, Cause cause) {
  const bool deserter = cause.kind == Cause::Kind::kDeserter;
  const bool may_restart = spec_.recovery.trainer_only && member.role->name == kTrainerRole;
  if (!deserter && !may_restart) halted_ = true;
  member.blamed = !deserter;
  member.complaint_due = kNever;
  ++failures_seen_;
  // A death by a signal is seldom the echo of another, so it leads those seen with it.
  const bool by_signal = cause.exit && cause.exit->signal != 0;
  failures_.insert(by_signal ? failures_.begin() : failures_.end(), std::move(cause));
}

void Crew::on(Time now, const event::GroupEnded& event, NodeActions& /*out*/) {
  Member* member = find(event.process);
  if (member != nullptr && member->phase == Phase::kLingering) retire(now, *member);
}

void Crew::retire(Time now, Member& member) {
  member.kill_at = kNever;
  member.phase = Phase::kGone;
  if (member.granted_life > member.life) {
    member.phase = Phase::kPending;
    member.start_at = now + restart_pause(member.granted_life);
  }
}

void Crew::on(Time /*now*/, const event::Paused& event, NodeActions& out) {
  const Member* member = find(event.process);
  if (member == nullptr || suspended_ || member->signal_sent != 0) return;
  out.emplace_back(action::Notice{
      true, cat(member->planned->name, " (pid ", member->record.pid, ") was stopped by ",
                signal_name(event.signal), ", and the job may wait for it; `kill -CONT ",
                member->record.pid, "` resumes it")});
}

void Crew::on(Time now, const event::Spoke& event, NodeActions& /*out*/) {
  using Word = event::Spoke::Word;
  Member* member = find(event.process);
  if (member == nullptr || member->phase != Phase::kRunning) return;
  member->last_sign = now;
  member->ready = true;
  if (event.word == Word::kBeat || event.word == Word::kProgress) member->beats = true;
  if (event.word == Word::kProgress) member->progress = event.progress;
  const bool stopped = member->signal_sent != 0 && !member->must_end_well;
  if (event.word == Word::kFail && !member->complaint && !member->blamed && !stopped) {
    member->complaint = event;
    member->complaint_due = now + kComplaintWait;
  }
}

void Crew::on(Time /*now*/, const event::PmiRequest& event, NodeActions& out) {
  Member* member = find(event.process);
  if (member == nullptr || !pmi_) return;
  const std::optional<int> code = pmi_->handle(event.process, event.line, out);
  if (!code || member->blamed || member->signal_sent != 0) return;
  Cause cause = cause_for(*member, Cause::Kind::kFailure, std::max(*code, 1),
                          cat("called MPI_Abort with code ", *code));
  cause.tail = tail_of(event.output);
  if (looks_like_victim(std::nullopt, cause.tail)) cause.kind = Cause::Kind::kVictim;
  blame(*member, std::move(cause));
}

void Crew::pass_fence(const Fence& fence, NodeActions& out) {
  if (pmi_) pmi_->pass(fence, out);
}

void Crew::respawn(Time now, const Respawn& respawn, NodeActions& out) {
  Member* member = find(respawn.process);
  const auto failure = std::ranges::find(failures_, respawn.process, &Cause::process);
  if (member == nullptr || failure == failures_.end() || respawn.life != member->life + 1) return;
  out.emplace_back(action::ShowRestart{
      *failure,
      cat("restarting ", failure->name, " in ", format_duration(restart_pause(respawn.life)))});
  failures_.erase(failure);
  ++failures_seen_;
  member->granted_life = respawn.life;
  if (member->alive()) {
    send_signal(now, *member, SIGKILL, kKillWait, out);
  } else {
    retire(now, *member);
  }
}

void Crew::wind_down() {
  winding_down_ = true;
  watching_ = false;
  early_warning_at_ = kNever;
}

void Crew::stop(Time now, Who who, Duration grace, bool success, NodeActions& out) {
  halted_ = true;
  watching_ = false;
  early_warning_at_ = kNever;
  Strings running;
  for (Member& member : members_) {
    const bool chosen = who == Who::kEveryone || !member.role->serves;
    if (!chosen || !member.alive() || member.kill_at != kNever || member.signal_sent == SIGTERM) {
      continue;
    }
    if (member.phase == Phase::kRunning) running.push_back(member.planned->name);
    member.must_end_well = success;
    send_signal(now, member, SIGTERM, grace, out);
  }
  if (success && !running.empty()) {
    out.emplace_back(action::Notice{
        false, cat("the job's work is done; stopping ", abridged(running), ", as intended")});
  }
}

void Crew::kill(Time now, NodeActions& out) {
  halted_ = true;
  watching_ = false;
  for (Member& member : members_) {
    if (member.alive() && member.signal_sent != SIGKILL) {
      send_signal(now, member, SIGKILL, kKillWait, out);
    }
  }
}

void Crew::send_signal(Time now, Member& member, int signal, Duration grace, NodeActions& out) {
  member.signal_sent = signal;
  member.kill_at = after(now, grace);
  if (member.phase == Phase::kRunning) member.record.stopped_by_psrun = true;
  if (!member.must_end_well) member.complaint_due = kNever;
  out.emplace_back(action::Signal{member.planned->id, signal});
}

bool Crew::due(Time now, Time deadline) {
  if (deadline > now) deadline_ = std::min(deadline_, deadline);
  return deadline <= now;
}

void Crew::advance(Time now, NodeActions& out) {
  deadline_ = kNever;
  for (Member& member : members_) {
    if (due(now, member.complaint_due)) {
      blame(member, failure_of(member, std::nullopt, member.complaint->output));
    }
    enforce_grace(now, member, out);
  }
  start_some(now, out);
  watch(now, out);
  warn_of_early_servers(now, out);
}

void Crew::enforce_grace(Time now, Member& member, NodeActions& out) {
  if (!due(now, member.kill_at)) return;
  const std::string& name = member.planned->name;
  if (member.signal_sent == SIGKILL) {
    out.emplace_back(action::Notice{
        true, cat(name, " (pid ", member.record.pid, ") outlives SIGKILL; leaving it behind")});
    member.granted_life = member.life;
    retire(now, member);
    return;
  }
  out.emplace_back(action::Notice{true, cat(name, " did not end within --grace; killing it")});
  send_signal(now, member, SIGKILL, kKillWait, out);
  due(now, member.kill_at);
}

void Crew::start_some(Time now, NodeActions& out) {
  if (halted_ || suspended_) return;
  int started = 0;
  for (Member& member : members_) {
    if (member.phase != Phase::kPending || !due(now, member.start_at)) continue;
    if (started++ == kStartsPerTurn) {
      deadline_ = now;
      return;
    }
    const int restarts = attempt_ + member.granted_life;
    member = {.planned = member.planned,
              .role = member.role,
              .phase = Phase::kRunning,
              .record = {.process = member.planned->id, .restarts = restarts},
              .life = member.granted_life,
              .granted_life = member.granted_life,
              .start_at = now,
              .last_sign = now};
    out.emplace_back(action::Spawn{member.planned->id, restarts});
  }
}

void Crew::warn_of_early_servers(Time now, NodeActions& out) {
  if (!due(now, early_warning_at_)) return;
  early_warning_at_ = kNever;
  out.emplace_back(action::Notice{
      true, cat(abridged(std::exchange(early_servers_, {})),
                " exited with status 0, but trainers are still running and may wait for ever")});
}

void Crew::describe(NodeState& state) const {
  state.awaited_done = state.all_exited = state.trainers_gone = true;
  for (const Member& member : members_) {
    const ProcessRecord& record = member.record;
    const bool will_run = member.phase == Phase::kPending && !halted_;
    const bool done = record.exit && record.exit->ok() && !member.blamed &&
                      !record.stopped_by_psrun && member.granted_life == member.life;
    if (member.role->awaited && !done) state.awaited_done = false;
    if (member.complaint_due != kNever) state.awaited_done = false;
    if (will_run || member.phase == Phase::kRunning) state.all_exited = false;
    if (!member.role->serves && (will_run || member.alive())) state.trainers_gone = false;
  }
  state.failures_seen = failures_seen_;
  state.inspected = findings_.has_value();
  if (pmi_) {
    state.uses_pmi = pmi_->used();
    state.fence_passed = pmi_->fences_passed();
    state.fence_entered = state.fence_passed + (pmi_->all_waiting() ? 1 : 0);
  }
}

void Crew::describe(Report& report) const {
  std::map<Cause::Kind, std::size_t> taken;
  for (const Cause& failure : failures_) {
    if (++taken[failure.kind] <= kFailuresOfAKind) report.failures.push_back(failure);
  }
  if (findings_) report.findings = *findings_;
  if (pmi_) report.fence = pmi_->waiting_fence();
  report.progress = progress();
}

bool Crew::anything_alive() const { return std::ranges::any_of(members_, &Member::alive); }

std::vector<ProcessRecord> Crew::records() const {
  std::vector<ProcessRecord> records;
  records.reserve(members_.size());
  for (const Member& member : members_) records.push_back(member.record);
  return records;
}

Progress Crew::progress() const {
  Progress sum;
  for (const Member& member : members_) {
    sum.done += member.progress.done;
    sum.total += member.progress.total;
  }
  return sum;
}

}  // namespace psrun
