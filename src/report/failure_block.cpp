#include <csignal>

#include "orchestrator/blame/last_words.hpp"
#include "report/report.hpp"

namespace psrun {
namespace {

constexpr std::size_t kStuckGroupsShown = 4;
constexpr std::size_t kOtherFailuresShown = 3;

std::string indented(const Strings& lines, std::string_view indent) {
  std::string text;
  for (const std::string& line : lines) text += cat(indent, line, "\n");
  return text;
}

std::string headline(const Cause& cause) {
  return cause.name.empty() ? reason_of(cause) : cat(cause.name, " ", reason_of(cause));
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

std::string fate_of(const std::string& name, const ProcessRecord& record) {
  return cat(name, " ", record.exit.value_or(ExitStatus()).describe(),
             record.last_words.empty() ? "" : ": ", record.last_words);
}

std::string doubts(const Cause& cause) {
  std::string text;
  if (!cause.candidates.empty())
    text = field("unsure",
                 cat("psrun cannot tell which failed first: ", join(cause.candidates, " or ")));
  if (!cause.left_early.empty()) {
    return text + field("note", cat(abridged(cause.left_early),
                                    " exited with status 0 before this, perhaps too early"));
  }
  if (cause.kind != Cause::Kind::kVictim) return text;
  return text +
         field(
             "note",
             "only victims were seen: it lost a peer, and no other failure showed within --settle");
}

/// What became of the processes that are not the cause.
std::string the_others(const Outcome& outcome, const Plan& plan) {
  const Cause& cause = *outcome.cause;
  const auto own = std::ranges::find(outcome.records, cause.process, &ProcessRecord::process);
  std::string rivals;
  Strings same, victims, failed, stopped;
  for (const ProcessRecord& record : outcome.records) {
    if (record.process == cause.process || record.pid == 0) continue;
    if (!plan.has(record.process)) continue;
    const std::string& name = plan.processes[record.process].name;
    const bool bad = failed_by_itself(record) && !(record.stopped_by_psrun && cause.name.empty());
    if (bad && has(cause.candidates, name)) {
      rivals += field("or", fate_of(name, record));
    } else if (bad && own != outcome.records.end() && record.exit == own->exit &&
               record.last_words == own->last_words && !own->stopped_by_psrun) {
      same.push_back(name);
    } else if (bad && record.victim && cause.kind != Cause::Kind::kHang) {
      victims.push_back(name);
    } else if (record.stopped_by_psrun) {
      stopped.push_back(name);
    } else if (bad) {
      failed.push_back(fate_of(name, record));
    }
  }
  std::string text =
      rivals + field("likewise", same.empty() ? "" : abridged(same) + " failed in the same way");
  for (std::size_t i = 0; i < std::min(failed.size(), kOtherFailuresShown); ++i)
    text += field("also", failed[i]);
  if (failed.size() > kOtherFailuresShown) {
    text += field("also", cat(failed.size() - kOtherFailuresShown, " more; see result.json"));
  }
  return text +
         field("victims", victims.empty() ? "" : abridged(victims) + " failed on losing a peer") +
         field("stopped", abridged(stopped));
}

}  // namespace

bool failed_by_itself(const ProcessRecord& record) {
  if (!record.exit || record.exit->ok()) return false;
  const int signal = record.exit->shell_status() - kExitSignalBase;
  return !record.stopped_by_psrun || (signal != SIGTERM && signal != SIGKILL);
}

std::string failure_block(const Outcome& outcome, const Plan* plan, bool colour) {
  const Cause& cause = *outcome.cause;
  std::string first = cat("psrun: ", cause.name.empty() ? "" : "job failed: ", headline(cause));
  if (colour) first = cat("\x1b[1;31m", first, "\x1b[0m");
  return cat(first, "\n", whereabouts(cause), stuck_processes(outcome.stuck), doubts(cause),
             field("remedy", remedy_of(cause)), plan != nullptr ? the_others(outcome, *plan) : "",
             field("attempts", outcome.attempts > 1 ? cat(outcome.attempts) : ""));
}

std::string restart_block(const Cause& cause, const std::string& what_next) {
  return cat("psrun: ", headline(cause), "\n", whereabouts(cause), "psrun: ", what_next, "\n");
}

std::string cause_in_one_line(const Cause& cause) {
  if (cause.name.empty()) return printable(reason_of(cause), 900);
  const std::string error = printable(error_line(cause.tail), 500);
  return cat(printable(cause.name, 60), " on ", printable(cause.host, 120), " ",
             printable(reason_of(cause), 200), error.empty() ? "" : ": ", error);
}

}  // namespace psrun
