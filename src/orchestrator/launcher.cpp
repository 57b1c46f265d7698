#include "orchestrator/launcher.hpp"

#include <csignal>

namespace psrun {

Launcher::Launcher(const JobSpec& spec, const NodeIdentity& identity, const std::string& job_id,
                   Time now)
    : now_(now), node_(spec, identity, now, out_) {
  if (identity.leads) coordinator_.emplace(spec, identity.id, job_id, now, out_);
}

Actions Launcher::step(Time now, const Event& event) {
  now_ = now;
  std::visit([this](const auto& happening) { on(happening); }, event);
  return std::exchange(out_, {});
}

Time Launcher::next_deadline() const {
  return std::min(node_.next_deadline(), coordinator_ ? coordinator_->next_deadline() : kNever);
}

bool Launcher::finished() const {
  const bool leading = coordinator_ && !coordinator_->finished() && node_.has_verdict();
  return node_.phase() == Node::Phase::kFinished && (!leading || asked_to_go_);
}

void Launcher::on(const event::Tick& tick) {
  if (now_ >= node_.next_deadline()) node_.step(now_, tick);
  if (coordinator_ && now_ >= coordinator_->next_deadline()) coordinate(tick);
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
