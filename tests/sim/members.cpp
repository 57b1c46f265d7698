#include "sim/members.hpp"

namespace psrun::sim {
namespace {

std::pair<ProcessId, int> life_of(const View& view, ProcessId server) {
  const auto member = std::ranges::find(view.servers, server, &Member::process);
  return {server, member != view.servers.end() ? member->restart_count : -1};
}

}  // namespace

void Members::started(int host, const action::Spawn& request) {
  const int role = stage_.hosts[host].plan->processes[request.process].role;
  if (stage_.scenario.survives && stage_.scenario.spec.roles[role].trains)
    take_up(host, {request.process, request.restart_count});
}

Answer Members::act(int host, const action::WriteView& request) {
  const View& view = *request.view;
  stage_.hosts[host].plan = request.plan;
  const auto before = std::exchange(views_[host], request.view);
  stage_.referee.expect(!before || (before->version < view.version && before->epoch <= view.epoch),
                        "a node's views never go back", host);
  if (stage_.hosts[host].attempt < attempt_) return {};
  if (std::exchange(attempt_, stage_.hosts[host].attempt) != stage_.hosts[host].attempt) {
    slots_of_version_.clear();
    primaries_.clear();
    copies_.clear();
  }
  check(host, view);
  const auto is_here = [&](ProcessId id) {
    return request.plan->has(id) && request.plan->processes[id].node == request.rank;
  };
  for (const Member& trainer : view.trainers) {
    const bool is_news = before ? before->epoch != view.epoch : view.epoch > 0;
    if (stage_.scenario.survives && is_news && is_here(trainer.process))
      take_up(host, {trainer.process, trainer.restart_count});
  }
  for (int slot = 0; slot < std::ssize(view.slots); ++slot) {
    if (view.slots[slot].joining != kNoProcess && is_here(view.slots[slot].holders.front()))
      copy(host, view, slot);
  }
  return {};
}

void Members::check(int host, const View& view) {
  Referee& referee = stage_.referee;
  std::string text = cat("view ", view.version, ", epoch ", view.epoch, ":");
  for (const Slot& slot : view.slots) {
    for (const ProcessId holder : slot.holders) text += cat(" ", holder);
    text += cat(" (", slot.term, ")");
  }
  narrate(stage_.now, host, text);
  referee.expect(
      slots_of_version_.try_emplace(view.version, view.slots).first->second == view.slots,
      "a version of the view is the same on all nodes, under every leader", host);
  for (int index = 0; index < std::ssize(view.slots); ++index) {
    const Slot& slot = view.slots[index];
    const ProcessId primary = slot.holders.front();
    referee.expect(primaries_.try_emplace({index, slot.term}, primary).first->second == primary,
                   "no slot has two primaries in one term", host);
    for (const ProcessId holder : slot.holders) {
      const Life life = life_of(view, holder);
      const bool restores = slot.holders.size() == 1 && life.second > attempt_;
      if (life.second == attempt_ || restores) copies_[index].insert(life);
      referee.expect(copies_[index].contains(life), "every holder of a slot has a copy", host);
    }
  }
}

void Members::take_up(int host, const Life& life) {
  const int epoch = views_[host] ? views_[host]->epoch : 0;
  say(host, life, stage_.random.up_to(200ms),
      {.word = Word::kMember, .epoch = epoch, .in_group = true});
}

void Members::copy(int host, const View& view, int slot) {
  const Slot& place = view.slots[slot];
  stage_.at(stage_.now + stage_.random.up_to(400ms), host,
            [=, this, attempt = attempt_, primary = life_of(view, place.holders.front()),
             joiner = life_of(view, place.joining), join = place.join] {
              if (attempt != attempt_) return;
              copies_[slot].insert(joiner);
              say(host, primary, {}, {.word = Word::kCopied, .copied = {slot, join}});
            });
}

void Members::say(int host, const Life& life, Duration wait, RoleMessage message) {
  const Host& self = stage_.hosts[host];
  if (!self.plan->has(life.first)) return;
  message.name = self.plan->processes[life.first].name;
  message.restart_count = life.second;
  stage_.at(stage_.now + wait, host, [=, this] {
    stage_.deliver(host, event::RoleSent{"", message});
  });
}

}  // namespace psrun::sim
