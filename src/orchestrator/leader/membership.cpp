#include "orchestrator/leader/membership.hpp"

#include "orchestrator/leader/policies.hpp"

namespace psrun {
namespace {

/// A host's psrun may have been started again before the leader has noticed the end of the last
/// one. So the newcomer is refused only once that one has been heard from since it first asked.
bool may_give_way(NodeRecord& node, const Report& newcomer) {
  if (node.dropped_at != kNever) return true;
  if (!node.present || node.address != newcomer.hello->address) return false;
  return node.challenged_at.try_emplace(newcomer.node, node.sequence).first->second ==
         node.sequence;
}

}  // namespace

std::int64_t address_order(const std::string& address) {
  std::int64_t order = 0;
  if (!is_numeric_address(address)) return order;
  for (const std::string& part : split(address, '.')) order = order * 256 + *parse_integer(part);
  return order;
}

Membership::Membership(const JobSpec& spec, NodeId leader)
    : spec_(spec), description_(describe_job(spec)), leader_(leader) {
  if (!spec.cluster.elastic()) seats_.resize(spec.cluster.node_count);
}

NodeRecord* Membership::find(NodeId id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

NodeRecord* Membership::at_rank(int rank) const {
  NodeRecord* node = rank >= 0 && rank < size() ? seats_[rank] : nullptr;
  return node != nullptr && !node->spare ? node : nullptr;
}

std::optional<Reason> Membership::disagreement(const Report& report) const {
  if (report.protocol != kProtocolVersion)
    return reason::OtherProtocol{kProtocolVersion, report.protocol, true};
  if (!report.hello) return reason::Stranger{};
  const JobDescription& theirs = report.hello->description;
  for (const auto& [setting, value] : description_) {
    const auto found = std::ranges::find(theirs, setting, &JobDescription::value_type::first);
    const std::string other = found == theirs.end() ? "" : found->second;
    if (other != value)
      return reason::Disagreement{report.hello->name, setting, printable(value, 300),
                                  printable(other, 300)};
  }
  return programs_.must_match ? other_program(*report.hello) : std::nullopt;
}

std::optional<reason::OtherProgram> Membership::other_program(const Hello& hello) const {
  const JobDescription& theirs = hello.programs.versions;
  for (const auto& [what, version] : programs_.versions) {
    const auto found = std::ranges::find(theirs, what, &JobDescription::value_type::first);
    if (found != theirs.end() && found->second != version)
      return reason::OtherProgram{hello.name, what, version, printable(found->second, 300)};
  }
  return std::nullopt;
}

std::variant<NodeRecord*, Reason> Membership::admit(const Report& report, bool open) {
  if (nodes_.empty() && report.node != leader_) return nullptr;
  if (auto refusal = disagreement(report)) return *refusal;
  const Hello& hello = *report.hello;
  if (report.node == leader_) compare_programs_with(hello);
  if (spec_.cluster.elastic()) return &enlist(report.node, hello);
  if (hello.rank && (*hello.rank < 0 || *hello.rank >= size()))
    return reason::NoSuchRank{hello.name, *hello.rank};
  NodeRecord* holder = hello.rank ? seats_[*hello.rank] : nullptr;
  if (holder != nullptr && holder->present) {
    if (may_give_way(*holder, report)) return nullptr;
    return reason::RankTaken{hello.name, *hello.rank, holder->name};
  }
  NodeRecord* vacated = holder != nullptr ? holder : vacancy(hello);
  if (vacated == nullptr && everyone_came()) {
    const auto leaving = [&](NodeRecord& node) { return may_give_way(node, report); };
    if (std::ranges::any_of(nodes_, leaving)) return nullptr;
    return reason::TooMany{hello.name, size()};
  }
  return open ? &seat(vacated, report.node, hello) : nullptr;
}

/// The place of a lost node that had claimed no rank: the newcomer's own earlier one, if possible.
NodeRecord* Membership::vacancy(const Hello& hello) {
  if (hello.rank && !everyone_came()) return nullptr;
  NodeRecord* any = nullptr;
  for (NodeRecord& node : nodes_) {
    if (node.present || node.claimed_rank) continue;
    if (node.address == hello.address) return &node;
    any = &node;
  }
  return any;
}

NodeRecord& Membership::seat(NodeRecord* vacated, NodeId id, const Hello& hello) {
  NodeRecord& node = vacated != nullptr ? *vacated : nodes_.emplace_back();
  if (vacated != nullptr) by_id_.erase(node.id);
  node = {.id = id,
          .rank = hello.rank ? hello.rank : node.rank,
          .claimed_rank = hello.rank.has_value(),
          .address = hello.address,
          .name = hello.name,
          .busy_until = node.busy_until};
  by_id_[id] = &node;
  if (node.rank) seats_[*node.rank] = &node;
  return node;
}

bool Membership::assign_ranks() {
  if (ranked_ || !all_seats_taken()) return false;
  ranked_ = true;
  std::vector<std::pair<std::int64_t, NodeRecord*>> unranked;
  for (NodeRecord& node : nodes_) {
    if (!node.rank) unranked.emplace_back(address_order(node.address), &node);
  }
  std::ranges::sort(unranked);
  int rank = 0;
  for (const auto& [order, node] : unranked) {
    while (seats_[rank] != nullptr) ++rank;
    seats_[rank] = node;
    node->rank = rank;
  }
  return !unranked.empty();
}

void Membership::reroute(NodeRecord& node, const Route& route) {
  by_route_.erase(std::exchange(node.route, route));
  by_route_[route] = &node;
  node.dropped_at = kNever;
}

void Membership::dropped(Time now, const Route& route) {
  const auto entry = by_route_.extract(route);
  // The seat may have gone to another node since.
  if (!entry || entry.mapped()->route != route) return;
  drop(*entry.mapped(), now);
}

void Membership::drop(NodeRecord& node, Time at) {
  node.dropped_at = std::min(node.dropped_at, at);
  check_at_ = std::min(check_at_, at + kReconnectWait);
}

std::vector<Loss> Membership::check(Time now) {
  std::vector<Loss> losses;
  check_at_ = kNever;
  for (NodeRecord& node : nodes_) {
    if (!node.present || node.id == leader_) continue;
    const Time dead_at = after(node.dropped_at, kReconnectWait);
    const bool awaited = node.awaited_until != kNever;
    const Time lost_at =
        std::min(dead_at, awaited ? node.awaited_until
                                  : after(node.heard_at, silence_limit(spec_.timeouts)));
    node.present = now < lost_at;
    if (node.present) check_at_ = std::min(check_at_, lost_at);
    const bool had_work = !node.spare && !node.state.gone;
    if (node.present || !(had_work || spec_.cluster.elastic())) continue;
    const auto silence = now < dead_at ? std::optional(spec_.timeouts.node) : std::nullopt;
    if (spec_.cluster.elastic()) {
      // This leader has given no lease to one that never answered it.
      node.spare = node.spare || awaited;
      eject(node, silence ? after(node.heard_at, lease_length(spec_.timeouts)) : now);
    } else if (silence) {
      node.lost_id = node.id;
      node.busy_until = after(now, policy::lease(spec_.timeouts));
    }
    losses.push_back(
        {&node,
         {.kind = Cause::Kind::kNodeLost, .reason = reason::NodeLost{silence}, .host = node.name},
         had_work});
  }
  return losses;
}

void Membership::resume(Time now) {
  for (NodeRecord& node : nodes_) node.heard_at = now;
}

Time Membership::free_at() const {
  Time last{};
  for (const NodeRecord& node : nodes_) last = std::max(last, node.busy_until);
  return last;
}

Strings Membership::collect(Strings NodeRecord::*names) const {
  Strings all;
  for (const NodeRecord& node : nodes_)
    all.insert(all.end(), (node.*names).begin(), (node.*names).end());
  return all;
}

bool Membership::all(bool NodeState::*holds) const {
  return std::ranges::all_of(
      nodes_, [holds](auto& node) { return !node.takes_part() || node.state.*holds; });
}

bool Membership::any(bool NodeState::*holds) const {
  return std::ranges::any_of(
      nodes_, [holds](auto& node) { return node.takes_part() && node.state.*holds; });
}

MissingNodes Membership::missing() const {
  const Strings& hosts = spec_.cluster.hosts;
  const bool all_claim = std::ranges::all_of(nodes_, &NodeRecord::claimed_rank);
  const bool known = !hosts.empty() || ranked_ || (all_claim && nodes_.size() > 1);
  MissingNodes missing{.count = size(), .of = size()};
  for (const NodeRecord& node : nodes_) {
    if (!node.present) continue;
    --missing.count;
    if (!known && missing.here.size() < kMaxNames) missing.here.push_back(node.name);
  }
  for (int rank = 0; known && rank < size() && missing.names.size() < kMaxNames; ++rank) {
    const NodeRecord* node = seats_[rank];
    if (node != nullptr && node->present) continue;
    missing.names.push_back(node != nullptr ? node->name
                            : hosts.empty() ? cat("rank ", rank)
                                            : hosts[rank]);
  }
  return missing;
}

}  // namespace psrun
