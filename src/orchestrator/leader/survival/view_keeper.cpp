#include "orchestrator/leader/survival/view_keeper.hpp"

#include "orchestrator/invariant.hpp"
#include "orchestrator/leader/survival/slot_placement.hpp"

namespace psrun {

using Stage = Member::Stage;

ViewKeeper::ViewKeeper(const LeaderView& job, std::shared_ptr<const View>& published)
    : job_(job), published_(published) {
  const Plan& plan = *job.record.plan;
  if (published) {
    view_ = *published;
    index_members();
    return;
  }
  view_.nodes = plan.founders;
  for (int rank = 0; rank < plan.founders; ++rank) admit(rank);
  for (auto* members : {&view_.trainers, &view_.servers})
    std::ranges::sort(*members, {}, &Member::process);
  for (Member& trainer : view_.trainers) trainer.in_group = true;
  index_members();
  if (job.spec.has_slots()) placement::deal_slots(job.spec, plan, view_);
  changed_ = false;
  if (!view_.slots.empty()) publish();
}

void ViewKeeper::index_members() {
  members_.assign(job_.record.plan->processes.size(), nullptr);
  for (auto* members : {&view_.trainers, &view_.servers}) {
    for (Member& member : *members) {
      // An inherited view comes from another node.
      invariant(job_.record.plan->has(member.process) && members_[member.process] == nullptr,
                "a view's members are distinct processes of its plan");
      members_[member.process] = &member;
    }
  }
}

void ViewKeeper::hear(const NodeRecord& node) {
  const Plan& plan = *job_.record.plan;
  for (const Member& heard : node.state.members) {
    Member* known = plan.has(heard.process) ? members_[heard.process] : nullptr;
    if (known == nullptr || plan.processes[heard.process].node != node.rank ||
        std::pair(heard.restart_count, heard.stage) < std::pair(known->restart_count, known->stage))
      continue;
    has_new_declaration_ |= heard.stage != known->stage;
    changed_ |= heard.stage == Stage::kSurvives && !published_;
    job_.spec.roles[plan.processes[heard.process].role].trains ? hear_of_trainer(*known, heard)
                                                               : hear_of_server(*known, heard);
  }
  if (node.state.copies.empty()) return;
  const std::vector<Slot> before = view_.slots;
  for (const Copied& copied : node.state.copies) placement::add_holder(copied, view_);
  changed_ |= view_.slots != before;
}

void ViewKeeper::hear_of_trainer(Member& known, const Member& heard) {
  const bool is_replaced = heard.restart_count > known.restart_count;
  const Member before = std::exchange(known, heard);
  known.in_group |= before.in_group && !is_replaced;
  changed_ |=
      is_replaced || known.in_group != before.in_group || known.has_ended() != before.has_ended();
  if (is_replaced) ++view_.epoch;
  if (known.stage != Stage::kExcused) return;
  std::erase(view_.trainers, Member(known));
  index_members();
  ++view_.epoch;
  changed_ = true;
}

void ViewKeeper::hear_of_server(Member& known, const Member& heard) {
  const Member before = std::exchange(known, heard);
  known.leaves = before.leaves;
  if (known == before || (known.restart_count == before.restart_count && !known.has_ended()))
    return;
  placement::drop_copies_of(known.process, view_);
  if (known.stage == Stage::kExcused) placement::balance(job_.spec, *job_.record.plan, view_);
  changed_ = true;
}

void ViewKeeper::retire(int rank) {
  if (std::erase_if(view_.trainers, [&](const Member& each) { return is_on(each, rank); }) > 0)
    ++view_.epoch;
  index_members();
  for (Member& server : view_.servers) server.leaves |= is_on(server, rank);
  placement::balance(job_.spec, *job_.record.plan, view_);
  changed_ = published_ != nullptr;
}

void ViewKeeper::bury(int rank) {
  retire(rank);
  for (Member& server : view_.servers) {
    if (!is_on(server, rank) || server.has_ended()) continue;
    server.stage = Stage::kFailed;
    placement::drop_copies_of(server.process, view_);
  }
}

void ViewKeeper::admit(int rank) {
  const Plan& plan = *job_.record.plan;
  const bool is_founder = published_ == nullptr;
  if (!is_founder) std::erase_if(view_.servers, [&](auto& each) { return is_on(each, rank); });
  for (const ProcessId id : plan.by_node[rank]) {
    const RoleSpec& role = job_.spec.roles[plan.processes[id].role];
    const Member member{id, job_.attempt.number + plan.roster[rank].lives_before};
    if (role.is_member()) (role.trains ? view_.trainers : view_.servers).push_back(member);
  }
  if (is_founder) return;
  index_members();
  placement::balance(job_.spec, plan, view_);
  ++view_.epoch;
  changed_ = true;
}

void ViewKeeper::count_resize(const Cause& cause, int nodes) {
  ++view_.resizes;
  view_.nodes = nodes;
  view_.last_resize = std::make_shared<Cause>(cause);
  changed_ = true;
}

bool ViewKeeper::has_node(int rank) const {
  return std::ranges::any_of(job_.record.plan->by_node[rank], [this](ProcessId id) {
    return members_[id] != nullptr && !members_[id]->leaves;
  });
}

bool ViewKeeper::has_trainer_beside(int rank) const {
  return std::ranges::any_of(view_.trainers, [&](const Member& each) {
    return !is_on(each, rank) && (each.stage == Stage::kSurvives || each.stage == Stage::kFinished);
  });
}

bool ViewKeeper::has_finished_trainer() const {
  return std::ranges::count(view_.trainers, Stage::kFinished, &Member::stage) > 0;
}

bool ViewKeeper::holds_a_slot(ProcessId server) const {
  return std::ranges::any_of(view_.slots, [server](const Slot& slot) {
    return std::ranges::count(slot.holders, server) > 0;
  });
}

ViewKeeper::Rows ViewKeeper::rows() const {
  const auto leaves = [this](ProcessId server) { return members_[server]->leaves; };
  Rows worst = Rows::kMoved;
  for (const Slot& slot : view_.slots) {
    if (std::ranges::any_of(slot.holders, leaves)) worst = std::max(worst, Rows::kCopied);
    if (!std::ranges::all_of(slot.holders, leaves)) continue;
    worst = std::max(
        worst, members_[slot.holders.front()]->has_ended() ? Rows::kLost : Rows::kOnlyOnLeavers);
  }
  return worst;
}

/// Servers that are not built in must declare it too, since psrun cannot move their rows.
bool ViewKeeper::all_declared() const {
  const auto survives = [](const Member& each) { return each.stage == Stage::kSurvives; };
  const auto is_content = [&](const Member& each) {
    return survives(each) || each.stage == Stage::kFinished;
  };
  return std::ranges::any_of(view_.trainers, survives) &&
         std::ranges::all_of(view_.trainers, is_content) &&
         (job_.spec.builtin_servers || std::ranges::all_of(view_.servers, is_content));
}

void ViewKeeper::advance() {
  if (std::exchange(has_new_declaration_, false) && !view_.survives &&
      job_.spec.can_resize_in_place() && all_declared())
    changed_ = view_.survives = true;
  if (!published_ && view_.is_ending) changed_ = false;
  if (job_.now >= next_deadline()) publish();
}

void ViewKeeper::publish() {
  placement::move_on(view_);
  view_.is_short = view_.nodes < job_.spec.cluster.min_nodes && !has_finished_trainer();
  ++view_.version;
  published_ = std::make_shared<View>(view_);
  changed_ = false;
  pause_until_ = job_.now + view_.nodes * kNewsPausePerNode;
}

}  // namespace psrun
