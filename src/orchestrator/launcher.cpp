#include "orchestrator/launcher.hpp"

#include <csignal>

#include "orchestrator/invariant.hpp"

namespace psrun {

Launcher::Launcher(const JobSpec& spec, const NodeIdentity& identity, const std::string& job_id,
                   Time now)
    : spec_(spec), identity_(identity), now_(now), node_(spec, identity, now, out_) {
  const std::string& id = spec.job_id.empty() ? job_id : spec.job_id;
  if (spec.cluster.elastic()) {
    election_.emplace(spec, identity, id, now, out_);
  } else if (identity.leads) {
    coordinator_.emplace(spec, identity, id, now, out_);
  }
}

Actions Launcher::step(Time now, const Event& event) {
  // Not even its own last report: the next leader records that this one has left.
  if (std::holds_alternative<event::Reported>(event) && finished()) return {};
  now_ = now;
  try {
    if (elects()) election_->watch(now, node_.link().dead_at());
    follow_election();
    std::visit([this](const auto& happening) { on(happening); }, event);
  } catch (const BrokenInvariant& broken) {
    node_.step(now, reason::Bug{broken.what()});
  }
  if (election_) add_election_messages();
  return std::exchange(out_, {});
}

void Launcher::follow_election() {
  if (!election_ ||
      std::exchange(leader_changes_, election_->leader_changes()) == election_->leader_changes())
    return;
  coordinator_.reset();
  const LastTerm& last_term = election_->last_term();
  node_.step(now_, Node::LostLeader{last_term.loss, last_term.cause.kind == Cause::Kind::kResize});
  if (election_->leader() == 0) return;
  QuorumTracker* quorum = election_->quorum();
  node_.step(now_, Node::FoundLeader{quorum != nullptr});
  if (quorum != nullptr) coordinator_.emplace(spec_, identity_, *quorum, last_term, now_, out_);
}

void Launcher::add_election_messages() {
  std::optional<Cause> ending;
  for (Action& action : out_) {
    auto* send = std::get_if<action::SendToLeader>(&action);
    if (auto* report = send != nullptr ? std::get_if<Report>(&send->message) : nullptr)
      report->lease_ack = election_->lease_ack(node_.link().dead_at() == kNever);
    if (const auto* finish = std::get_if<action::Finish>(&action); finish && !finish->agreed)
      ending = node_.ending();
  }
  if (ending) election_->say_goodbye(*ending);
  // The kept goodbye must never know less than the node has told others.
  if (auto kept = election_->changed_goodbye()) out_.emplace(out_.begin(), std::move(*kept));
}

Time Launcher::next_deadline() const {
  return std::min({node_.next_deadline(), coordinator_ ? coordinator_->next_deadline() : kNever,
                   elects() ? election_->next_deadline(node_.link().dead_at()) : kNever});
}

bool Launcher::finished() const {
  const bool leading = coordinator_ && !coordinator_->finished() && node_.has_verdict();
  return node_.phase() == Node::Phase::kFinished && (!leading || asked_to_go_);
}

void Launcher::on(const event::Tick& tick) {
  if (elects()) election_->tick();
  follow_election();
  if (now_ >= node_.next_deadline()) node_.step(now_, tick);
  if (coordinator_ && now_ >= coordinator_->next_deadline()) coordinate(tick);
  if (coordinator_ && coordinator_->ready_to_hand_over() && node_.phase() < Node::Phase::kLeaving)
    node_.step(now_, Node::HandedOver{});
}

void Launcher::on(const event::Reported& event) {
  if (!event.peer.empty() && node_.awaits_own_address()) node_.step(now_, Node::Reached{});
  elect_and_coordinate(event);
}

void Launcher::on(const event::ElectionHeard& event) {
  if (!elects()) return;
  elect_and_coordinate(event);
  if (const auto& rival = election_->rival()) node_.step(now_, reason::LedElsewhere{*rival});
}

void Launcher::on(const event::Heard& event) {
  const Directive& directive = event.directive;
  const bool refuses = directive.refusal || directive.protocol != kProtocolVersion;
  if (election_ &&
      (refuses ? node_.phase() != Node::Phase::kJoining : !election_->accept(directive)))
    return;
  follow_election();
  node_.step(now_, event);
}

void Launcher::on(const event::StopRequested& event) {
  ++stop_requests_;
  asked_to_go_ = node_.phase() == Node::Phase::kFinished;
  node_.step(now_, event);
}

void Launcher::on(const event::Abandoned& event) {
  abandoned_ = true;
  node_.step(now_, event);
}

void Launcher::on(const event::RoleSent& event) {
  if (event.message.wants_answer)
    out_.emplace_back(action::SendToRole{event.route, R"({"ok":true})"});
  node_.step(now_, event);
}

void Launcher::on(const event::Asked& event) {
  const int own = node_.rank();
  on(event::Relayed{{own, event.question.node.value_or(own), event.route, event.question}});
}

void Launcher::on(const event::RelayPassing& event) {
  if (!coordinator_ || coordinator_->route_to(event.relay.from) != event.route) return;
  if (const auto route = coordinator_->route_to(event.relay.to))
    out_.emplace_back(action::SendToNode{*route, event.relay});
}

void Launcher::on(const event::Relayed& event) {
  const Relay& relay = event.relay;
  if (relay.to != node_.rank()) return out_.push_back(action::SendToLeader{relay});
  if (!relay.question) return out_.push_back(action::SendToRole{relay.asker, relay.answer});
  const Question& question = *relay.question;
  out_.emplace_back(action::Answer{relay});
  if (question.what == "stop") on(event::StopRequested{SIGTERM, "psctl stop", true});
  if (question.what != "kill" || node_.processes() == nullptr) return;
  const LocalProcess* target = node_.processes()->named(question.name);
  if (target != nullptr && target->running())
    out_.emplace_back(action::Signal{target->id(), question.signal});
}

}  // namespace psrun
