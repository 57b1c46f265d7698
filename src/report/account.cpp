#include "report/account.hpp"

#include "report/report.hpp"

namespace psrun {
namespace {

using json::or_null;
using json::Value;

constexpr std::size_t kStuckGroupsShown = 4;
constexpr std::size_t kOtherFailuresShown = 3;

void add_names(Value& account, const char* key, const Strings& names) {
  if (!names.empty()) account[key] = names;
}

void add_the_others(Value& account, const Outcome& outcome, const Plan& plan) {
  const Cause& cause = *outcome.cause;
  const auto own = std::ranges::find(outcome.records, cause.process, &ProcessRecord::process);
  Strings likewise, stopped;
  for (const ProcessRecord& record : outcome.records) {
    if (record.process == cause.process || record.pid == 0 || !plan.has(record.process)) continue;
    if (record.victim && !cause.victims.empty()) continue;
    const std::string& name = plan.processes[record.process].name;
    const bool bad = record.failed_by_itself() && !(record.stopped_by_psrun && cause.name.empty());
    const bool is_rival = has(cause.candidates, name);
    if (bad && !is_rival && own != outcome.records.end() && record.failed_like(*own)) {
      likewise.push_back(name);
    } else if (bad && (is_rival || !record.stopped_by_psrun)) {
      account["other_failures"].push_back(
          {{"process", name},
           {"reason", record.exit.value_or(ExitStatus()).describe()},
           {"error", record.last_words}});
    } else if (record.stopped_by_psrun) {
      stopped.push_back(name);
    }
  }
  add_names(account, "likewise", likewise);
  add_names(account, "stopped", stopped);
}

std::string text_at(Value& object, const char* key) {
  return object[key].is_null() ? "" : object[key].get<std::string>();
}

Strings list_at(Value& object, const char* key) {
  return object[key].is_null() ? Strings() : object[key].get<Strings>();
}

std::string state_in_words(Value& stuck) {
  const std::map<std::string, std::string> words = {{"R", "running"},
                                                    {"S", "sleeping"},
                                                    {"D", "blocked in the kernel"},
                                                    {"T", "stopped"},
                                                    {"t", "stopped by a debugger"}};
  const std::string state = text_at(stuck, "state");
  const std::string wait_point = lower(state) == "t" ? "" : text_at(stuck, "wait_point");
  return cat(value_or(words, state, "ended"), " (", state, ")",
             wait_point.empty() ? "" : " in " + wait_point);
}

/// Those that are stuck in the same place are shown together. The likeliest comes first.
void add_stuck(Value& account, std::vector<Fact>& facts) {
  std::vector<std::pair<Fact, Strings>> groups;
  Strings rest;
  for (Value& stuck : account["stuck"]) {
    const Fact place{"stuck", state_in_words(stuck), list_at(stuck, "stack")};
    auto group = std::ranges::find_if(groups, [&](const auto& known) {
      return known.first.text == place.text && known.first.lines == place.lines;
    });
    if (group == groups.end() && groups.size() < kStuckGroupsShown)
      group = groups.emplace(group, place, Strings());
    (group == groups.end() ? rest : group->second).push_back(text_at(stuck, "process"));
  }
  for (const auto& [place, names] : groups)
    facts.push_back({place.label, cat(abridged(names), ": ", place.text), place.lines});
  facts.push_back({"stuck", abridged(rest)});
}

std::string note_on(Value& account) {
  if (const Strings early = list_at(account, "left_early"); !early.empty())
    return abridged(early) + " exited with status 0 before this, perhaps too early";
  if (account["only_victims"] != true) return "";
  return "only victims were seen: it lost a peer, and no other failure showed within --settle";
}

void add_other_failures(Value& account, std::vector<Fact>& facts) {
  const Strings candidates = list_at(account, "candidates");
  Strings also;
  for (Value& other : account["other_failures"]) {
    const std::string name = text_at(other, "process");
    const std::string error = text_at(other, "error");
    const std::string fate =
        cat(name, " ", text_at(other, "reason"), error.empty() ? "" : ": ", error);
    has(candidates, name) ? facts.push_back({"or", fate}) : also.push_back(fate);
  }
  if (const Strings same = list_at(account, "likewise"); !same.empty())
    facts.push_back({"likewise", abridged(same) + " failed in the same way"});
  for (std::size_t i = 0; i < std::min(also.size(), kOtherFailuresShown); ++i)
    facts.push_back({"also", also[i]});
  if (also.size() > kOtherFailuresShown)
    facts.push_back({"also", cat(also.size() - kOtherFailuresShown, " more; see result.json")});
}

}  // namespace

Value account_of(const Cause* cause) {
  if (cause == nullptr) return {};
  const bool of_process = !cause->name.empty();
  Value account = {{"process", or_null(of_process, cause->name)},
                   {"host", or_null(!cause->host.empty(), cause->host)},
                   {"pid", or_null(cause->pid != 0, cause->pid)},
                   {"reason", reason_of(*cause)},
                   {"command", cause->command}};
  json::add_exit(cause->exit, account);
  account["log"] = or_null(of_process, cause->log);
  account["tail"] = cause->tail;
  account["remedy"] = or_null(!remedy_of(*cause).empty(), remedy_of(*cause));
  account["victims"] = cause->victims;
  add_names(account, "candidates", cause->candidates);
  add_names(account, "left_early", cause->left_early);
  if (cause->kind == Cause::Kind::kVictim) account["only_victims"] = true;
  if (cause->kind == Cause::Kind::kResize) account["resize"] = true;
  return account;
}

Value account_of(const Outcome& outcome, const Plan* plan) {
  if (!outcome.cause) return {};
  Value account = account_of(&*outcome.cause);
  for (const Finding& finding : outcome.stuck) {
    account["stuck"].push_back({{"process", finding.cause.name},
                                {"state", finding.state},
                                {"wait_point", finding.wait_point},
                                {"stack", finding.stack}});
  }
  if (plan != nullptr) add_the_others(account, outcome, *plan);
  return account;
}

std::string headline_of(Value account) {
  const std::string process = text_at(account, "process");
  return cat(process, process.empty() ? "" : " ", text_at(account, "reason"));
}

std::vector<Fact> facts_of(Value account) {
  std::vector<Fact> facts;
  if (!account["process"].is_null()) {
    const bool never_started = account.contains("pid") && account["pid"].is_null();
    facts = {{"host", text_at(account, "host") +
                          (account["pid"].is_null() ? "" : ", pid " + account["pid"].dump())},
             {"command", display_command(list_at(account, "command"))},
             {"log", never_started ? "" : text_at(account, "log")}};
  }
  facts.push_back({.lines = list_at(account, "tail")});
  add_stuck(account, facts);
  if (const Strings candidates = list_at(account, "candidates"); !candidates.empty())
    facts.push_back(
        {"unsure", "psrun cannot tell which failed first: " + join(candidates, " or ")});
  facts.push_back({"note", note_on(account)});
  facts.push_back({"remedy", text_at(account, "remedy")});
  add_other_failures(account, facts);
  if (const Strings victims = list_at(account, "victims"); !victims.empty())
    facts.push_back({"victims", abridged(victims) + " failed on losing a peer"});
  facts.push_back({"stopped", abridged(list_at(account, "stopped"))});
  std::erase_if(facts, [](const Fact& fact) { return fact.text.empty() && fact.lines.empty(); });
  return facts;
}

}  // namespace psrun
