#include "ps/saves/save_folder.hpp"

#include "ps/saves/manifest.hpp"
#include "ps/saves/row_file.hpp"

namespace psrun::ps {
namespace {

constexpr std::string_view kDraftMark = ".unfinished-";
constexpr std::string_view kDoomedMark = ".removed";
constexpr const char* kOvertaken = "another job, or another attempt, has begun to save there";

// "TOKEN.3.rows" or "TOKEN.draft"
bool is_format1_file(std::string_view name) {
  return (name.ends_with(".rows") || name.ends_with(".draft")) &&
         is_token(name.substr(0, name.find('.')));
}

std::string run_mark(const Manifest& save) { return "-" + save.run_id + "-"; }

std::string draft_name(const Manifest& save) {
  return std::string(kDraftMark) + token_text(save.token) + run_mark(save) +
         std::to_string(save.attempt);
}

bool is_of_later_attempt(const Path& draft, const Manifest& save) {
  const std::string name = draft.filename();
  const size_t mark = name.rfind(run_mark(save));
  return mark != name.npos &&
         std::strtoull(&name[mark + run_mark(save).size()], nullptr, 10) > save.attempt;
}

}  // namespace

SaveFolder::SaveFolder(Disk& disk, const Path& path, Seat seat)
    : disk_(disk), path_(disk.resolve(path)), seat_(seat) {}

// The first draft lies beside the folder, so that a folder that exists has a save.
std::string SaveFolder::outside_prefix() const {
  return path_.parent_path() / ("." + path_.filename().string());
}

Path SaveFolder::draft(const Manifest& save) const {
  const Path outside = outside_prefix() + draft_name(save);
  return disk_.exists(outside) || !disk_.exists(path_) ? outside : path_ / draft_name(save);
}

Path SaveFolder::place_of(const Manifest& save) const {
  const Path uncommitted = draft(save);
  return disk_.exists(uncommitted) ? uncommitted : path_ / save.name;
}

Path SaveFolder::live_draft(const Manifest& save) const {
  Path path = draft(save);
  if (!disk_.exists(path)) refuse(kOvertaken);
  return path;
}

std::vector<std::string> SaveFolder::drafts() const {
  std::vector<std::string> paths;
  const auto gather = [&](const Path& folder, const std::string& prefix) {
    for (const std::string& name : disk_.list(folder)) {
      if ((folder / name).native().starts_with(prefix)) paths.push_back(folder / name);
    }
  };
  try {
    gather(path_.parent_path(), outside_prefix().append(kDraftMark));
  } catch (const Error&) {
    // One may have the right to use a folder, and none to list its parent.
  }
  gather(path_, path_ / kDraftMark);
  return paths;
}

// Drafts come first, so that one that is committed meanwhile is not missed.
Survey SaveFolder::survey() const {
  Survey found{.drafts = drafts()};
  found.generations = generations();
  return found;
}

std::vector<Generation> SaveFolder::generations() const {
  std::vector<Generation> found;
  bool has_own_files = false;
  const std::vector<std::string> names = disk_.list(path_);
  for (const std::string& name : names) {
    if (const auto number = generation_number(name)) found.push_back(examine(name, *number));
    has_own_files |= name == kManifestFile || is_format1_file(name);
  }
  if (has_own_files) found.push_back(examine("", 0));
  // Another job may have replaced them all meanwhile.
  const auto has_manifest = [](const Generation& each) { return each.manifest.has_value(); };
  if (!std::ranges::all_of(found, has_manifest) && disk_.list(path_) != names) return generations();
  std::ranges::sort(found, std::greater(),
                    [](const Generation& each) { return std::tie(each.number, each.name); });
  return found;
}

Generation SaveFolder::examine(const std::string& name, uint64_t number) const {
  Generation generation{name, number};
  try {
    generation.manifest = read_manifest(disk_, path_ / name);
    generation.manifest->name = name;
    generation.files_found = count_files(*generation.manifest);
  } catch (const Damaged& damage) {
    generation.damaged = disk_.exists(path_ / name / kManifestFile);
    generation.problem = damage.what();
  }
  return generation;
}

uint64_t SaveFolder::count_files(const Manifest& save) const {
  const auto is_there = [&](const std::string& name, FileEntry listed) {
    const auto file = disk_.open(path_ / save.name / name);
    return file && (save.format == 1 || file->size() == listed.size);
  };
  uint64_t count = seat_.server == 0 && save.format > 1 && is_there(kExtraFile, save.extra);
  for (size_t i = seat_.server; i < save.rows.size(); i += seat_.server_count) {
    count += is_there(row_file_name(save, i), save.rows[i]);
  }
  return count;
}

// The own draft is made before the others are looked for, so of two rivals one sees the other.
void SaveFolder::prepare(const Manifest& save, const Visit* visit) const {
  disk_.make_folders(draft(save));
  const Survey before = survey();
  check_right_to_save(before, save, visit);
  for (const std::string& other : before.drafts) {
    if (other.ends_with(draft_name(save))) continue;
    // Its owner must find it whole or gone.
    const std::string doomed = other + std::string(other.ends_with(kDoomedMark) ? "" : kDoomedMark);
    disk_.rename(other, doomed);
    disk_.remove_all(doomed);
  }
  check_right_to_save({generations()}, save, visit);
}

void SaveFolder::check_right_to_save(const Survey& found, const Manifest& save,
                                     const Visit* visit) const {
  bool by_later_attempt = std::ranges::any_of(
      found.drafts, [&](const std::string& other) { return is_of_later_attempt(other, save); });
  bool by_other_job = false;
  bool newer_is_foreign = false;
  for (const Generation& generation : found.generations) {
    if (!generation.manifest) continue;
    const Manifest& other = *generation.manifest;
    if (other.run_id == save.run_id) {
      by_later_attempt |= other.attempt > save.attempt;
      by_other_job |= visit == nullptr && newer_is_foreign;
    } else {
      by_other_job |= visit != nullptr && std::ranges::count(visit->seen, other.token) == 0;
      newer_is_foreign = true;
    }
  }
  if (by_later_attempt) refuse("a later attempt of this job has saved there");
  if (by_other_job) {
    refuse(
        "another job has saved there since this one last loaded or saved; give each job a folder "
        "of its own");
  }
}

// What is listed while the draft still exists cannot be a rival's newer save.
void SaveFolder::remove_all_but(const Manifest& save, const std::vector<std::string>& keep) const {
  const std::vector<std::string> names = disk_.list(path_);
  live_draft(save);
  const auto goes = [&](const std::string& name) { return std::ranges::count(keep, name) == 0; };
  if (goes("")) disk_.remove_all(path_ / kManifestFile);
  for (const std::string& name : names) {
    if (generation_number(name) && goes(name)) {
      disk_.remove_all(path_ / name / kManifestFile);
      disk_.remove_all(path_ / name);
    } else if (is_format1_file(name) && goes("")) {
      disk_.remove_all(path_ / name);
    }
  }
}

FileEntry SaveFolder::write_rows(const Manifest& save,
                                 const std::vector<const LocalTable*>& tables) const {
  const Path path = live_draft(save) / row_file_name(save, seat_.server);
  return write_row_file(*disk_.open_to_write(path, true), save, seat_.server, tables);
}

void SaveFolder::write_extra(const Manifest& save, uint64_t offset, std::string_view piece) const {
  const auto file = disk_.open_to_write(live_draft(save) / kExtraFile, false);
  file->write(offset, text_bytes(piece));
  if (offset + piece.size() == save.extra.size) file->sync();
}

// Servers that share the folder all write the same bytes.
void SaveFolder::seal(const Manifest& save) const {
  const Path folder = live_draft(save);
  const auto manifest = disk_.open_to_write(folder / kManifestFile, false);
  manifest->write(0, text_bytes(to_text(save)));
  manifest->sync();
  disk_.sync_folder(folder);
}

// Another server that shares the folder may have done it.
void SaveFolder::commit(const Manifest& save) const {
  if (!generation_number(save.name)) throw Error("malformed message: no generation's name");
  const Path from = draft(save);
  const Path to = path_ / save.name;
  if (disk_.exists(from)) {
    disk_.make_folders(path_);
    disk_.rename(from, to);
  }
  if (!disk_.exists(to)) refuse(kOvertaken);
  disk_.sync_folder(path_);
  disk_.sync_folder(path_.parent_path());
}

void SaveFolder::find_all_rows(const Manifest& save) const {
  for (size_t server = 0; server < save.rows.size(); ++server) {
    if (disk_.exists(path_ / save.name / row_file_name(save, server))) continue;
    throw Error("the save in " + path_.string() +
                " lies in parts on several hosts, and an elastic job could not load it; use a "
                "folder that all hosts share, and copy the parts there");
  }
}

void SaveFolder::discard(const Manifest& save) const { disk_.remove_all(draft(save)); }

void SaveFolder::refuse(const std::string& why) const {
  throw Error("cannot save in " + path_.string() + ": " + why);
}

}  // namespace psrun::ps
