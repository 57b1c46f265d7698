#include "orchestrator/leader/admission.hpp"

namespace psrun {

std::variant<NodeRecord*, Reason> Admission::receive(const event::Reported& event,
                                                     RankPolicy& ranks) {
  if (!passes_gate(event)) return nullptr;
  const Report& report = event.report;
  NodeRecord* known = report.protocol == kProtocolVersion ? job_.nodes.find(report.node) : nullptr;
  return known != nullptr ? hear(*known, event, ranks) : greet(event, ranks);
}

/// A follower is known by its id, which only it and the leader ever see. The leader's own is
/// public, as the name of the run, and so counts only from within this process.
bool Admission::passes_gate(const event::Reported& event) {
  if (event.peer.empty()) return true;
  if (gate_.admits(event.peer)) return event.report.node != job_.self;
  job_.out.emplace_back(
      action::SendToNode{event.route, Directive{.refusal = reason::Unlisted{event.peer}}});
  if (turned_away_.size() < Membership::kMaxNames && turned_away_.insert(event.peer).second)
    job_.out.emplace_back(job_event::TurnedAway{event.peer});
  return false;
}

std::variant<NodeRecord*, Reason> Admission::greet(const event::Reported& event,
                                                   RankPolicy& ranks) {
  const Report& report = event.report;
  const bool is_before_leader = job_.nodes.records().empty() && report.node != job_.self;
  if (report.state.finished || is_before_leader) return nullptr;
  if (auto refusal = disagreement(report)) return refuse(event, std::move(*refusal));
  auto admitted = ranks.admit(report);
  if (auto* refusal = std::get_if<Reason>(&admitted)) return refuse(event, std::move(*refusal));
  NodeRecord* node = std::get<NodeRecord*>(admitted);
  if (node == nullptr) return nullptr;
  job_.note(Milestone::Kind::kNodeJoined, node->name);
  if (const auto difference = other_program(*report.hello))
    job_.out.emplace_back(job_event::ProgramDiffers{*difference});
  return hear(*node, event, ranks);
}

std::variant<NodeRecord*, Reason> Admission::refuse(const event::Reported& event, Reason refusal) {
  const Report& report = event.report;
  // Whoever comes now may be anybody. It learns none of the job's settings, and cannot fail it.
  const bool closed = gate_.keys_are_public && job_.nodes.all_seats_taken();
  if (closed && (std::holds_alternative<reason::Disagreement>(refusal) ||
                 std::holds_alternative<reason::OtherProgram>(refusal)))
    refusal = reason::TooMany{report.hello->name, job_.nodes.size()};
  job_.out.emplace_back(action::SendToNode{event.route, Directive{.refusal = refusal}});
  const bool wanted_to_join = report.hello || report.protocol != kProtocolVersion;
  if (closed || !job_.attempt.job_never_began() || !wanted_to_join) return nullptr;
  ++refused_;
  return refusal;
}

NodeRecord* Admission::hear(NodeRecord& node, const event::Reported& event,
                            RankPolicy& ranks) const {
  const Report& report = event.report;
  if (report.sequence <= node.sequence) return nullptr;
  node.sequence = report.sequence;
  node.heard_at = job_.now;
  // Of one that had left before this leader's time, only the name is known.
  if (report.hello) {
    node.address = report.hello->address;
    node.endpoint = report.hello->endpoint;
  }
  const bool moved = node.route != event.route;
  if (moved) job_.nodes.reroute(node, event.route);
  if (moved || !node.present) job_.queue.add(node);
  if (!ranks.has_answered(node, report)) return nullptr;
  const bool is_back = !node.present && !report.state.finished && node.dropped_at == kNever;
  if (is_back && ranks.takes_nodes_back()) {
    node.present = true;
    job_.note(Milestone::Kind::kNodeJoined, node.name);
  }
  return node.present ? &node : nullptr;
}

std::optional<Reason> Admission::disagreement(const Report& report) const {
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

std::optional<reason::OtherProgram> Admission::other_program(const Hello& hello) const {
  const JobDescription& theirs = hello.programs.versions;
  for (const auto& [what, version] : programs_.versions) {
    const auto found = std::ranges::find(theirs, what, &JobDescription::value_type::first);
    if (found != theirs.end() && found->second != version)
      return reason::OtherProgram{hello.name, what, version, printable(found->second, 300)};
  }
  return std::nullopt;
}

}  // namespace psrun
