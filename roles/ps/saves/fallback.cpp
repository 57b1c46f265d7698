#include "ps/saves/fallback.hpp"

#include <algorithm>
#include <map>

#include "ps/saves/disk.hpp"

namespace psrun::ps {
namespace {

// As far as it has manifests. Parents are older, so they come later in the survey.
std::vector<const Generation*> chain_from(const Survey& survey, const Generation& newest) {
  std::vector<const Generation*> chain{&newest};
  for (const Generation& each : survey.generations) {
    const std::string& parent = chain.back()->manifest->parent;
    if (!parent.empty() && each.name == parent && each.manifest) chain.push_back(&each);
  }
  return chain;
}

bool is_whole(const std::vector<const Generation*>& chain) {
  return !chain.empty() && chain.back()->manifest->parent.empty() &&
         std::ranges::all_of(chain, &Generation::looks_whole);
}

uint64_t row_bytes_of(const Manifest& save) {
  uint64_t sum = 0;
  for (const FileEntry& file : save.rows) sum += file.size;
  return sum;
}

}  // namespace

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
      known.tracked |= seen.tracked;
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

std::vector<const Generation*> chain_to_keep(const Survey& survey) {
  std::vector<const Generation*> newest;
  for (const Generation& generation : survey.generations) {
    if (!generation.manifest) continue;
    auto chain = chain_from(survey, generation);
    if (is_whole(chain) && !generation.rejected) return chain;
    // Its other files may be on hosts that this job does not have.
    if (newest.empty()) newest = std::move(chain);
  }
  return newest;
}

// Loading a chain then takes at most half as long again as loading its full save.
bool may_extend(const std::vector<const Generation*>& chain, size_t server_count) {
  if (!is_whole(chain) || chain.size() >= kLongestChain) return false;
  const Manifest& last = *chain.front()->manifest;
  uint64_t bytes = 0;
  for (const Generation* each : chain) bytes += row_bytes_of(*each->manifest);
  return chain.front()->tracked && last.format > 1 && !last.name.empty() &&
         last.rows.size() == server_count && 2 * bytes <= 3 * row_bytes_of(*chain.back()->manifest);
}

std::vector<uint64_t> tokens_in(const Survey& survey) {
  std::vector<uint64_t> tokens;
  for (const Generation& generation : survey.generations) {
    if (generation.manifest) tokens.push_back(generation.manifest->token);
  }
  return tokens;
}

}  // namespace psrun::ps
