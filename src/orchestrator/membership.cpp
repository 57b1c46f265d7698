#include "orchestrator/membership.hpp"

namespace psrun {
namespace {

std::int64_t address_order(const std::string& address) {
  std::int64_t order = 0;
  if (!is_numeric_address(address)) return order;
  for (const std::string& part : split(address, '.')) order = order * 256 + *parse_integer(part);
  return order;
}

std::string shown(const std::string& value) {
  return value.empty() ? "not given" : printable(value, 300);
}

}  // namespace

Membership::Membership(const JobSpec& spec, NodeId leader)
    : spec_(spec), description_(describe_job(spec)), leader_(leader) {
  members_.reserve(spec.cluster.node_count);
  seats_.resize(spec.cluster.node_count);
}

Member* Membership::find(NodeId id) {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

Member* Membership::at_rank(int rank) {
  return rank >= 0 && rank < std::ssize(seats_) ? seats_[rank] : nullptr;
}

std::string Membership::disagreement(const Report& report) const {
  if (report.protocol != kProtocolVersion) {
    return cat("the nodes disagree: the protocol version is ", kProtocolVersion,
               " on the leader but ", report.protocol, " on another node; install the same psrun");
  }
  if (!report.hello) return "the leader does not know this node";
  const JobDescription& theirs = report.hello->description;
  for (const auto& [setting, value] : description_) {
    const auto found = std::ranges::find(theirs, setting, &JobDescription::value_type::first);
    const std::string other = found == theirs.end() ? "" : found->second;
    if (other != value) {
      return cat("the nodes disagree: ", setting, " is ", shown(value), " on the leader but ",
                 shown(other), " on ", report.hello->name, "; run the same command on every node");
    }
  }
  return "";
}

Membership::Admission Membership::admit(const Report& report, bool open) {
  if (members_.empty() && report.node != leader_) return {};
  if (std::string refusal = disagreement(report); !refusal.empty()) return {nullptr, refusal};
  const Hello& hello = *report.hello;
  if (hello.rank && (*hello.rank < 0 || *hello.rank >= std::ssize(seats_))) {
    return {nullptr,
            cat(hello.name, " claims rank ", *hello.rank, ", which the job does not have")};
  }
  Member* holder = hello.rank ? seats_[*hello.rank] : nullptr;
  if (holder != nullptr && holder->present) {
    // Its psrun may have been started again before the leader has given up on the last one.
    if (holder->dropped_at != kNever) return {};
    return {nullptr, cat("two nodes claim rank ", *hello.rank, ": ", holder->name, " and ",
                         hello.name, "; give each node its own --node_ip or --rank")};
  }
  Member* vacated = holder != nullptr ? holder : vacancy(hello);
  if (vacated == nullptr && everyone_came()) {
    const auto leaving = [](const Member& member) { return member.dropped_at != kNever; };
    if (std::ranges::any_of(members_, leaving)) return {};
    return {nullptr,
            cat(hello.name, " is one node too many: the job already has its ", members_.size())};
  }
  if (!open) return {};
  return {&seat(vacated, report.node, hello), ""};
}

/// The place of a lost node that had claimed no rank: the newcomer's own earlier one, if possible.
Member* Membership::vacancy(const Hello& hello) {
  if (hello.rank && !everyone_came()) return nullptr;
  Member* any = nullptr;
  for (Member& member : members_) {
    if (member.present || member.claimed_rank) continue;
    if (member.address == hello.address) return &member;
    any = &member;
  }
  return any;
}

Member& Membership::seat(Member* vacated, NodeId id, const Hello& hello) {
  Member& member = vacated != nullptr ? *vacated : members_.emplace_back();
  if (vacated != nullptr) by_id_.erase(member.id);
  member = {.id = id,
            .rank = hello.rank ? hello.rank : member.rank,
            .claimed_rank = hello.rank.has_value(),
            .address = hello.address,
            .name = hello.name,
            .present = false,
            .records = std::move(member.records)};
  by_id_[id] = &member;
  if (member.rank) seats_[*member.rank] = &member;
  return member;
}

bool Membership::assign_ranks() {
  if (ranked_ || !everyone_came()) return false;
  ranked_ = true;
  std::vector<std::pair<std::int64_t, Member*>> unranked;
  for (Member& member : members_) {
    if (!member.rank) unranked.emplace_back(address_order(member.address), &member);
  }
  std::ranges::sort(unranked);
  int rank = 0;
  for (const auto& [order, member] : unranked) {
    while (seats_[rank] != nullptr) ++rank;
    seats_[rank] = member;
    member->rank = rank;
  }
  return !unranked.empty();
}

std::string Membership::missing() const {
  const Strings& hosts = spec_.cluster.hosts;
  const bool all_claim = std::ranges::all_of(members_, &Member::claimed_rank);
  Strings names;
  if (!hosts.empty() || ranked_ || (all_claim && members_.size() > 1)) {
    for (int rank = 0; rank < std::ssize(seats_); ++rank) {
      const Member* member = seats_[rank];
      if (member != nullptr && member->present) continue;
      const std::string stranger = hosts.empty() ? cat("rank ", rank) : hosts[rank];
      names.push_back(member != nullptr ? member->name : stranger);
    }
    return abridged(names, 10);
  }
  for (const Member& member : members_) {
    if (member.present) names.push_back(member.name);
  }
  if (names.size() == seats_.size()) return "";
  return cat(counted(std::ssize(seats_) - std::ssize(names), "more node"), " of ", seats_.size(),
             " (here so far: ", abridged(names), ")");
}

}  // namespace psrun
