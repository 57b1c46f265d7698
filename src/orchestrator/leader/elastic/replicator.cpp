#include "orchestrator/leader/elastic/replicator.hpp"

namespace psrun {

JobRecord Replicator::take_over(const NodeIdentity& self, const LastTerm& last_term) {
  keep_seats(self, last_term);
  JobRecord record = quorum_.replicated()->record;
  const History& early = *last_term.early_history;
  const auto lacking =
      std::min<std::ptrdiff_t>(std::ssize(early), std::exchange(record.history_from, 0));
  record.history.insert(record.history.begin(), early.begin(), early.begin() + lacking);
  const bool attempt_runs = std::ssize(record.history) < record.attempts_begun;
  if (last_term.leader != self.id) {
    using enum Milestone::Kind;
    const int attempt = record.attempts_begun - (attempt_runs ? 1 : 0);
    const auto end = last_term.cause.kind == Cause::Kind::kResize ? kNodeLeft : kNodeLost;
    if (job_.nodes.find(last_term.leader) == nullptr)
      job_.out.emplace_back(Milestone{end, attempt, last_term.cause.host});
    job_.out.emplace_back(Milestone{kLeaderChanged, attempt, self.name});
    job_.out.emplace_back(job_event::NewLeader{});
  }
  // Those that have left may yet have to be named as missing.
  const std::size_t planned = record.plan ? record.plan->roster.size() : 0;
  for (std::size_t rank = 0; rank < std::min(record.planned_nodes.size(), planned); ++rank) {
    const Voter node{record.planned_nodes[rank], record.plan->roster[rank].name};
    if (node.id == 0) continue;
    if (NodeRecord* gone = seating_.keep_seat(node, job_.now, job_.now)) gone->present = false;
  }
  const bool goes_on = record.view && record.view->outlives_its_nodes() && record.plan &&
                       planned == record.planned_nodes.size() && !record.work_done &&
                       !record.final_cause && attempt_runs;
  if (record.outcome) return record;
  if (goes_on) {
    seating_.inherit(record.planned_nodes, last_term.leader == self.id ? 0 : last_term.leader);
  } else {
    end_running_attempt(record, last_term);
  }
  return record;
}

/// Each voter keeps its seat until it has answered, or until its processes must be dead.
void Replicator::keep_seats(const NodeIdentity& self, const LastTerm& last_term) {
  const Time now = job_.now;
  // One that has voted for another candidate is bound until that lease ends, and may hold rows.
  const auto& view = quorum_.replicated()->record.view;
  const bool awaits_all = view && view->outlives_its_nodes();
  seating_.keep_seat(self.as_voter(), now, kNever / 2);
  for (const auto* list : {&quorum_.replicated()->voters, &quorum_.replicated()->outgoing}) {
    for (const Voter& voter : *list) {
      // The last leader stepped down when it lost the quorum that this one has.
      Time free_at = voter.id == last_term.leader ? now : std::max(now, last_term.leases_end_at);
      if (quorum_.has_vote_of(voter.id, now) || (awaits_all && voter.id != last_term.leader))
        free_at = after(now, lease_length(job_.spec.timeouts));
      seating_.keep_seat(voter, now, std::min(after(free_at, kLeaseMargin), kNever / 2));
    }
  }
}

void Replicator::end_running_attempt(JobRecord& record, const LastTerm& last_term) const {
  // Servers that were still at work have been killed, perhaps while they saved.
  const auto needed_no_more = [this](const PlannedProcess& process) {
    const RoleSpec& role = job_.spec.roles[process.role];
    return role.awaited || role.builtin || role.sets_up;
  };
  const bool succeeded = record.work_done && record.plan &&
                         std::ranges::all_of(record.plan->processes, needed_no_more);
  std::shared_ptr<const Cause> cause = record.final_cause;
  if (!cause && !succeeded) cause = std::make_shared<Cause>(last_term.cause);
  // Work that is done is not run again.
  if (record.work_done) record.final_cause = cause;
  if (std::ssize(record.history) >= record.attempts_begun) return;
  record.history.push_back(record.last_attempt(job_.now - job_.born_at, cause));
  job_.out.emplace_back(Milestone{.kind = Milestone::Kind::kAttemptEnded,
                                  .attempt = record.attempts_begun - 1,
                                  .cause = cause});
}

bool Replicator::advance(bool is_heartbeat) {
  if (is_heartbeat || quorum_.needs_recount()) quorum_.recount();
  if (is_heartbeat && !quorum_.fresh(job_.now)) job_.nodes.resume(job_.now);
  if (job_.attempt.planned && cleared_attempt_ != job_.attempt.number && voters_are_up_to_date()) {
    cleared_attempt_ = job_.attempt.number;
    job_.tell_all();
  }
  // What is committed goes out before the next change, or a plan could wait for ever.
  const std::pair current(quorum_.replicated()->version, quorum_.committed());
  if (std::exchange(published_, current) != current) {
    job_.tell_all();
    return true;
  }
  if (quorum_.committed() && quorum_.fresh(job_.now) && !job_.record.outcome &&
      !job_.nodes.records().empty())
    quorum_.change_voters(wanted_voters());
  return quorum_.replicated()->version != current.first;
}

/// An attempt waits for this, so that its nodes could elect another leader. An earlier list of
/// voters may lack some of them, or have one that is gone.
bool Replicator::voters_are_up_to_date() const {
  const auto can_vote = [this](const NodeRecord& node) {
    return !node.takes_part() || quorum_.is_voter(node.id);
  };
  return quorum_.committed() && quorum_.settled() &&
         std::ranges::all_of(job_.nodes.records(), can_vote) &&
         std::ranges::equal(wanted_voters(), quorum_.replicated()->voters, {}, &Voter::id,
                            &Voter::id);
}

/// The leader, those that the next attempt would have, and those that may still have processes.
std::vector<Voter> Replicator::wanted_voters() const {
  std::vector<NodeRecord*> nodes = seating_.line_up(job_.now);
  const std::unordered_set<NodeRecord*> in_line(nodes.begin(), nodes.end());
  std::erase_if(nodes, [this](const NodeRecord* node) {
    return node->id == job_.self ||
           !(quorum_.is_voter(node->id) || quorum_.has_vote_of(node->id, job_.now));
  });
  for (NodeRecord& node : job_.nodes.records()) {
    const bool busy = (node.takes_part() && job_.attempt.planned && !node.state.gone) ||
                      job_.now < node.busy_until;
    if (node.id == job_.self) {
      nodes.insert(nodes.begin(), &node);
    } else if (busy && !in_line.contains(&node) && quorum_.is_voter(node.id)) {
      nodes.push_back(&node);
    }
  }
  std::vector<Voter> voters;
  voters.reserve(nodes.size());
  for (const NodeRecord* node : nodes)
    voters.push_back({node->id, node->name, node->endpoint, node->wanted_rank});
  return voters;
}

void Replicator::complete(const NodeRecord& node, Directive& directive) const {
  quorum_.grant_lease(job_.now, node.id, directive);
  directive.lease->job_age = job_.now - job_.born_at;
  if (!quorum_.committed()) {
    directive.outcome = nullptr;
    directive.respawns.clear();
  }
  const bool may_start = cleared_attempt_ == job_.attempt.number && quorum_.committed() &&
                         quorum_.is_voter(node.id) && !job_.record.outcome;
  const bool may_go_on = node.state.has_plan && quorum_.committed() && !job_.record.outcome;
  if (directive.outcome || may_start || may_go_on) return;
  directive.plan = nullptr;
  directive.view = nullptr;
}

}  // namespace psrun
