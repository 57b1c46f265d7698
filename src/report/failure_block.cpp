#include "orchestrator/blame/last_words.hpp"
#include "orchestrator/protocol/schema.hpp"
#include "report/account.hpp"
#include "report/report.hpp"

namespace psrun {
namespace {

std::string lines_of(const std::vector<Fact>& facts) {
  std::string text;
  for (const Fact& fact : facts) {
    text += field(fact.label, fact.text);
    for (const std::string& line : fact.lines)
      text += cat(fact.label.empty() ? "  | " : "              ", line, "\n");
  }
  return text;
}

}  // namespace

std::string failure_block(const Outcome& outcome, const Plan* plan, bool colour) {
  const json::Value account = account_of(outcome, plan);
  std::string first =
      cat("psrun: ", outcome.cause->name.empty() ? "" : "job failed: ", headline_of(account));
  if (colour) first = cat("\x1b[1;31m", first, "\x1b[0m");
  return cat(first, "\n", lines_of(facts_of(account)),
             field("attempts", outcome.attempts > 1 ? cat(outcome.attempts) : ""));
}

std::string restart_block(const Cause& cause, const std::string& what_next) {
  json::Value account = account_of(&cause);
  // A process that is restarted alone was never compared with the others.
  account.erase("only_victims");
  return cat("psrun: ", headline_of(account), "\n", lines_of(facts_of(account)),
             "psrun: ", what_next, "\n");
}

std::string evidence_in_words(const Cause& failure) {
  const auto name = [](auto value) {
    return schema::names(value).at(static_cast<std::size_t>(value));
  };
  return cat("evidence on ", failure.name, ": connections ", name(failure.close_order), ", words ",
             name(failure.words), failure.spoke_first ? ", before any hang-up" : "");
}

std::string cause_in_one_line(const Cause& cause) {
  if (cause.name.empty()) return printable(reason_of(cause), 900);
  const std::string error = printable(error_line(cause.tail), 500);
  return cat(printable(cause.name, 60), " on ", printable(cause.host, 120), " ",
             printable(reason_of(cause), 200), error.empty() ? "" : ": ", error);
}

}  // namespace psrun
