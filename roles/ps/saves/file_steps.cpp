#include "ps/saves/file_steps.hpp"

#include "ps/saves/loading.hpp"
#include "ps/saves/save_folder.hpp"

namespace psrun::ps {
namespace {

std::string report(Survey survey, const Visit* visit, const LocalTables& tables) {
  for (Generation& generation : survey.generations) {
    generation.rejected = visit != nullptr && generation.manifest &&
                          std::ranges::count(visit->rejected, generation.manifest->token) > 0;
    generation.tracked =
        generation.manifest && std::ranges::any_of(tables, [&](const auto& table) {
          return table->rows.changes().since(generation.manifest->token) != nullptr;
        });
  }
  for (const auto& table : tables) survey.tables.push_back(table->id);
  std::ranges::sort(survey.tables);
  return packed(survey);
}

std::vector<const LocalTable*> chosen(const LocalTables& tables, const std::vector<uint64_t>& ids) {
  std::vector<const LocalTable*> found;
  for (const auto& table : tables) {
    if (std::ranges::binary_search(ids, table->id)) found.push_back(table.get());
  }
  return found;
}

std::vector<const LocalTable*> all_of(const LocalTables& tables) {
  std::vector<const LocalTable*> all;
  for (const auto& table : tables) all.push_back(table.get());
  return all;
}

// A draft may become a generation at this moment.
LocalTables restore(Disk& disk, const SaveFolder& folder, const DiskWork& work) {
  const Manifest& save = work.order.save;
  const auto from = [&](const Path& path) {
    return load_tables(disk, path, save, work.seat, chosen(*work.tables, work.order.tables), false);
  };
  try {
    return from(folder.place_of(save));
  } catch (const Damaged&) {
    return from(folder.path() / save.name);
  }
}

DiskResult do_step(Disk& disk, const DiskWork& work) {
  const FileOrder& order = work.order;
  const Manifest& save = order.save;
  const SaveFolder folder(disk, order.folder, work.seat);
  const auto known = work.visits->find(folder.path());
  const Visit* visit = known != work.visits->end() ? &known->second : nullptr;

  DiskResult done{.folder = folder.path()};
  std::string& result = done.answer.result;
  switch (order.step) {
    case FileStep::kPrepare: folder.prepare(save, visit); break;
    case FileStep::kWrite:
      folder.remove_all_but(save, order.keep);
      result = packed(folder.write_rows(save, chosen(*work.tables, order.tables)));
      break;
    case FileStep::kPutExtra: folder.write_extra(save, order.offset, order.piece); break;
    case FileStep::kSeal: folder.seal(save); break;
    case FileStep::kCommit:
    case FileStep::kCatchUp: folder.commit(save); break;
    case FileStep::kFindAll: folder.find_all_rows(save); break;
    case FileStep::kDiscard: folder.discard(save); break;
    case FileStep::kSurvey: result = report(folder.survey(), visit, *work.tables); break;
    case FileStep::kGetExtra:
      result = read_extra(disk, folder.place_of(save), save, work.seat, order.offset);
      break;
    case FileStep::kStage:
      done.loaded = load_tables(disk, folder.path() / save.name, save, work.seat,
                                all_of(*work.tables), order.strict);
      break;
    case FileStep::kRestore: done.loaded = restore(disk, folder, work); break;
    case FileStep::kAdopt:
    case FileStep::kUnstage: break;
  }
  return done;
}

}  // namespace

DiskResult perform(Disk& disk, const DiskWork& work) {
  try {
    return do_step(disk, work);
  } catch (const Damaged& damage) {
    return {{Status::kDamaged, damage.what()}};
  } catch (const Error& error) {
    return {{Status::kError, error.what()}};
  }
}

}  // namespace psrun::ps
