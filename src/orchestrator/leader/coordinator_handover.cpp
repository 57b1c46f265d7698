// What the coordinator takes over from the last leader, and keeps ready for the next.

#include "orchestrator/leader/coordinator.hpp"

namespace psrun {

using Kind = Cause::Kind;

Coordinator::Coordinator(const JobSpec& spec, const NodeIdentity& self, QuorumTracker& quorum,
                         const LastTerm& last_term, Time now, Actions& out)
    : Coordinator(spec, self, quorum.replicated()->job_id, now, out) {
  const std::shared_ptr<const ReplicatedState> replicated = quorum.replicated();
  quorum_ = &quorum;
  common_.run = replicated->run;
  common_.server_key = replicated->server_key;
  born_ = last_term.job_born_at;
  if (last_term.leader == 0) return;
  attempt_.number = replicated->record.attempts_begun;
  await_voters(self, last_term);
  if (last_term.leader != self.id) {
    if (nodes_.find(last_term.leader) == nullptr) {
      using enum Milestone::Kind;
      note(last_term.cause.kind == Kind::kResize ? kNodeLeft : kNodeLost, last_term.cause.host);
    }
    note(Milestone::Kind::kLeaderChanged, self.name);
    out_.emplace_back(job_event::NewLeader{});
  }
  history_ = *last_term.early_history;
  go_on_from(replicated->record, last_term.cause);
}

/// Each keeps its place until it has answered, or until its processes must be dead.
void Coordinator::await_voters(const NodeIdentity& self, const LastTerm& last_term) {
  nodes_.await(self.as_voter(), now_, kNever / 2);
  nodes_.compare_programs_with({.programs = self.programs});
  for (const auto* list : {&quorum_->replicated()->voters, &quorum_->replicated()->outgoing}) {
    for (const Voter& voter : *list) {
      // The last leader stepped down when it lost the quorum that this one has.
      Time free_at = voter.id == last_term.leader ? now_ : std::max(now_, last_term.leases_end_at);
      if (quorum_->has_vote_of(voter.id, now_)) free_at = after(now_, lease_length(spec_.timeouts));
      nodes_.await(voter, now_, std::min(after(free_at, kLeaseMargin), kNever / 2));
    }
  }
}

void Coordinator::go_on_from(const JobRecord& past, const Cause& last_term) {
  common_.restarts_used = past.restarts_used;
  plan_ = past.plan;
  planned_nodes_ = past.planned_nodes;
  history_.resize(std::min<std::size_t>(history_.size(), past.history_from));
  history_.insert(history_.end(), past.history.begin(), past.history.end());
  // Those that have left may yet have to be named as missing.
  for (std::size_t rank = 0; plan_ && rank < std::min(planned_nodes_.size(), plan_->roster.size());
       ++rank) {
    if (NodeRecord* gone =
            nodes_.await({planned_nodes_[rank], plan_->roster[rank].name}, now_, now_))
      gone->present = false;
  }
  if (past.attempts_begun > 0) {
    started_at_ = born_ + past.first_began;
    last_call_ends_ = now_;
  }
  if (past.outcome) {
    common_.outcome = past.outcome;
    return enter(Phase::kAnnouncing, Order::kKill);
  }
  // Servers that were still at work have been killed, perhaps while they saved.
  const auto needed_no_more = [this](const PlannedProcess& process) {
    const RoleSpec& role = spec_.roles[process.role];
    return role.awaited || role.builtin || role.sets_up;
  };
  const bool succeeded =
      past.work_done && plan_ && std::ranges::all_of(plan_->processes, needed_no_more);
  std::shared_ptr<const Cause> cause = past.final_cause;
  if (!cause && !succeeded) cause = std::make_shared<Cause>(last_term);
  if (std::ssize(history_) < past.attempts_begun) {
    history_.push_back({static_cast<int>(planned_nodes_.size()),
                        std::max(now_ - born_ - past.last_began, Duration()), cause});
    out_.emplace_back(Milestone{
        .kind = Milestone::Kind::kAttemptEnded, .attempt = attempt_.number - 1, .cause = cause});
  }
  if (!past.work_done && !past.final_cause) return publish_record();
  attempt_.work_done = past.work_done;
  attempt_.cause = cause;
  enter(Phase::kStopping, Order::kKill);
}

/// Until a node has heard from this leader, what it says of its lease is about the last one.
bool Coordinator::has_answered(NodeRecord& node, const Report& report) {
  const auto& lease_ack = report.lease_ack;
  const bool echoes =
      lease_ack && lease_ack->leader == common_.leader && lease_ack->echo >= elected_at_;
  if ((echoes && !report.state.cut_off) || report.state.finished) node.awaited_until = kNever;
  return node.awaited_until == kNever;
}

void Coordinator::on(const event::ElectionHeard& event) {
  NodeRecord* node = event.message.goodbye ? nodes_.find(event.message.node) : nullptr;
  if (node == nullptr || !node->present) return;
  // Its processes are gone, so there is no lease to wait for.
  node->state.gone = true;
  node->busy_until = {};
  nodes_.drop(*node, now_ - kReconnectWait);
  if (node->takes_part() && !do_without(*node, node->state)) conclude(*event.message.goodbye);
}

void Coordinator::publish_record() {
  quorum_->record({.attempts_begun = attempt_.number + (attempt_.planned ? 1 : 0),
                   .restarts_used = common_.restarts_used,
                   .first_began = started_at_ == kNever ? Duration() : started_at_ - born_,
                   .last_began = attempt_.planned ? attempt_.began_at - born_ : Duration(),
                   .plan = plan_,
                   .planned_nodes = planned_nodes_,
                   .history = history_,
                   .work_done = attempt_.work_done,
                   .final_cause = attempt_.restarting ? nullptr : attempt_.cause,
                   .outcome = common_.outcome});
}

/// An attempt waits for this, so that its nodes could elect another leader. An earlier list of
/// voters may lack some of them, or have one that is gone.
bool Coordinator::voters_are_up_to_date() {
  const auto can_vote = [this](const NodeRecord& node) {
    return !node.takes_part() || quorum_->is_voter(node.id);
  };
  return quorum_->committed() && quorum_->settled() &&
         std::ranges::all_of(nodes_.records(), can_vote) &&
         std::ranges::equal(wanted_voters(), quorum_->replicated()->voters, {}, &Voter::id,
                            &Voter::id);
}

void Coordinator::replicate(bool beat) {
  if (beat || !quorum_->committed()) quorum_->recount();
  if (beat && !quorum_->fresh(now_)) nodes_.resume(now_);
  if (attempt_.planned && !attempt_.all_can_vote && voters_are_up_to_date()) {
    attempt_.all_can_vote = true;
    queue_directives();
  }
  // What is committed goes out before the next change, or a plan could wait for ever.
  const std::pair current(quorum_->replicated()->version, quorum_->committed());
  if (std::exchange(published_, current) != current) {
    queue_directives();
    wake_at_ = now_;
  } else if (quorum_->committed() && quorum_->fresh(now_) && !common_.outcome &&
             !nodes_.records().empty()) {
    quorum_->change_voters(wanted_voters());
    if (quorum_->replicated()->version != current.first) wake_at_ = now_;
  }
}

/// The leader, those that the next attempt would have, and those that may still have processes.
std::vector<Voter> Coordinator::wanted_voters() {
  std::vector<NodeRecord*> nodes = nodes_.line_up(now_);
  const std::unordered_set<NodeRecord*> in_line(nodes.begin(), nodes.end());
  std::erase_if(nodes, [this](const NodeRecord* node) {
    return node->id == common_.leader ||
           !(quorum_->is_voter(node->id) || quorum_->has_vote_of(node->id, now_));
  });
  for (NodeRecord& node : nodes_.records()) {
    const bool busy =
        (node.takes_part() && attempt_.planned && !node.state.gone) || now_ < node.busy_until;
    if (node.id == common_.leader) {
      nodes.insert(nodes.begin(), &node);
    } else if (busy && !in_line.contains(&node) && quorum_->is_voter(node.id)) {
      nodes.push_back(&node);
    }
  }
  std::vector<Voter> voters;
  voters.reserve(nodes.size());
  for (const NodeRecord* node : nodes)
    voters.push_back({node->id, node->name, node->endpoint, node->wanted_rank});
  return voters;
}

void Coordinator::sign(const NodeRecord& node, Directive& directive) const {
  quorum_->sign(now_, node.id, directive);
  directive.lease->job_age = now_ - born_;
  if (!quorum_->committed()) directive.outcome = nullptr;
  const bool may_start = attempt_.all_can_vote && quorum_->committed() &&
                         quorum_->is_voter(node.id) && !common_.outcome;
  if (!directive.outcome && !may_start) directive.plan = nullptr;
}

bool Coordinator::ready_to_hand_over() const {
  return own_ending_ && phase_ == Phase::kGathering && quorum_->settled() &&
         quorum_->replicated()->voters.size() > 1;
}

void Coordinator::end_without_successor() {
  if (!nodes_.line_up(now_).empty()) return;
  Cause cause = *own_ending_;
  const auto* notice = std::get_if<reason::NodeLeaving>(&cause.reason);
  cause.kind = notice != nullptr ? Kind::kStopRequest : Kind::kTrouble;
  if (notice != nullptr) cause.reason = reason::Stopped{std::string(notice->source), cause.host};
  conclude(std::move(cause));
}

}  // namespace psrun
