#include "sim/elastic_referee.hpp"

namespace psrun::sim {

using Story = Scenario::Story;

bool ElasticReferee::check_term(int host, const Directive& directive, bool is_over) {
  const int term = directive.lease->version.term;
  seen_.hosts[host].lost_quorum = false;
  const bool is_new = term > term_;
  if (is_new) {
    narrate(seen_.now, host, cat("leads in term ", term));
    term_ = term;
    leader_ = host;
  }
  seen_.expect((term == term_ && host == leader_) || directive.outcome || is_over,
               "a term has one leader, and begins only once the last is over", host);
  return is_new;
}

void ElasticReferee::check_roster(const Plan& plan) {
  std::vector<int> before = std::exchange(seen_.roster, {});
  for (const Offer& offer : plan.roster) seen_.roster.push_back(host_at(offer.address));
  const ClusterSpec& cluster = seen_.scenario.spec.cluster;
  seen_.expect(std::ssize(seen_.roster) >= cluster.fewest_nodes() &&
                   std::ssize(seen_.roster) <= cluster.node_count &&
                   (seen_.roster.front() == leader_ || term_ > 1),
               "a roster has the leader first, and a size in the range");
  if (!must_go_on() || (term_ > 1 && seen_.scenario.loss_percent > 0)) return;
  std::vector<int> survivors = seen_.roster;
  std::erase_if(before, [this](int host) { return seen_.hosts[host].struck; });
  const std::set<int> sound(before.begin(), before.end());
  std::erase_if(survivors, [&](int host) { return !sound.contains(host); });
  seen_.expect(survivors == before, "sound nodes keep their seats and their order");
}

void ElasticReferee::lost_touch(int host, const reason::LeaderLost& loss) {
  // It may miss the next attempt, through no fault of its own.
  seen_.hosts[host].lost_quorum = !loss.unheard.empty();
  if (loss.silence ? seen_.hosts[leader_].struck : std::ranges::count(seen_.roster, host) == 0)
    seen_.hosts[host].struck = seen_.any_struck = true;
  const Strings& unheard = loss.unheard;
  const auto struck = [this](const std::string& name) { return seen_.hosts[host_at(name)].struck; };
  if (unheard.empty() || seen_.scenario.story != Story::kResize) return;
  seen_.expect(std::ranges::all_of(unheard, struck),
               "a leader loses touch only with nodes that have a fault");
  quorum_lost_ = true;
}

void ElasticReferee::check_restarts(const Outcome& outcome) {
  const JobSpec& spec = seen_.scenario.spec;
  int restarts = 0;
  for (std::size_t i = 0; i + 1 < outcome.history.size(); ++i)
    restarts += calls_for_resize(spec, *outcome.history[i].cause) ? 0 : 1;
  seen_.expect(restarts <= spec.recovery.max_restarts, "restarts stay within --max_restart");
}

void ElasticReferee::check_survival(const Outcome& outcome) {
  const JobSpec& spec = seen_.scenario.spec;
  seen_.expect(!outcome.cause, "the job outlives the nodes that it can do without");
  for (int host = 0; host < std::ssize(seen_.hosts); ++host) {
    const Facts::Host& self = seen_.hosts[host];
    if (!self.running || self.struck || self.booted_at > seen_.attempt_began_at) continue;
    seen_.expect(std::ssize(seen_.roster) == spec.cluster.node_count ||
                     std::ranges::count(seen_.roster, host) > 0,
                 "no sound node waits while there is room", host);
  }
}

}  // namespace psrun::sim
