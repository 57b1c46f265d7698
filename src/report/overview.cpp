// What is shown of a job that goes well.

#include <set>

#include "report/report.hpp"

namespace psrun {
namespace {

constexpr std::size_t kRowsOfARole = 16;
constexpr std::int64_t kBarWidth = 20;

std::string census(const JobSpec& spec, const Plan& plan) {
  if (plan.version > 0) return census(spec, present_plan(spec, plan).first);
  Strings counts;
  for (const RoleSpec& role : spec.roles) {
    const auto count = std::ssize(plan.of_role(spec, role.name));
    if (count > 0 && !role.sets_up)
      counts.push_back(counted(count, role.name == kServerRole ? "server" : role.name));
  }
  const auto nodes = std::ssize(plan.roster);
  return join(counts, ", ") + (nodes > 1 ? cat(" on ", nodes, " nodes") : "");
}

std::string plan_table(const AttemptContext& context) {
  std::vector<Strings> rows = {{"NAME", "ROLE", "ENDPOINT", "LOG"}};
  for (const RoleSpec& role : context.spec.roles) {
    const auto processes = context.of_role(role.name);
    for (const PlannedProcess& process :
         processes.first(std::min(processes.size(), kRowsOfARole))) {
      rows.push_back({process.name, role.training_role, process.endpoint.text(), process.log_name});
    }
    if (processes.size() > kRowsOfARole)
      rows.push_back({cat("+", processes.size() - kRowsOfARole, " more")});
  }
  return format_table(rows, "  ");
}

}  // namespace

std::string summary(const JobSpec& spec, const Ending& ending) {
  const Outcome& outcome = *ending.outcome;
  Duration cpu{};
  std::int64_t largest = 0;
  Strings failed;
  for (const ProcessRecord& record : outcome.records) {
    if (ending.plan && ending.plan->has(record.process) &&
        (record.tolerated ||
         (!spec.end_with.empty() && record.victim && record.failed_by_itself())))
      failed.push_back(ending.plan->processes[record.process].name);
    cpu += record.cpu;
    largest = std::max(largest, record.max_rss_bytes);
  }
  return cat("psrun: job ", outcome.job_id, " succeeded in ", format_duration(outcome.elapsed),
             outcome.attempts > 1 ? cat(", at attempt ", outcome.attempts) : "", "\n",
             field("ran", ending.plan != nullptr ? census(spec, *ending.plan) : ""),
             field("tolerated", failed.empty() ? "" : cat("the failure of ", abridged(failed))),
             field("used", cat(format_duration(cpu), " of CPU; the largest process had ",
                               format_bytes(largest))),
             field("logs", ending.log_dir));
}

std::string introduction(const AttemptContext& context) {
  if (context.plan.version > 0) {
    const auto [plan, rank] = present_plan(context.spec, context.plan, context.rank);
    return introduction(context.with(plan, rank));
  }
  std::string text = cat("psrun: job ", context.job_id, ": ", census(context.spec, context.plan),
                         "; logs in ", printable(context.log_dir), "\n");
  std::set<std::string> programs;
  for (const RoleSpec& role : context.spec.roles) {
    if (role.command.empty()) continue;
    // Arguments are left out: they may be long, or secret.
    const bool python = role.command.size() > 2 && role.command[1] == "-u";
    const int words = !python ? 1 : role.command[2] == "-m" ? 4 : 3;
    const auto end =
        role.command.begin() + std::min<std::ptrdiff_t>(words, std::ssize(role.command));
    const std::string program = display_command({role.command.begin(), end});
    if (programs.insert(program).second) text += cat("psrun: running ", program, "\n");
  }
  return context.spec.output.print_plan ? text + plan_table(context) : text;
}

std::string live_line(const Node& node, Duration elapsed) {
  std::string line = cat("psrun: ", activity_of(node));
  if (const Progress progress = node.progress(); progress.total > 0) {
    const auto percent = static_cast<int>(std::min(100.0, 100.0 * progress.done / progress.total));
    const std::int64_t filled = percent * kBarWidth / 100;
    line += cat(" ", percent, "% [", std::string(filled, '#'), std::string(kBarWidth - filled, '.'),
                "]");
  }
  if (elapsed >= 1s)
    line += " " + format_duration(std::chrono::floor<std::chrono::seconds>(elapsed));
  if (const ProcessSet* own = node.processes()) {
    line += cat(", ", std::ranges::count_if(own->all(), &LocalProcess::alive), " of ",
                own->all().size(), node.plan()->roster.size() > 1 ? " alive here" : " alive");
  }
  return node.attempt() > 0 ? cat(line, ", attempt ", node.attempt() + 1) : line;
}

}  // namespace psrun
