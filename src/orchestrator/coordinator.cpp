// The coordinator's dealings with its nodes. What it decides is in coordinator_verdict.cpp.

#include "orchestrator/coordinator.hpp"

namespace psrun {

void Coordinator::Tally::add(const Member& member, int sign) {
  if (!member.present) return;
  const NodeState& state = member.state;
  const auto count = [sign](int& sum, bool holds) { sum += holds ? sign : 0; };
  count(present, true);
  count(offered, state.offered);
  count(awaited_done, state.awaited_done);
  count(all_exited, state.all_exited);
  count(trainers_gone, state.trainers_gone);
  count(gone, state.gone);
  count(inspected, state.inspected);
  count(uses_pmi, state.uses_pmi);
}

Coordinator::Coordinator(const JobSpec& spec, NodeId leader, const std::string& job_id, Time now)
    : spec_(spec),
      leader_(leader),
      job_id_(spec.job_id.empty() ? job_id : spec.job_id),
      born_(now),
      now_(now),
      members_(spec, leader),
      // A job on one machine has no link that could fail, and so never wakes up to test it.
      beat_at_(spec.cluster.node_count > 1 ? now : kNever),
      phase_deadline_(spec.cluster.node_count > 1 ? after(now, spec.timeouts.join) : kNever) {}

std::vector<Dispatch> Coordinator::step(Time now, const CoordinatorEvent& event) {
  if (finished()) return {};
  now_ = deadline_ = now;
  std::visit([this](const auto& alternative) { on(alternative); }, event);
  return std::exchange(out_, {});
}

Time Coordinator::next_deadline() const { return finished() ? kNever : deadline_; }

bool Coordinator::due(Time deadline) {
  if (deadline > now_) deadline_ = std::min(deadline_, deadline);
  return deadline <= now_;
}

void Coordinator::on(const Tick& /*tick*/) {
  deadline_ = kNever;
  const bool beat = now_ >= beat_at_;
  if (beat || now_ >= check_at_) check_members();
  advance();
  if (beat) {
    beat_at_ = now_ + heartbeat_interval(spec_.timeouts);
    waiting_for_ = phase_ == Phase::kGathering ? members_.missing() : "";
    owe_all();
  }
  due(std::min(beat_at_, check_at_));
  for (Member* member : std::exchange(owed_, {})) {
    member->owed_directive = false;
    out_.push_back({member->route, directive_for(*member)});
  }
}

void Coordinator::on(const event::Reported& event) {
  const Report& report = event.report;
  Member* member = report.protocol == kProtocolVersion ? members_.find(report.node) : nullptr;
  if (member == nullptr) member = greet(event);
  if (member == nullptr || report.sequence <= member->sequence) return;
  member->sequence = report.sequence;
  member->heard_at = now_;
  if (member->route != event.route) {
    by_route_.erase(member->route);
    by_route_[event.route] = member;
    member->route = event.route;
    member->dropped_at = kNever;
    owe(*member);
  }
  if (!member->present) {
    owe(*member);
    if (phase_ != Phase::kGathering || report.state.finished || member->dropped_at != kNever)
      return;
    set_present(*member, true);
  }
  absorb(*member, report);
}

Member* Coordinator::greet(const event::Reported& event) {
  if (event.report.state.finished) return nullptr;
  // A job that failed before it began still takes nodes in, to tell them why.
  const bool never_began = !planned_ && attempt_ == 0;
  auto [member, refusal] = members_.admit(event.report, phase_ == Phase::kGathering || never_began);
  if (member != nullptr) {
    set_present(*member, true);
    waiting_for_.clear();
  }
  if (refusal.empty()) return member;
  out_.push_back({event.route, {.refusal = refusal}});
  const bool introduced = event.report.hello || event.report.protocol != kProtocolVersion;
  if (never_began && introduced) {
    ++refused_;
    conclude({.reason = std::move(refusal)});
  }
  return nullptr;
}

void Coordinator::set_present(Member& member, bool present) {
  tally_.add(member, -1);
  member.present = present;
  tally_.add(member, +1);
}

void Coordinator::absorb(Member& member, const Report& report) {
  if (report.ending) weigh_ending(member, *report.ending);
  if (report.state.wants_kill && phase_ == Phase::kStopping && order_ != Order::kKill) {
    enter(phase_, Order::kKill);
  }
  if (report.state.attempt == attempt_ && !outcome_) {
    NodeState state = report.state;
    if (report.offer && member.rank && offer_fits(spec_, *member.rank, *report.offer)) {
      member.offer = *report.offer;
    }
    state.offered = state.offered && !member.offer.ports.empty();
    if (report.fence && state.fence_entered > member.state.fence_entered)
      enter_fence(*report.fence);
    if (state.inspected && !member.state.inspected && phase_ == Phase::kInspecting) {
      findings_.insert(findings_.end(), report.findings.begin(), report.findings.end());
    }
    if (state.gone && state.has_plan) member.records = report.records;
    member.progress = report.progress;
    tally_.add(member, -1);
    member.state = state;
    tally_.add(member, +1);
    for (const Cause& failure : report.failures) weigh_failure(member, failure);
  }
  if (report.state.finished) set_present(member, false);
}

void Coordinator::enter_fence(const Fence& fence) {
  auto& entries = open_fence_.entries;
  entries.insert(entries.end(), fence.entries.begin(), fence.entries.end());
  if (++fence_arrivals_ < fence_nodes_) return;
  fence_arrivals_ = 0;
  open_fence_.epoch = fence.epoch;
  passed_fence_ = std::make_shared<Fence>(std::exchange(open_fence_, {}));
  owe_all();
}

void Coordinator::on(const event::RouteDropped& event) {
  const auto entry = by_route_.extract(event.route);
  // The seat may have gone to another node since.
  if (!entry || entry.mapped()->route != event.route) return;
  entry.mapped()->dropped_at = now_;
  check_at_ = std::min(check_at_, now_ + kReconnectWait);
}

void Coordinator::check_members() {
  check_at_ = kNever;
  progress_ = {};
  for (Member& member : members_.all()) {
    progress_.done += member.progress.done;
    progress_.total += member.progress.total;
    if (!member.present || member.id == leader_) continue;
    const Time dead_at = after(member.dropped_at, kReconnectWait);
    const Time silent_at = after(member.heard_at, silence_limit(spec_.timeouts));
    if (now_ >= dead_at) {
      lose(member, "its psrun is gone");
    } else if (now_ >= silent_at) {
      lose(member,
           cat("nothing heard for --node_timeout (", format_duration(spec_.timeouts.node), ")"));
    } else {
      check_at_ = std::min({check_at_, dead_at, silent_at});
    }
  }
}

void Coordinator::lose(Member& member, const std::string& reason) {
  set_present(member, false);
  if (member.state.gone) return;
  conclude({.kind = Cause::Kind::kNodeLost,
            .reason = cat("lost the node ", member.name, ": ", reason),
            .host = member.name});
}

void Coordinator::owe(Member& member) {
  if (!std::exchange(member.owed_directive, true)) owed_.push_back(&member);
}

void Coordinator::owe_all() {
  for (Member& member : members_.all()) {
    if (member.present) owe(member);
  }
}

Directive Coordinator::directive_for(const Member& member) {
  Directive directive{.leader = leader_,
                      .job_id = job_id_,
                      .sequence = ++sequence_,
                      .heard = member.sequence,
                      .rank = member.rank,
                      .attempt = attempt_,
                      .order = order_,
                      .waiting_for = waiting_for_,
                      .restarting = restarting_,
                      .respawns = member.respawns,
                      .progress = progress_,
                      .outcome = outcome_};
  if (planned_ && !member.state.has_plan) directive.plan = plan_;
  if (!outcome_ && (!member.state.knows_cause || cause_replaced_)) directive.cause = cause_;
  if (passed_fence_ && member.state.fence_passed < passed_fence_->epoch) {
    directive.fence = passed_fence_;
  }
  return directive;
}

std::optional<Route> Coordinator::route_to(int rank) {
  const Member* member = members_.at_rank(rank);
  return member != nullptr && member->present ? std::optional(member->route) : std::nullopt;
}

}  // namespace psrun
