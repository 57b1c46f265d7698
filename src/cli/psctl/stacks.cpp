#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/psctl/commands.hpp"
#include "cli/psctl/job_client.hpp"

namespace psrun {
namespace {

/// The main thread's calls in a dump of py-spy's, innermost first.
std::string calls_in(const Json& threads) {
  auto main = std::ranges::find_if(threads, [](const Json& thread) {
    return thread.value("thread_name", Json()) == "MainThread";
  });
  // Python names its threads only once `threading` is imported, and lists the oldest last.
  if (main == threads.end()) --main;
  std::string calls;
  for (const Json& frame : main->at("frames")) {
    calls += cat("    ",
                 printable(cat(frame.value("filename", ""), ":", frame.value("line", 0), " in ",
                               frame.value("name", ""))),
                 "\n");
  }
  return calls;
}

/// Equal for processes that are in the same place. Adds to `notes` why a stack is missing.
std::string place_in(const Json& answer, std::set<std::string>& notes) {
  if (answer.is_null()) return "no answer from its node\n";
  if (answer.contains("error")) return "not running\n";
  const std::string spy = answer.value("spy", "");
  const std::string state = answer.value("state", "");
  const std::string frozen = lower(state) == "t" ? ", stopped by a signal or a debugger" : "";
  const std::string program = printable(answer.value("program", ""));
  if (const Json threads = Json::parse(spy, nullptr, false); threads.is_array() && !threads.empty())
    return cat(program, frozen, "\n", calls_in(threads));
  if (!spy.empty()) notes.insert(printable(split(spy, '\n').front(), 300));
  if (!frozen.empty()) return cat(program, frozen, "\n");
  if (state == "R") return program + ", running\n";
  return cat(program, state == "D" ? ", blocked in " : ", waiting in ",
             printable(answer.value("wait_point", "")), "\n");
}

}  // namespace

void show_stacks(const std::string& log_dir, const std::string& name) {
  const auto client = running_job(log_dir);
  std::vector<Json> questions;
  for (const Json& process : select(client->ask({{"what", "job"}}), name))
    questions.push_back(
        {{"what", "stack"}, {"node", process.at("node")}, {"name", process.at("name")}});
  std::map<std::string, Strings> names;
  std::set<std::string> notes;
  for (auto question = questions.begin(); const Json& answer : client->ask_all(questions))
    names[place_in(answer, notes)].push_back(printable((question++)->value("name", "")));

  // The odd one comes last, where the eye is.
  std::vector<std::pair<std::string, Strings>> groups(names.begin(), names.end());
  std::ranges::stable_sort(groups, std::greater(),
                           [](const auto& group) { return group.second.size(); });
  for (const auto& [place, group] : groups) print(cat(abridged(group, 8), ": ", place));
  for (const std::string& note : notes) print(cat("note: ", note, "\n"));
}

}  // namespace psrun
