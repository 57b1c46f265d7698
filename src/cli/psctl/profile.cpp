#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "cli/psctl/commands.hpp"
#include "cli/psctl/job_client.hpp"
#include "cli/psctl/slow_rank.hpp"

namespace psrun {
namespace {

constexpr Duration kSpyWait = 5s;
constexpr std::size_t kPlacesShown = 3;

constexpr std::pair<const char*, const char*> kColumns[] = {{"computing", "COMPUTING"},
                                                            {"waiting_for_input", "INPUT"},
                                                            {"on_disk", "DISK"},
                                                            {"sleeping", "SLEEPING"}};

std::string percent(double share) { return cat(std::lround(100 * share), "%"); }

std::vector<Json> questions_to_trainers(JobClient& client, int seconds) {
  std::vector<Json> questions;
  for (const Json& process : select(client.ask({{"what", "job"}}), "trainer"))
    questions.push_back({{"what", "start_profile"},
                         {"node", process.at("node")},
                         {"name", process.at("name")},
                         {"offset", seconds}});
  return questions;
}

/// Adds to `notes` why samples or stacks are missing.
std::vector<Sampled> sample(JobClient& client, int seconds, std::set<std::string>& notes) {
  std::vector<Json> questions = questions_to_trainers(client, seconds);
  client.ask_all(questions);
  const Time end = monotonic_now() + seconds * 1s;
  while (monotonic_now() < end && client.job_is_running()) std::this_thread::sleep_for(100ms);
  for (Json& question : questions) question["what"] = "profile";
  std::vector<Json> answers;
  const auto is_due = [](const Json& answer) {
    return answer.is_object() && !answer.value("complete", true);
  };
  do {
    std::this_thread::sleep_for(100ms);
    answers = client.ask_all(questions);
  } while (std::ranges::any_of(answers, is_due) && monotonic_now() < end + kSpyWait);
  if (!client.job_is_running())
    throw Error(kExitNoJob, "the job has ended meanwhile; give fewer --seconds");
  std::vector<Sampled> trainers;
  for (auto question = questions.begin(); Json & answer : answers) {
    Sampled& trainer = trainers.emplace_back(Sampled{printable((question++)->value("name", ""))});
    if (answer["samples"].is_object()) answer["samples"].get_to(trainer.activities);
    const std::string spy = answer.value("spy", "");
    trainer.add_stacks(spy);
    if (trainer.samples() == 0)
      notes.insert(
          "a trainer without samples is not running, its node does not answer, or psrun may not "
          "trace it");
    if (trainer.stacks == 0 && !spy.empty()) notes.insert(printable(split(spy, '\n').front(), 300));
  }
  return trainers;
}

Json places_of(const Sampled& trainer) {
  std::vector<std::pair<std::string, int>> places(trainer.places.begin(), trainer.places.end());
  std::ranges::stable_sort(places, std::greater(), &std::pair<std::string, int>::second);
  places.resize(std::min(places.size(), kPlacesShown));
  Json list = Json::array();
  for (const auto& [place, count] : places)
    list.push_back(
        {{"place", printable(place, 300)}, {"share", static_cast<double>(count) / trainer.stacks}});
  return list;
}

Json as_json(const std::vector<Sampled>& trainers, int seconds,
             const std::set<std::string>& notes) {
  const Sampled* slowest = find_slowest(trainers);
  Json profile = {{"format", 1},
                  {"seconds", seconds},
                  {"slowest", slowest != nullptr ? Json(slowest->name) : Json()},
                  {"notes", notes}};
  for (const Sampled& trainer : trainers) {
    Json& row = profile["trainers"].emplace_back(Json{{"name", trainer.name},
                                                      {"samples", trainer.samples()},
                                                      {"waiting_for_peers", trainer.waiting()},
                                                      {"places", places_of(trainer)}});
    for (const auto& [activity, title] : kColumns) row[activity] = trainer.share_of(activity);
  }
  return profile;
}

std::string as_text(const Json& profile) {
  std::vector<Strings> rows = {{"TRAINER", "WAITING"}};
  for (const auto& [activity, title] : kColumns) rows.front().emplace_back(title);
  rows.front().emplace_back("MOSTLY IN");
  std::string verdict = "No trainer keeps the others waiting.\n";
  for (const Json& trainer : profile["trainers"]) {
    const auto share = [&](const char* key) {
      return trainer["samples"] == 0 ? "-" : percent(trainer[key]);
    };
    Strings& row = rows.emplace_back(Strings{trainer["name"], share("waiting_for_peers")});
    for (const auto& [activity, title] : kColumns) row.push_back(share(activity));
    row.push_back(trainer["places"].empty() ? "-" : trainer["places"][0].value("place", ""));
    if (trainer["name"] != profile["slowest"]) continue;
    verdict = cat("The others wait for ", row.front(), ".\n");
    for (const Json& place : trainer["places"])
      verdict += cat("  ", percent(place["share"]), " in ", place.value("place", ""), "\n");
  }
  for (const Json& note : profile["notes"]) verdict += cat("note: ", note.get<std::string>(), "\n");
  return cat(format_table(rows), "\n", verdict);
}

}  // namespace

void show_profile(const std::string& log_dir, int seconds, bool in_json) {
  std::set<std::string> notes;
  const std::vector<Sampled> trainers = sample(*running_job(log_dir), seconds, notes);
  const Json profile = as_json(trainers, seconds, notes);
  print(in_json ? profile.dump(2) + "\n" : as_text(profile));
}

}  // namespace psrun
