#include "orchestrator/node/start_order.hpp"

namespace psrun {
namespace {

constexpr Duration kPortProbeInterval = 50ms;
constexpr Duration kLongWait = 10s;

bool is_up(const LocalProcess& process) {
  return process.succeeded() || process.record.tolerated ||
         (process.ready && process.running() && !process.blamed && !process.role->sets_up);
}

}  // namespace

StartOrder::StartOrder(const JobSpec& spec, const LocalProcesses& processes)
    : spec_(spec), processes_(processes) {
  for (int role = 0; role < std::ssize(spec.roles); ++role) {
    if (spec.holds_others_back(role)) gates_.push_back(role);
  }
}

std::vector<int> StartOrder::up_here() const {
  std::vector<int> up = gates_;
  std::erase_if(up, [this](int role) {
    return std::ranges::any_of(processes_, [role](const LocalProcess& process) {
      return process.planned->role == role && !is_up(process);
    });
  });
  return up;
}

const RoleSpec* StartOrder::awaited_by(const LocalProcess& process) const {
  for (const int role : process.role->after) {
    // A node that joins a running attempt finds the others set up already.
    const bool lacks_setup = spec_.roles[role].sets_up && !is_up(processes_.back());
    if (lacks_setup || std::ranges::count(up_, role) == 0) return &spec_.roles[role];
  }
  return nullptr;
}

std::vector<ProcessId> StartOrder::not_listening() const {
  std::vector<ProcessId> ids;
  if (up_.size() == gates_.size()) return ids;
  for (const LocalProcess& process : processes_) {
    const bool gate = std::ranges::count(gates_, process.planned->role) > 0;
    if (gate && process.running() && !process.ready && !process.role->sets_up)
      ids.push_back(process.id());
  }
  return ids;
}

void StartOrder::advance(Time now, Actions& out) {
  if (up_.size() == gates_.size()) return;
  if (const auto ids = not_listening(); !ids.empty() && now >= probe_at_) {
    out.emplace_back(action::ProbeListeners{ids});
    probe_at_ = now + kPortProbeInterval;
  }
  if (!notice_at_) notice_at_ = now + kLongWait;
  if (now < *notice_at_) return;
  notice_at_ = kNever;
  const auto held = std::ranges::find_if(processes_, [this](auto& each) {
    return each.phase == LocalProcess::Phase::kPending && !allows(each);
  });
  if (held != processes_.end())
    out.emplace_back(job_event::HeldBack{held->role->name, awaited_by(*held)->name});
}

Time StartOrder::next_deadline() const {
  if (up_.size() == gates_.size()) return kNever;
  return std::min(notice_at_.value_or(kNever), not_listening().empty() ? kNever : probe_at_);
}

}  // namespace psrun
