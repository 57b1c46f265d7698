#include "orchestrator/election/election.hpp"

namespace psrun {
namespace {

/// How long the node on the first address of --master listens for a job that has gone on without
/// it.
constexpr Duration kFoundingWait = 400ms;

/// Raft draws election timeouts at random. Here each voter's is this much longer than that of the
/// one before it, so that most terms have one candidate.
constexpr Duration kTimeoutStep = 250ms;

/// A node calls so many voters at a time. In a long list it moves on as their timeouts pass.
constexpr std::size_t kCalledAtOnce = 8;

constexpr std::size_t kToldOfGoodbye = 8;

}  // namespace

Election::Election(const JobSpec& spec, const NodeIdentity& self, std::string job_id, Time now,
                   Actions& out)
    : spec_(spec),
      self_(self),
      job_id_(std::move(job_id)),
      out_(out),
      now_(now),
      last_term_{.job_born_at = now},
      campaign_at_(self.leads ? now + kFoundingWait : kNever) {}

void Election::watch(Time now, Time link_dead_at) {
  now_ = now;
  if (leads()) {
    if (now >= quorum_->ends_at()) quorum_->recount();
    if (now >= quorum_->ends_at()) lose_leader(std::nullopt);
  } else if (leader() != 0 && now >= std::min(link_dead_at, vote_.until)) {
    lose_leader(now >= link_dead_at ? std::nullopt : std::optional(spec_.timeouts.node));
  }
}

Time Election::next_deadline(Time link_dead_at) const {
  if (leads()) return std::min(beat_at_, quorum_->ends_at());
  if (leader() != 0) return std::min(link_dead_at, vote_.until);
  return quorum_ ? beat_at_ : std::min(beat_at_, std::max(campaign_at_, vote_.until));
}

void Election::tick() {
  if (leader() == 0 && !quorum_ && now_ >= std::max(campaign_at_, vote_.until)) campaign();
  if (now_ < beat_at_) return;
  beat_at_ = now_ + heartbeat_interval(spec_.timeouts);
  called_.clear();
  if (quorum_) remove_departed_voters();
  if (leader() == 0) seek();
  // Whoever comes to one of these addresses must not found the job again.
  if (leader() != 0 && !(leads() && replicated()->run != self_.id)) return;
  for (const std::string& endpoint : spec_.cluster.master_endpoints()) call(endpoint);
}

void Election::hear(const event::ElectionHeard& event) {
  const ElectionMessage& other = event.message;
  if (other.node == self_.id) return;
  const bool same_job = replicated() != nullptr && other.run == replicated()->run;
  if (other.goodbye) return same_job ? hear_goodbye(other) : void();
  if (replicated() == nullptr && other.run != 0) hold_off_founding();
  if (replicated() != nullptr && !same_job) {
    if (other.state == ElectionState::kLeader && !event.route.empty()) rival_ = other.endpoint;
  } else if (other.node == vote_.node && other.state == ElectionState::kFollower &&
             other.term >= vote_.term) {
    // It has stepped down, and counts on nobody any more.
    if (leader() != 0) lose_leader(spec_.timeouts.node);
    vote_ = {};
  }
  if (leader() == 0 && (same_job || replicated() == nullptr) && !departed_.contains(other.node)) {
    // Only an answer shows that a candidate can hear, and one that cannot would waste every vote.
    if (other.state != ElectionState::kFollower && event.route.empty()) consider(other);
    if (other.state != ElectionState::kFollower && !event.route.empty())
      call(other.endpoint, other.state);
    if (quorum_ && other.voted_for == self_.id && !event.route.empty()) count(event);
    if (leader() == 0 && other.voted_for != 0) call(other.voted_for_endpoint);
  }
  if (!event.route.empty()) out_.emplace_back(action::SendToNode{event.route, message()});
}

void Election::hear(const event::Reported& event) {
  const Report& report = event.report;
  const LeaseAck lease_ack = report.lease_ack.value_or(LeaseAck());
  if (!leads()) {
    if (replicated() == nullptr && lease_ack.version.term > 0) hold_off_founding();
    out_.emplace_back(action::SendToNode{event.route, message()});
  } else if (report.state.finished && lease_ack.leader == self_.id && report.node != self_.id) {
    departed_.add(now_, report.node, self_.id);
    quorum_->remove_voter(report.node);
  } else if (!departed_.contains(report.node)) {
    quorum_->count_ack(now_, event.route, report.node, lease_ack);
  }
}

void Election::hear(const event::RouteDropped& event) {
  if (leads()) quorum_->dropped(now_, event.route);
}

/// The job's nodes are about to have a leader, or to give up.
void Election::hold_off_founding() {
  if (!self_.leads) return;
  campaign_at_ = now_ + kReconnectWait;
  if (!std::exchange(said_job_exists_, true)) out_.emplace_back(job_event::JobExists{});
}

bool Election::accept(const Directive& directive) {
  if (!directive.lease || departed_.contains(directive.leader)) return false;
  const LeaseGrant& lease = *directive.lease;
  if (directive.leader == self_.id) {
    if (!leads() || lease.version.term != version().term) return false;
  } else {
    // A newcomer takes whoever answers its hello.
    const bool welcome = replicated_
                             ? directive.leader == leader() && directive.run == replicated_->run
                             : directive.replicated != nullptr;
    const bool complete = directive.replicated || lease.version == version();
    if (!welcome || !complete || lease.version < version()) return false;
    if (directive.replicated) replicated_ = directive.replicated;
    if (leader() != directive.leader || vote_.term != lease.version.term)
      become_follower({directive.leader, replicated_->leader.endpoint, lease.version.term});
    vote_.until = after(now_, lease_length(spec_.timeouts));
    last_term_.job_born_at = now_ - lease.job_age;
  }
  if (directive.early_history) last_term_.early_history = directive.early_history;
  vote_.echo = std::max(vote_.echo, std::optional(lease.stamp));
  last_term_.leases_end_at = after(now_, lease_length(spec_.timeouts));
  return true;
}

void Election::become_follower(Vote vote) {
  quorum_.reset();
  vote_ = std::move(vote);
  vote_.is_leader = true;
  term_ = std::max(term_, vote_.term);
  ++leader_changes_;
}

LeaseAck Election::lease_ack(bool link_is_sound) const {
  return {leader(), version(), now_, link_is_sound && leader() != 0 ? vote_.echo : std::nullopt};
}

void Election::lose_leader(std::optional<Duration> silence, std::optional<Cause> goodbye) {
  last_term_.loss = {.leader = vote_.endpoint, .silence = silence};
  last_term_.cause = {.kind = Cause::Kind::kNodeLost, .reason = reason::NodeLost{silence}};
  if (replicated() != nullptr) last_term_.cause.host = replicated()->leader.name;
  if (goodbye) last_term_.cause = std::move(*goodbye);
  if (leads()) {
    last_term_.loss.unheard = quorum_->unheard(now_);
    last_term_.cause.reason = last_term_.loss;
    replicated_ = quorum_->replicated();
    last_term_.early_history = quorum_->early_history();
  }
  vote_ = {};
  ++leader_changes_;
  seeking_since_ = beat_at_ = now_;
  best_candidate_until_ = {};
  reset_election_timer();
}

void Election::hear_goodbye(const ElectionMessage& message) {
  if (!departed_.add(now_, message.node, message.voted_for)) return;
  if (leads()) return remove_departed_voters();
  // Its vote may have begun a term or committed a replicated state, and nobody can ask it again.
  term_ = std::max(term_, message.term);
  if (message.replicated && message.replicated->version > version())
    replicated_ = message.replicated;
  last_term_.leases_end_at = std::max(last_term_.leases_end_at, after(now_, message.leases_left));
  if (message.node == leader()) return lose_leader(std::nullopt, message.goodbye);
  if (message.node == best_candidate_.node) best_candidate_until_ = {};
  if (message.node == vote_.node || quorum_) vote_ = {};
  if (leader() == 0) reset_election_timer();
}

ElectionMessage Election::message() const {
  ElectionMessage message{.node = self_.id,
                          .endpoint = self_.endpoint,
                          .run = replicated() != nullptr ? replicated()->run : 0,
                          .version = version(),
                          .term = term_,
                          .stamp = now_,
                          .leases_left = std::max(last_term_.leases_end_at, now_) - now_};
  if (quorum_) {
    message.state = leads() ? ElectionState::kLeader : ElectionState::kCandidate;
  } else if (now_ < vote_.until) {
    message.voted_for = vote_.node;
    message.voted_for_endpoint = vote_.endpoint;
    if (leader() == 0) message.echo = vote_.echo;
  } else if (now_ < best_candidate_until_) {
    message.voted_for = best_candidate_.node;
    message.voted_for_endpoint = best_candidate_.endpoint;
  }
  return message;
}

ElectionMessage Election::goodbye(const Cause& ending) const {
  ElectionMessage last = message();
  last.state = ElectionState::kFollower;
  last.voted_for = vote_.node;
  last.echo.reset();
  last.leases_left = lease_length(spec_.timeouts);
  last.goodbye = ending;
  last.replicated = leads() ? quorum_->replicated() : replicated_;
  return last;
}

Strings Election::next_in_line() const {
  Strings endpoints;
  for (const Voter& voter : replicated()->voters) {
    if (endpoints.size() == kToldOfGoodbye) break;
    if (voter.id != self_.id && voter.id != leader() && !departed_.contains(voter.id))
      endpoints.push_back(voter.endpoint);
  }
  return endpoints;
}

/// A follower's leader has its last report, but may be about to leave too.
void Election::say_goodbye(const Cause& ending) {
  if (replicated() == nullptr) return;
  const ElectionMessage last = goodbye(ending);
  if (leads()) {
    for (const Route& route : quorum_->routes()) out_.emplace_back(action::SendToNode{route, last});
  } else {
    for (const std::string& endpoint : next_in_line())
      out_.emplace_back(action::Call{endpoint, last});
  }
}

std::optional<action::KeepGoodbye> Election::changed_goodbye() {
  const std::pair current(version(), vote_.node);
  if (replicated() == nullptr || std::exchange(kept_goodbye_, current) == current)
    return std::nullopt;
  action::KeepGoodbye kept{
      next_in_line(),
      goodbye({.kind = Cause::Kind::kNodeLost, .reason = reason::Killed{}, .host = self_.name})};
  if (leader() != 0 && !leads()) kept.endpoints.push_back(vote_.endpoint);
  return kept;
}

void Election::seek() {
  if (now_ < best_candidate_until_) call(best_candidate_.endpoint);
  if (replicated() == nullptr) return;
  if (!departed_.contains(replicated()->leader.id)) call(replicated()->leader.endpoint);
  const std::vector<Voter>& voters = replicated()->voters;
  const std::size_t count = voters.size() + replicated()->outgoing.size();
  const std::size_t first =
      (now_ - seeking_since_) / (kCalledAtOnce * kTimeoutStep) * kCalledAtOnce;
  for (std::size_t i = 0; i < std::min(kCalledAtOnce, count); ++i) {
    const std::size_t at = (first + i) % count;
    const Voter& voter =
        at < voters.size() ? voters[at] : replicated()->outgoing[at - voters.size()];
    if (!departed_.contains(voter.id)) call(voter.endpoint);
  }
}

void Election::call(const std::string& endpoint, ElectionState known) {
  if (endpoint != self_.endpoint && called_.emplace(endpoint, known).second)
    out_.emplace_back(action::Call{endpoint, message()});
}

Election::Merit Election::merit_of(const ElectionMessage& candidate) const {
  if (replicated() == nullptr) return {candidate.state, candidate.version, 0, candidate.node};
  const std::vector<Voter>& voters = replicated()->voters;
  const auto place = voters.end() - std::ranges::find(voters, candidate.node, &Voter::id);
  return {candidate.state, candidate.version, place, candidate.node};
}

void Election::consider(const ElectionMessage& candidate) {
  const bool is_leader = candidate.state == ElectionState::kLeader;
  if (candidate.version < version() || (!is_leader && replicated() == nullptr)) return;
  if (quorum_ && merit_of(candidate) < merit_of(message())) return;
  if (now_ < best_candidate_until_ && candidate.node != best_candidate_.node &&
      merit_of(candidate) < merit_of(best_candidate_))
    return;
  best_candidate_ = candidate;
  best_candidate_until_ = now_ + vote_length(spec_.timeouts);
  if (quorum_) vote_ = {};
  if (replicated() != nullptr) reset_election_timer();
  if (!may_vote_for(candidate.node)) return;
  if (!is_leader) return vote_for(candidate);
  become_follower({.node = candidate.node,
                   .endpoint = candidate.endpoint,
                   .term = candidate.version.term,
                   .until = best_candidate_until_});
  out_.emplace_back(action::Follow{candidate.endpoint});
}

/// A node has one vote in a term. If that is spent, its answer tells the candidate to try a later
/// term.
void Election::vote_for(const ElectionMessage& candidate) {
  const bool again = vote_.node == candidate.node && vote_.term == candidate.term;
  if (!again && candidate.term <= term_) return call(candidate.endpoint);
  term_ = candidate.term;
  vote_ = {.node = candidate.node,
           .endpoint = candidate.endpoint,
           .term = term_,
           .until = best_candidate_until_,
           .echo = candidate.stamp};
  if (!again) out_.emplace_back(action::Call{candidate.endpoint, message()});
}

/// Also ends a candidacy.
void Election::reset_election_timer() {
  quorum_.reset();
  if (replicated() == nullptr) return hold_off_founding();
  campaign_at_ = seeking_since_;
  for (const Voter& voter : replicated()->voters) {
    if (voter.id == self_.id) break;
    if (voter.id != replicated()->leader.id && !departed_.contains(voter.id))
      campaign_at_ += kTimeoutStep;
  }
  campaign_at_ = std::max(campaign_at_, best_candidate_until_);
}

void Election::campaign() {
  if (replicated() == nullptr) {
    replicated_ = std::make_shared<ReplicatedState>(ReplicatedState{.run = self_.id,
                                                                    .job_id = job_id_,
                                                                    .server_key = self_.server_key,
                                                                    .voters = {self_.as_voter()}});
  }
  vote_ = {.node = self_.id, .endpoint = self_.endpoint, .term = ++term_};
  quorum_.emplace(self_.id, spec_.timeouts, replicated_);
  beat_at_ = now_;
  remove_departed_voters();
}

void Election::count(const event::ElectionHeard& vote) {
  const ElectionMessage& voter = vote.message;
  if (!voter.echo && voter.term >= term_) {
    term_ = voter.term;
    return campaign();
  }
  if (!voter.echo || voter.term != term_) return;
  quorum_->count_vote(vote.route, voter);
  last_term_.leases_end_at = std::max(last_term_.leases_end_at, after(now_, voter.leases_left));
  become_leader_if_elected();
}

void Election::remove_departed_voters() {
  departed_.remove_from(*quorum_, self_.id, now_, lease_length(spec_.timeouts));
  if (!leads()) become_leader_if_elected();
}

void Election::become_leader_if_elected() {
  if (!quorum_->has_half_the_votes()) return;
  quorum_->recount();
  if (now_ >= quorum_->ends_at()) return;
  last_term_.leader = replicated_->leader.id;
  quorum_->begin(self_.as_voter(), term_);
  vote_.is_leader = true;
  ++leader_changes_;
  called_.clear();
  seek();
  for (const Route& route : quorum_->routes())
    out_.emplace_back(action::SendToNode{route, message()});
}

}  // namespace psrun
