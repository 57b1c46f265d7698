// What a store notes as it works, so that it can come back after its process is killed.
#include <ctime>
#include <utility>

#include "ps/loading.hpp"
#include "ps/store.hpp"

namespace psrun::ps {
namespace {

template <typename T>
std::string packed(const T& value) {
  return std::string(as_text(bytes_of(value)));
}

std::string packed_text(const std::string& text) { return packed(text.size()) + text; }

std::string take_text(Bytes& bytes) {
  const size_t size = take<size_t>(bytes);
  return std::string(as_text(std::exchange(bytes, bytes.subspan(size)).first(size)));
}

}  // namespace

void Store::note_save(SaveId save, std::string_view folder) {
  last_save_ = {save, tables_.size(), std::time(nullptr)};
  last_folder_ = folder;
  updates_ = 0;
  note_tables();
}

void Store::note_tables() const {
  if (!journal_.kept()) return;
  std::string note = packed(last_save_) + packed_text(last_folder_);
  for (const auto& table : tables_) {
    note += packed_text(table->name) + packed(table->declared) +
            packed(table->rows.spec().optimizer.learning_rate);
  }
  journal_.write("tables", note);
  journal_.write("updates", packed(updates_));
}

void Store::note_updates(size_t count) {
  if (journal_.kept()) journal_.overwrite("updates", packed(updates_ += count));
}

std::string Store::come_back() {
  const std::string note = journal_.read("tables");
  if (note.empty()) return "is back, and had no table yet";
  Bytes rest = text_bytes(note);
  last_save_ = take<LastSave>(rest);
  last_folder_ = take_text(rest);
  while (!rest.empty()) {  // In their old order, by which clients know them.
    const std::string name = take_text(rest);
    tables_.push_back(std::make_unique<LocalTable>(name, take<Declare>(rest), seat_));
    tables_.back()->rows.set_learning_rate(take<float>(rest));
    if (tables_.size() != last_save_.tables) continue;
    tables_ = load_tables(SaveFolder(last_folder_), last_save_.id, seat_, tables_);
  }
  const std::string updates = journal_.read("updates");
  rest = text_bytes(updates);
  const std::string lost = std::to_string(rest.empty() ? 0 : take<uint64_t>(rest)) + " row updates";
  note_tables();
  if (last_save_.tables == 0)
    return "is back with no rows, since nothing was saved; " + lost + " are lost";
  return "is back with " + std::to_string(rows()) + " rows, as saved in " + last_folder_ + "; " +
         lost + " of the last " + std::to_string(std::time(nullptr) - last_save_.time) +
         " s are lost";
}

}  // namespace psrun::ps
