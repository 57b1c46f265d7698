#include "orchestrator/node/survivors.hpp"

namespace psrun {
namespace {

Member::Stage stage_of(const LocalProcess& process) {
  using enum Member::Stage;
  if (process.record.tolerated) return kExcused;
  if (process.phase == LocalProcess::Phase::kPending || process.granted_life > process.life)
    return kStarting;
  if (process.running()) return process.member.epoch ? kSurvives : kStarting;
  return process.succeeded() ? kFinished : kFailed;
}

}  // namespace

void Survivors::hear(Time now, const View& view) {
  has_news_ = true;
  const bool is_resized = std::exchange(resizes_, view.resizes) != view.resizes;
  if (is_resized) resized_in_epoch_ = view.epoch;
  for (LocalProcess& process : processes_) {
    LocalProcess::Member& member = process.member;
    process.survives |= view.survives && process.role->trains;
    if (is_resized && process.running() && member.epoch && *member.epoch < view.epoch)
      member.due = std::min(member.due, after(now, spec_.timeouts.grace));
    std::erase_if(member.copies, [&](const Copied& copied) {
      const Slot* slot = copied.slot < std::ssize(view.slots) ? &view.slots[copied.slot] : nullptr;
      return slot == nullptr || slot->join != copied.join || slot->joining == kNoProcess;
    });
  }
}

void Survivors::hear(Time now, LocalProcess& process, const RoleMessage& message) {
  LocalProcess::Member& member = process.member;
  if (message.word == Word::kCopied) {
    std::erase_if(member.copies, [&](auto& each) { return each.slot == message.copied.slot; });
    if (process.role->builtin) member.copies.push_back(message.copied);
    return;
  }
  has_news_ = true;
  process.survives = process.role->trains && spec_.can_replace_members();
  member.epoch = std::max(member.epoch.value_or(0), message.epoch);
  member.in_group |= message.in_group;
  member.due = *member.epoch < resized_in_epoch_ ? after(now, spec_.timeouts.grace) : kNever;
}

void Survivors::resume(Time now) {
  for (LocalProcess& process : processes_) {
    if (process.member.due != kNever) process.member.due = after(now, spec_.timeouts.grace);
  }
}

std::optional<Cause> Survivors::check(Time now) {
  for (LocalProcess& process : processes_) {
    if (!process.running() || now < process.member.due) continue;
    process.member.due = kNever;
    return process.cause(Cause::Kind::kResize, kExitCannotGoOn,
                         reason::NotTakenUp{spec_.timeouts.grace});
  }
  return std::nullopt;
}

Time Survivors::next_deadline() const {
  Time first = kNever;
  for (const LocalProcess& process : processes_) {
    if (process.running()) first = std::min(first, process.member.due);
  }
  return first;
}

std::optional<Cause> Survivors::excuse(const LocalProcess& process) const {
  if (process.member.due == kNever || process.can_be_replaced() ||
      spec_.recovery.restarts_alone(*process.role))
    return std::nullopt;
  return process.cause(Cause::Kind::kResize, kExitCannotGoOn, reason::NotTakenUp{});
}

void Survivors::describe(NodeState& state) const {
  if (!has_news_) return;
  for (const LocalProcess& process : processes_) {
    if (!process.role->is_member()) continue;
    const Member::Stage stage = stage_of(process);
    const int restart_count = process.record.restarts + process.granted_life - process.life;
    state.members.push_back({process.id(), restart_count, stage,
                             process.member.in_group && stage != Member::Stage::kStarting});
    if (process.running() && !process.blamed)
      std::ranges::copy(process.member.copies, std::back_inserter(state.copies));
  }
}

}  // namespace psrun
