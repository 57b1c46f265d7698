#include "runtime/processes/view_file.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "orchestrator/leader/survival/slot_placement.hpp"
#include "orchestrator/protocol/schema.hpp"

namespace psrun {
namespace {

constexpr const char* kViewFile = "/membership";

std::string slot_lines(const JobSpec& spec, const View& view, const Plan& plan, int rank) {
  const auto index_of = [&](ProcessId id) { return plan.has(id) ? plan.processes[id].index : -1; };
  std::string text;
  for (const Member& member : view.servers) {
    if (!plan.has(member.process)) continue;
    const PlannedProcess& server = plan.processes[member.process];
    text += cat("server ", server.index, " ", member.restart_count, " ", server.endpoint.text(),
                " ", int{server.node == rank}, "\n");
  }
  for (const Slot& slot : view.slots) {
    const bool awaits_home = placement::awaits_home(spec, view, slot);
    text +=
        cat("slot ", slot.term, " ", slot.join, " ", index_of(slot.joining), " ", int{awaits_home});
    for (const ProcessId holder : slot.holders) text += cat(" ", index_of(holder));
    text += "\n";
  }
  return text;
}

}  // namespace

std::string view_text(const JobSpec& spec, const action::WriteView& request) {
  const View& view = *request.view;
  const Plan& plan = *request.plan;
  std::string text = cat("format 1\nepoch ", view.epoch, " ", int{view.is_short}, "\n");
  for (const Member& member : view.trainers) {
    if (!plan.has(member.process)) continue;
    const PlannedProcess& trainer = plan.processes[member.process];
    text += cat("trainer ", trainer.name, " ", member.restart_count, " ", trainer.endpoint.text(),
                " ", schema::names(member.stage).at(static_cast<std::size_t>(member.stage)), " ",
                int{member.in_group}, "\n");
  }
  text += cat("founders ", plan.of_role(spec, kTrainerRole).size(), "\n");
  if (!view.slots.empty()) text += slot_lines(spec, view, plan, request.rank);
  return text;
}

void write_view(const std::string& private_dir, const JobSpec& spec,
                const action::WriteView& request) {
  const std::string path = private_dir + kViewFile;
  if (!write_file_atomically(path, view_text(spec, request))) throw system_error("write " + path);
}

void remove_view(const std::string& private_dir) { ::unlink((private_dir + kViewFile).c_str()); }

}  // namespace psrun
