#include "ps/saves/fallback.hpp"

#include <algorithm>
#include <map>

#include "ps/saves/disk.hpp"

namespace psrun::ps {

Survey merge(const std::vector<Survey>& surveys) {
  Survey all{.tables = surveys.front().tables};
  std::map<std::pair<uint64_t, std::string>, Generation, std::greater<>> generations;
  for (const Survey& survey : surveys) {
    for (const Generation& seen : survey.generations) {
      const auto [entry, fresh] = generations.try_emplace({seen.number, seen.name}, seen);
      if (fresh) continue;
      Generation& known = entry->second;
      const uint64_t files_found = known.files_found + seen.files_found;
      if (!known.manifest && (seen.manifest || seen.damaged)) known = seen;
      known.files_found = files_found;
    }
    if (all.drafts.empty()) all.drafts = survey.drafts;
    std::erase_if(all.tables,
                  [&](uint64_t id) { return !std::ranges::binary_search(survey.tables, id); });
  }
  for (auto& [key, generation] : generations) all.generations.push_back(std::move(generation));
  return all;
}

Choice choose_save(const Survey& survey, const std::function<void(const Generation&)>& open) {
  Choice choice{.visit = {tokens_in(survey)}};
  std::string problem;  // Of the newest.
  std::string damage;   // Of the newest that has a manifest, even a damaged one.
  for (const Generation& generation : survey.generations) {
    try {
      if (!generation.manifest) throw Damaged(generation.problem);
      open(generation);
      choice.save = generation.manifest;
      if (!problem.empty()) choice.warning = "falls back to an earlier save, since " + problem;
      return choice;
    } catch (const Damaged& error) {
      if (problem.empty()) problem = error.what();
      if (damage.empty() && (generation.manifest || generation.damaged)) damage = error.what();
      if (generation.manifest) choice.visit.rejected.push_back(generation.manifest->token);
    }
  }
  if (!damage.empty()) throw Error(damage);
  if (problem.empty() && !survey.drafts.empty()) problem = survey.drafts[0] + " was not finished";
  if (!problem.empty()) {
    choice.warning = "finds row files without a manifest, which are no save: " + problem;
  }
  return choice;
}

std::optional<std::string> generation_to_keep(const Survey& survey) {
  std::optional<std::string> newest;
  for (const Generation& generation : survey.generations) {
    if (generation.looks_whole() && !generation.rejected) return generation.name;
    // Its other files may be on hosts that this job does not have.
    if (generation.manifest && !newest) newest = generation.name;
  }
  return newest;
}

std::vector<uint64_t> tokens_in(const Survey& survey) {
  std::vector<uint64_t> tokens;
  for (const Generation& generation : survey.generations) {
    if (generation.manifest) tokens.push_back(generation.manifest->token);
  }
  return tokens;
}

}  // namespace psrun::ps
