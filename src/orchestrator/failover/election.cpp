#include "orchestrator/failover/election.hpp"

namespace psrun {
namespace {

/// How long the node on the first address of --master listens for a job that has gone on without
/// it.
constexpr Duration kFoundingWait = 400ms;

constexpr std::size_t kMourners = 8;

}  // namespace

Election::Election(const JobSpec& spec, const NodeIdentity& self, std::string job_id, Time now,
                   Actions& out)
    : spec_(spec),
      self_(self),
      job_id_(std::move(job_id)),
      out_(out),
      now_(now),
      vacancy_{.job_born_at = now},
      stand_at_(self.leads ? now + kFoundingWait : kNever) {}

void Election::watch(Time now, Time link_dead_at) {
  now_ = now;
  if (leads()) {
    if (now >= mandate_->ends_at()) mandate_->review();
    if (now >= mandate_->ends_at()) give_up(std::nullopt);
  } else if (leader() != 0 && now >= std::min(link_dead_at, bond_.until)) {
    give_up(now >= link_dead_at ? std::nullopt : std::optional(spec_.timeouts.node));
  }
}

Time Election::next_deadline(Time link_dead_at) const {
  if (leads()) return std::min(beat_at_, mandate_->ends_at());
  if (leader() != 0) return std::min(link_dead_at, bond_.until);
  return mandate_ ? beat_at_ : std::min(beat_at_, std::max(stand_at_, bond_.until));
}

void Election::tick() {
  if (leader() == 0 && !mandate_ && now_ >= std::max(stand_at_, bond_.until)) stand();
  if (now_ < beat_at_) return;
  beat_at_ = now_ + heartbeat_interval(spec_.timeouts);
  called_.clear();
  if (mandate_) excuse_the_departed();
  if (leader() == 0) seek();
  // Whoever comes to one of these addresses must not found the job again.
  if (leader() != 0 && !(leads() && handover()->run != self_.id)) return;
  for (const std::string& endpoint : spec_.cluster.master_endpoints()) call(endpoint);
}

void Election::hear(const event::Beaconed& event) {
  const Beacon& other = event.beacon;
  if (other.node == self_.id) return;
  const bool same_job = handover() != nullptr && other.run == handover()->run;
  if (other.farewell) return same_job ? hear_farewell(other) : void();
  if (handover() == nullptr && other.run != 0) hold_off_founding();
  if (handover() != nullptr && !same_job) {
    if (other.claim == Claim::kLeader && !event.route.empty()) rival_ = other.endpoint;
  } else if (other.node == bond_.node && other.claim == Claim::kNone &&
             other.ballot >= bond_.ballot) {
    // It has stepped down, and counts on nobody any more.
    if (leader() != 0) give_up(spec_.timeouts.node);
    bond_ = {};
  }
  if (leader() == 0 && (same_job || handover() == nullptr) && !departed_.contains(other.node)) {
    // Only an answer shows that a claimant can hear, and one that cannot would waste every vote.
    if (other.claim != Claim::kNone && event.route.empty()) weigh_claim(other);
    if (other.claim != Claim::kNone && !event.route.empty()) call(other.endpoint, other.claim);
    if (mandate_ && other.backs == self_.id && !event.route.empty()) count(event);
    if (leader() == 0 && other.backs != 0) call(other.backed_endpoint);
  }
  if (!event.route.empty()) out_.emplace_back(action::SendToNode{event.route, beacon()});
}

void Election::hear(const event::Reported& event) {
  const Report& report = event.report;
  const Pledge pledge = report.pledge.value_or(Pledge());
  if (!leads()) {
    if (handover() == nullptr && pledge.edition.term > 0) hold_off_founding();
    out_.emplace_back(action::SendToNode{event.route, beacon()});
  } else if (report.state.finished && pledge.leader == self_.id && report.node != self_.id) {
    departed_.insert({report.node, {self_.id, now_}});
    mandate_->excuse(report.node);
  } else if (!departed_.contains(report.node)) {
    mandate_->count_pledge(now_, event.route, report.node, pledge);
  }
}

void Election::hear(const event::RouteDropped& event) {
  if (leads()) mandate_->dropped(now_, event.route);
}

/// The job's nodes are about to have a leader, or to give up.
void Election::hold_off_founding() {
  if (!self_.leads) return;
  stand_at_ = now_ + kReconnectWait;
  if (!std::exchange(said_job_exists_, true)) out_.emplace_back(job_event::JobExists{});
}

bool Election::accept(const Directive& directive) {
  if (!directive.grant || departed_.contains(directive.leader)) return false;
  const Grant& grant = *directive.grant;
  if (directive.leader == self_.id) {
    if (!leads() || grant.edition.term != edition().term) return false;
  } else {
    // A newcomer takes whoever answers its hello.
    const bool welcome = handover_ ? directive.leader == leader() && directive.run == handover_->run
                                   : directive.handover != nullptr;
    const bool complete = directive.handover || grant.edition == edition();
    if (!welcome || !complete || grant.edition < edition()) return false;
    if (directive.handover) handover_ = directive.handover;
    if (leader() != directive.leader || bond_.ballot != grant.edition.term)
      follow({directive.leader, handover_->leader.endpoint, grant.edition.term});
    bond_.until = after(now_, lease_length(spec_.timeouts));
    vacancy_.job_born_at = now_ - grant.job_age;
  }
  if (directive.annals) vacancy_.annals = directive.annals;
  bond_.echo = std::max(bond_.echo, std::optional(grant.stamp));
  vacancy_.leases_end_at = after(now_, lease_length(spec_.timeouts));
  return true;
}

void Election::follow(Bond bond) {
  mandate_.reset();
  bond_ = std::move(bond);
  bond_.in_office = true;
  ballot_ = std::max(ballot_, bond_.ballot);
  ++turn_;
}

Pledge Election::pledge(bool link_is_sound) const {
  return {leader(), edition(), now_, link_is_sound && leader() != 0 ? bond_.echo : std::nullopt};
}

void Election::give_up(std::optional<Duration> silence, std::optional<Cause> farewell) {
  vacancy_.loss = {.leader = bond_.endpoint, .silence = silence};
  vacancy_.cause = {.kind = Cause::Kind::kNodeLost, .reason = reason::NodeLost{silence}};
  if (handover() != nullptr) vacancy_.cause.host = handover()->leader.name;
  if (farewell) vacancy_.cause = std::move(*farewell);
  if (leads()) {
    vacancy_.loss.unheard = mandate_->unheard(now_);
    vacancy_.cause.reason = vacancy_.loss;
    handover_ = mandate_->handover();
    vacancy_.annals = mandate_->annals();
  }
  bond_ = {};
  ++turn_;
  seeking_since_ = beat_at_ = now_;
  favourite_until_ = {};
  await_turn();
}

void Election::hear_farewell(const Beacon& beacon) {
  if (!departed_.insert({beacon.node, {beacon.backs, now_}}).second) return;
  if (leads()) return excuse_the_departed();
  // Its vote may have begun a term or committed a handover, and nobody can ask it again.
  ballot_ = std::max(ballot_, beacon.ballot);
  if (beacon.handover && beacon.handover->edition > edition()) handover_ = beacon.handover;
  vacancy_.leases_end_at = std::max(vacancy_.leases_end_at, after(now_, beacon.leases_left));
  if (beacon.node == leader()) return give_up(std::nullopt, beacon.farewell);
  if (beacon.node == favourite_.node) favourite_until_ = {};
  if (beacon.node == bond_.node || mandate_) bond_ = {};
  if (leader() == 0) await_turn();
}

Beacon Election::beacon() const {
  Beacon beacon{.node = self_.id,
                .endpoint = self_.endpoint,
                .run = handover() != nullptr ? handover()->run : 0,
                .edition = edition(),
                .ballot = ballot_,
                .stamp = now_,
                .leases_left = std::max(vacancy_.leases_end_at, now_) - now_};
  if (mandate_) {
    beacon.claim = leads() ? Claim::kLeader : Claim::kCandidate;
  } else if (now_ < bond_.until) {
    beacon.backs = bond_.node;
    beacon.backed_endpoint = bond_.endpoint;
    if (leader() == 0) beacon.echo = bond_.echo;
  } else if (now_ < favourite_until_) {
    beacon.backs = favourite_.node;
    beacon.backed_endpoint = favourite_.endpoint;
  }
  return beacon;
}

Beacon Election::farewell(const Cause& ending) const {
  Beacon last = beacon();
  last.claim = Claim::kNone;
  last.backs = bond_.node;
  last.echo.reset();
  last.leases_left = lease_length(spec_.timeouts);
  last.farewell = ending;
  last.handover = leads() ? mandate_->handover() : handover_;
  return last;
}

/// The next in line.
Strings Election::mourners() const {
  Strings endpoints;
  for (const Voter& voter : handover()->voters) {
    if (endpoints.size() == kMourners) break;
    if (voter.id != self_.id && voter.id != leader() && !departed_.contains(voter.id))
      endpoints.push_back(voter.endpoint);
  }
  return endpoints;
}

/// A follower's leader has its last report, but may be about to leave too.
void Election::say_farewell(const Cause& ending) {
  if (handover() == nullptr) return;
  const Beacon last = farewell(ending);
  if (leads()) {
    for (const Route& route : mandate_->routes())
      out_.emplace_back(action::SendToNode{route, last});
  } else {
    for (const std::string& endpoint : mourners()) out_.emplace_back(action::Call{endpoint, last});
  }
}

std::optional<action::KeepWill> Election::changed_will() {
  const std::pair current(edition(), bond_.node);
  if (handover() == nullptr || std::exchange(willed_, current) == current) return std::nullopt;
  action::KeepWill will{
      mourners(),
      farewell({.kind = Cause::Kind::kNodeLost, .reason = reason::Killed{}, .host = self_.name})};
  if (leader() != 0 && !leads()) will.endpoints.push_back(bond_.endpoint);
  return will;
}

}  // namespace psrun
