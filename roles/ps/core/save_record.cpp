#include "ps/core/save_record.hpp"
#include "ps/core/invariant.hpp"

#include <utility>

namespace psrun::ps {
namespace {

// An incremental save in one of the last so many folders need not write all rows.
constexpr size_t kFoldersTracked = 4;

std::string visit_key(size_t number) { return "visit " + std::to_string(number); }

}  // namespace

DiskWork SaveRecord::begin(FileOrder order) {
  if (order.step >= FileStep::kRestore) throw Error("malformed message: unknown step");
  if (order.step != FileStep::kSurvey && order.step != FileStep::kGetExtra) {
    if (order.ticket < state_.ticket)
      throw Error("another trainer has taken over the save or load");
    state_.ticket = order.ticket;
  }
  if (order.step == FileStep::kWrite) {
    if (order.save.rows.size() != seat_.server_count) throw Error("malformed message: no manifest");
    // Its leader was lost before it told this server to commit, and now the base is to go.
    if (state_.written && std::ranges::count(order.keep, state_.written->save.name) > 0)
      state_.base = state_.written;
  }
  if (order.step == FileStep::kStage) unstage();
  journal_.put("saves", state_);
  order_ = order;
  // A restart or a new primary has lost what was staged.
  const bool adopts = order.step == FileStep::kAdopt && !order.save.rows.empty();
  if (adopts && staged_token_ != order.save.token) order.step = FileStep::kStage;
  return work_for(std::move(order));
}

DiskWork SaveRecord::work_for(FileOrder order) const {
  return {std::move(order), seat_, &store_.tables(), &visits_};
}

Answer SaveRecord::end(DiskResult result) {
  if (result.answer.status == Status::kOk) take_effect(result);
  order_ = {};
  journal_.put("saves", state_);
  return std::move(result.answer);
}

void SaveRecord::take_effect(DiskResult& result) {
  const Manifest& save = order_.save;
  if (!result.loaded.empty()) staged_ = std::move(result.loaded);
  switch (order_.step) {
    case FileStep::kWrite:
      track_changes();
      state_.written = {result.folder, save, store_.tally(), result.seconds, order_.tables};
      state_.written->save.rows[seat_.server] =
          unpacked<FileEntry>(text_bytes(result.answer.result));
      return;
    case FileStep::kCommit:
      if (state_.written && state_.written->save.token == save.token) state_.base = state_.written;
      state_.written.reset();
      return note_visit(result.folder);
    case FileStep::kStage: staged_token_ = save.token; return;
    case FileStep::kAdopt:
      note_visit(result.folder);
      if (save.rows.empty()) return;
      adopt(result);
      [[fallthrough]];
    case FileStep::kUnstage: return unstage();
    default: return;
  }
}

void SaveRecord::unstage() {
  staged_.clear();
  staged_token_.reset();
}

void SaveRecord::adopt(const DiskResult& result) {
  std::vector<uint64_t> ids;
  for (const auto& table : staged_) ids.push_back(table->id);
  std::ranges::sort(ids);
  store_.replace(std::move(staged_));
  state_.base = {result.folder, order_.save, store_.tally(), result.seconds, ids};
  state_.written.reset();
  // A warm start leaves new tables as they are, and no save has their rows.
  for (const auto& table : store_.tables()) {
    const size_t rows = table->rows.size();
    if (rows > 0 && !std::ranges::binary_search(ids, table->id)) store_.count(rows);
  }
}

void SaveRecord::track_changes() {
  std::vector<uint64_t> kept;
  for (const auto& [folder, token] : latest_) kept.push_back(token);
  store_.track(order_.save.token, kept);
}

void SaveRecord::note_visit(const std::string& folder) {
  std::erase_if(latest_, [&](const auto& each) { return each.first == folder; });
  latest_.emplace_front(folder, order_.save.token);
  if (latest_.size() > kFoldersTracked) latest_.pop_back();
  visits_[folder] = order_.visit;
  const size_t number = visit_numbers_.try_emplace(folder, visit_numbers_.size()).first->second;
  journal_.put(visit_key(number), VisitNote{folder, order_.visit});
}

void SaveRecord::recall() {
  state_ = journal_.get<State>("saves").value_or(State());
  while (const auto note = journal_.get<VisitNote>(visit_key(visits_.size()))) {
    visit_numbers_[note->folder] = visits_.size();
    visits_[note->folder] = note->visit;
  }
}

ServerAction SaveRecord::come_back(bool synchronous) {
  synchronous_ = synchronous;
  return restore_next();
}

ServerAction SaveRecord::restore_next() {
  const std::optional<Copy>& copy = state_.written ? state_.written : state_.base;
  const Tally saved = copy ? copy->tally : Tally();
  invariant(saved.row_updates <= store_.tally().row_updates,
            "the journal counts every update that a save has");
  const uint64_t lost = store_.tally().row_updates - saved.row_updates;
  const std::string cannot =
      "cannot come back without losing " + std::to_string(lost) + " row updates";
  if (!copy && lost > 0) {
    return Fail{cannot + ", since nothing was saved; call save() early, and now and then"};
  }
  if (synchronous_ && store_.tally().changes != saved.changes) {
    return Fail{cannot +
                " of a synchronous job; use --restart job, which takes all back to the last save"};
  }
  if (!copy) return Say{"is back, and had no rows yet"};
  return work_for({.step = FileStep::kRestore,
                   .folder = copy->folder,
                   .save = copy->save,
                   .tables = copy->tables});
}

ServerAction SaveRecord::restored(DiskResult result) {
  if (result.answer.status != Status::kOk) {
    if (!state_.written) return Fail{"cannot come back from its save: " + result.answer.result};
    state_.written.reset();
    journal_.put("saves", state_);
    return restore_next();
  }
  // An optimiser that was set since the save still holds.
  std::map<uint64_t, Optimizer> optimizers;
  for (const auto& table : store_.tables()) {
    if (table->optimizer) optimizers[table->id] = *table->optimizer;
  }
  for (auto& table : result.loaded) {
    if (optimizers.contains(table->id)) set_optimizer(table, optimizers[table->id], seat_);
  }
  store_.replace(std::move(result.loaded));
  const Copy& copy = state_.written ? *state_.written : *state_.base;
  const uint64_t lost = store_.tally().row_updates - copy.tally.row_updates;
  store_.roll_back(copy.tally);
  return Say{"is back with " + std::to_string(store_.rows()) + " rows, as saved in " + copy.folder +
             "; " + std::to_string(lost) + " row updates of the last " +
             std::to_string(result.seconds - copy.seconds) + " s are lost"};
}

}  // namespace psrun::ps
