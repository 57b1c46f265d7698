#include "cli/reports.hpp"

#include <csignal>
#include <set>

#include "cli/result_file.hpp"
#include "logging/messages.hpp"
#include "runtime/fanout.hpp"

namespace psrun {
namespace {

constexpr std::size_t kRowsOfARole = 16;
constexpr std::size_t kStuckGroupsShown = 4;
constexpr std::size_t kOtherFailuresShown = 3;
constexpr std::int64_t kBarWidth = 20;

std::string field(std::string_view label, const std::string& value) {
  if (value.empty()) return "";
  return cat("  ", label, std::string(10 - label.size(), ' '), value, "\n");
}

std::string indented(const Strings& lines, std::string_view indent) {
  std::string text;
  for (const std::string& line : lines) text += cat(indent, line, "\n");
  return text;
}

std::string headline(const Cause& cause) {
  return cause.name.empty() ? cause.reason : cat(cause.name, " ", cause.reason);
}

std::string whereabouts(const Cause& cause) {
  if (cause.name.empty()) return "";
  return field("host", cause.host + (cause.pid == 0 ? "" : cat(", pid ", cause.pid))) +
         field("command", display_command(cause.command)) +
         field("log", cause.pid == 0 ? "" : cause.log) + indented(cause.tail, "  | ");
}

std::string describe_state(const Finding& finding) {
  const std::map<std::string, std::string> words = {{"R", "running"},
                                                    {"S", "sleeping"},
                                                    {"D", "blocked in the kernel"},
                                                    {"T", "stopped"},
                                                    {"t", "stopped by a debugger"}};
  const bool sleeps = !finding.frozen() && !finding.wait_point.empty();
  return cat(value_or(words, finding.state, "ended"), " (", finding.state, ")",
             sleeps ? " in " + finding.wait_point : "");
}

/// Those that are stuck in the same place are shown together.
std::string stuck_processes(const std::vector<Finding>& findings) {
  std::vector<std::pair<std::string, Strings>> groups;
  for (const Finding& finding : findings) {
    const std::string place =
        describe_state(finding) + "\n" + indented(finding.stack, "              ");
    auto group = std::ranges::find(groups, place, &decltype(groups)::value_type::first);
    if (group == groups.end()) group = groups.emplace(group, place, Strings());
    group->second.push_back(finding.cause.name);
  }
  std::string text;
  Strings rest;
  for (std::size_t shown = 0; const auto& [place, names] : groups) {
    if (shown++ < kStuckGroupsShown) {
      text += cat("  stuck     ", abridged(names), ": ", place);
    } else {
      rest.insert(rest.end(), names.begin(), names.end());
    }
  }
  return text + field("stuck", abridged(rest));
}

/// A process that was already failing when psrun signalled it still shows its own status.
bool failed_by_itself(const ProcessRecord& record) {
  if (!record.exit || record.exit->ok()) return false;
  const int signal = record.exit->shell_status() - kExitSignalBase;
  return !record.stopped_by_psrun || (signal != SIGTERM && signal != SIGKILL);
}

/// What became of the processes that are not the cause.
std::string the_others(const Outcome& outcome, const Plan& plan) {
  const Cause& cause = *outcome.cause;
  const auto own = std::ranges::find(outcome.records, cause.process, &ProcessRecord::process);
  Strings same, victims, failed, stopped;
  for (const ProcessRecord& record : outcome.records) {
    if (record.process == cause.process || record.pid == 0) continue;
    if (record.process < 0 || record.process >= std::ssize(plan.processes)) continue;
    const std::string& name = plan.processes[record.process].name;
    const bool bad = failed_by_itself(record);
    if (bad && own != outcome.records.end() && record.exit == own->exit &&
        record.last_words == own->last_words && !own->stopped_by_psrun) {
      same.push_back(name);
    } else if (bad && record.victim && cause.kind != Cause::Kind::kHang) {
      victims.push_back(name);
    } else if (record.stopped_by_psrun) {
      stopped.push_back(name);
    } else if (bad) {
      failed.push_back(cat(name, " ", record.exit->describe(),
                           record.last_words.empty() ? "" : ": ", record.last_words));
    }
  }
  std::string text =
      field("likewise", same.empty() ? "" : abridged(same) + " failed in the same way");
  for (std::size_t i = 0; i < std::min(failed.size(), kOtherFailuresShown); ++i)
    text += field("also", failed[i]);
  if (failed.size() > kOtherFailuresShown) {
    text += field("also", cat(failed.size() - kOtherFailuresShown, " more; see result.json"));
  }
  return text +
         field("victims", victims.empty() ? "" : abridged(victims) + " failed on losing a peer") +
         field("stopped", abridged(stopped));
}

std::string census(const JobSpec& spec, const Plan& plan) {
  Strings counts;
  for (const RoleSpec& role : spec.roles) {
    const auto count = std::ssize(plan.of_role(spec, role.name));
    if (count > 0)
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

std::string summary(const JobSpec& spec, const Ending& ending) {
  const Outcome& outcome = ending.outcome;
  Duration cpu{};
  std::int64_t largest = 0;
  for (const ProcessRecord& record : outcome.records) {
    cpu += record.cpu;
    largest = std::max(largest, record.max_rss_bytes);
  }
  return cat("psrun: job ", outcome.job_id, " succeeded in ", format_duration(outcome.elapsed),
             outcome.attempts > 1 ? cat(", at attempt ", outcome.attempts) : "", "\n",
             field("ran", ending.plan != nullptr ? census(spec, *ending.plan) : ""),
             field("used", cat(format_duration(cpu), " of CPU; the largest process had ",
                               format_bytes(largest))),
             field("logs", ending.log_dir));
}

}  // namespace

std::string failure_block(const Outcome& outcome, const Plan* plan, bool colour) {
  const Cause& cause = *outcome.cause;
  std::string first = cat("psrun: ", cause.name.empty() ? "" : "job failed: ", headline(cause));
  if (colour) first = cat("\x1b[1;31m", first, "\x1b[0m");
  const std::string only_victims =
      "only victims were seen: it lost a peer, and no other failure showed within --settle";
  return cat(first, "\n", whereabouts(cause), stuck_processes(outcome.stuck),
             field("note", cause.kind == Cause::Kind::kVictim ? only_victims : ""),
             field("remedy", cause.remedy), plan != nullptr ? the_others(outcome, *plan) : "",
             field("attempts", outcome.attempts > 1 ? cat(outcome.attempts) : ""));
}

std::string ConsoleReporter::start(const AttemptContext& context) const {
  if (!log::shows_info()) return "";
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
  return print_plan_ ? text + plan_table(context) : text;
}

std::string ConsoleReporter::restart(const Cause& cause, const std::string& what_next) const {
  return cat("psrun: ", headline(cause), "\n", whereabouts(cause), "psrun: ", what_next, "\n");
}

std::string ConsoleReporter::live_line(const Node& node, Duration elapsed) const {
  std::string line = cat("psrun: ", node.activity());
  if (const Progress progress = node.progress(); progress.total > 0) {
    const auto percent = static_cast<int>(std::min(100.0, 100.0 * progress.done / progress.total));
    const std::int64_t filled = percent * kBarWidth / 100;
    line += cat(" ", percent, "% [", std::string(filled, '#'), std::string(kBarWidth - filled, '.'),
                "]");
  }
  if (elapsed >= 1s)
    line += " " + format_duration(std::chrono::floor<std::chrono::seconds>(elapsed));
  if (const Crew* crew = node.crew()) {
    line +=
        cat(", ", std::ranges::count_if(crew->members(), &Crew::Member::alive), " of ",
            crew->members().size(), launch_.spec.cluster.node_count > 1 ? " alive here" : " alive");
  }
  return node.attempt() > 0 ? cat(line, ", attempt ", node.attempt() + 1) : line;
}

std::string ConsoleReporter::result_json(const Ending& ending) const {
  return format_result(launch_.spec, ending);
}

std::string ConsoleReporter::plain_failure(const Ending& ending) const {
  return ending.outcome.cause ? failure_block(ending.outcome, ending.plan) : "";
}

std::string ConsoleReporter::end(const Ending& ending) const {
  const std::string mark(launch_.in_fanout ? kReportMark : "");
  if (ending.outcome.cause) {
    return mark + failure_block(ending.outcome, ending.plan, launch_.console.colour_reports);
  }
  return mark + (log::shows_info() ? summary(launch_.spec, ending) : "");
}

}  // namespace psrun
