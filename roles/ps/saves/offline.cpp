#include "ps/saves/offline.hpp"

#include <deque>
#include <utility>

#include "ps/saves/fallback.hpp"
#include "ps/saves/format1.hpp"
#include "ps/saves/save_folder.hpp"

namespace psrun::ps {
namespace {

// A file that is open can still be read after a later save has removed it.
constexpr size_t kFilesOpenAhead = 256;

void read_generation(Disk& disk, const Path& folder, const Manifest& save,
                     const SaveVisitor& visitor) {
  visitor.start_over();
  std::deque<std::unique_ptr<SavedRows>> files;
  for (uint32_t opened = 0; opened < save.rows.size() || !files.empty(); files.pop_front()) {
    while (opened < save.rows.size() && files.size() < kFilesOpenAhead) {
      files.push_back(open_rows(disk, folder / save.name, save, opened++));
    }
    for (size_t i = 0; i < files.front()->sections().size(); ++i) {
      const Section& section = files.front()->sections()[i];
      if (section.are_counts || holds_extra(save, section)) continue;
      visitor.take(section, {});
      files.front()->read(i,
                          [&](auto records, auto /*stamps*/) { visitor.take(section, records); });
    }
  }
}

std::vector<std::string> names_in(const Survey& survey) {
  std::vector<std::string> names;
  for (const Generation& each : survey.generations) names.push_back(each.name);
  return names;
}

}  // namespace

void read_save(Disk& disk, const Path& path, const SaveVisitor& visitor) {
  const SaveFolder folder(disk, path);
  for (Survey survey = folder.survey();;) {
    try {
      const Choice choice = choose_save(survey, [&](const Generation& generation) {
        read_generation(disk, folder.path(), *generation.manifest, visitor);
      });
      if (!choice.save) throw Error(path.string() + " holds no save");
      if (!choice.warning.empty()) visitor.warn(choice.warning);
      return;
    } catch (const Error&) {
      // Saves that came meanwhile may have removed the files.
      const Survey earlier = std::exchange(survey, folder.survey());
      if (names_in(survey) == names_in(earlier)) throw;
    }
  }
}

}  // namespace psrun::ps
