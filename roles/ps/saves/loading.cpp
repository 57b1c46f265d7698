#include "ps/saves/loading.hpp"

#include <array>
#include <map>

#include "ps/protocol/key_map.hpp"
#include "ps/saves/checksum.hpp"
#include "ps/saves/format1.hpp"
#include "ps/saves/manifest.hpp"

namespace psrun::ps {
namespace {

std::string describe(const TableSpec& spec, uint64_t dense_size) {
  constexpr std::array kRules{"SGD",      "AdaGrad",         "FTRL", "Adam", "row-wise AdaGrad",
                              "momentum", "uncorrected Adam"};
  return (dense_size != 0 ? "size " + std::to_string(dense_size)
                          : "width " + std::to_string(spec.width)) +
         " and " + kRules.at(static_cast<size_t>(spec.optimizer.rule));
}

void check_fit(const Section& section, const Shard& shard, const LocalTable& table) {
  const TableSpec& spec = shard.spec();
  const bool rule_fits = section.rule == spec.optimizer.rule || spec.any_rule != 0;
  if (section.width == spec.width && rule_fits && section.dense_size == table.declared.dense_size) {
    return;
  }
  throw Error("table '" + table.name + "' was saved with " +
              describe(section.spec(), section.dense_size) + ", but is declared with " +
              describe(spec, table.declared.dense_size));
}

// A table whose rule is open is given its optimiser again and again, so it keeps what it has.
std::optional<Optimizer> optimizer_after_load(const LocalTable& table, const Section& saved) {
  Optimizer optimizer = table.rows.spec().optimizer;
  if (table.declared.spec.any_rule != 0 && !table.optimizer) {
    optimizer.rule = saved.rule;
    return optimizer.rule != table.declared.spec.optimizer.rule ? std::optional(optimizer)
                                                                : std::nullopt;
  }
  if (table.declared.spec.any_rule != 0 || !saved.rate) return table.optimizer;
  optimizer.learning_rate = *saved.rate;
  return optimizer;
}

class Loader {
 public:
  Loader(const Manifest& save, Seat seat, const std::vector<const LocalTable*>& declared,
         bool strict)
      : save_(save), seat_(seat), strict_(strict), key_map_(seat.server_count) {
    for (const LocalTable* table : declared) entries_[table->name].declared = table;
  }

  void read(SavedRows& file, uint32_t old_server) {
    for (size_t i = 0; i < file.sections().size(); ++i) {
      const Section& section = file.sections()[i];
      LocalTable* table = holds_extra(save_, section) ? nullptr : table_for(section);
      if (table == nullptr) continue;
      Shard& shard = section.are_counts ? table->counts : table->rows;
      check_fit(section, shard, *table);
      const Spread spread(table_id(table->name), section.dense_size, section.width);
      if (!key_map_.may_inherit(spread, seat_.server, old_server, save_.rows.size())) continue;
      const size_t floats = section.record_floats();
      const TableSpec saved_spec = section.spec();
      file.read(i, [&](std::span<const float> records, std::span<const Stamp> stamps) {
        for (size_t row = 0; row * floats < records.size(); ++row) {
          const float* record = &records[row * floats];
          if (key_map_.server_of(spread, key_of(record)) != seat_.server) continue;
          shard.append(record, saved_spec, stamps.empty() ? Stamp() : stamps[row]);
        }
      });
    }
  }

  LocalTables finish() {
    LocalTables tables;
    for (auto& [name, entry] : entries_) {
      if (!entry.loaded && strict_) {
        throw Error("the save has no table '" + name +
                    "'; declare a new one after loading, or load with strict off");
      }
      if (!entry.loaded) continue;
      entry.loaded->rows.finish_appending();
      entry.loaded->counts.finish_appending();
      tables.push_back(std::move(entry.loaded));
    }
    return tables;
  }

 private:
  struct Entry {
    const LocalTable* declared = nullptr;
    std::unique_ptr<LocalTable> loaded;
  };

  // Null if the table is to be passed over. Its rows come before its counts.
  LocalTable* table_for(const Section& section) {
    const auto found = entries_.find(section.table);
    if (found == entries_.end()) {
      if (!strict_) return nullptr;
      throw Error("the save has a table '" + section.table +
                  "'; declare it before loading, or load with strict off");
    }
    auto& [declared, loaded] = found->second;
    if (loaded) return loaded.get();
    loaded = std::make_unique<LocalTable>(declared->name, declared->declared, seat_,
                                          optimizer_after_load(*declared, section));
    loaded->id = declared->id;
    loaded->rows.begin_appending(section.steps);
    loaded->counts.begin_appending(section.steps);
    const TableSpec& spec = loaded->rows.spec();
    if (save_.rows.size() == seat_.server_count && section.precision == spec.precision &&
        section.rule == spec.optimizer.rule && section.has_stamps == loaded->rows.evicts()) {
      loaded->track(save_.token);
    }
    return loaded.get();
  }

  const Manifest& save_;
  const Seat seat_;
  const bool strict_;
  const KeyMap key_map_;
  std::map<std::string, Entry> entries_;
};

void copy_extra_rows(SavedRows& file, size_t index, uint64_t offset, std::string& piece) {
  const size_t floats = file.sections()[index].record_floats();
  file.read(index, [&](std::span<const float> records, auto /*stamps*/) {
    for (size_t at = 0; at < records.size(); at += floats) {
      const auto row = as_text(std::as_bytes(records.subspan(at, floats).subspan(kKeyFloats)));
      const uint64_t start = key_of(&records[at]) * row.size() - offset;
      if (start >= kExtraPieceBytes) continue;
      piece.resize(std::max(piece.size(), start + row.size()));
      piece.replace(start, row.size(), row);
    }
  });
}

}  // namespace

LocalTables load_tables(Disk& disk, const Path& folder, const Manifest& save, Seat seat,
                        const std::vector<const LocalTable*>& declared, bool strict) {
  Loader loader(save, seat, declared, strict);
  for (uint32_t old = 0; old < save.rows.size(); ++old) {
    // With as many servers as before, the hosts need not share the folder.
    if (save.rows.size() == seat.server_count && old != seat.server) continue;
    loader.read(*open_rows(disk, folder, save, old), old);
  }
  return loader.finish();
}

std::string read_extra(Disk& disk, const Path& folder, const Manifest& save, Seat seat,
                       uint64_t offset) {
  std::string piece;
  if (save.format == 1) {
    for (uint32_t old = seat.server; old < save.rows.size(); old += seat.server_count) {
      const auto file = open_rows(disk, folder, save, old);
      for (size_t i = 0; i < file->sections().size(); ++i) {
        if (holds_extra(save, file->sections()[i])) copy_extra_rows(*file, i, offset, piece);
      }
    }
  } else if (seat.server == 0) {
    const auto file = open_saved(disk, folder / kExtraFile);
    piece.resize(std::min(kExtraPieceBytes, save.extra.size - std::min(offset, save.extra.size)));
    if (file->size() != save.extra.size ||
        !file->read(offset, std::as_writable_bytes(std::span(piece)))) {
      throw_damaged(folder / kExtraFile);
    }
  }
  return piece;
}

std::string whole_extra(const Path& folder, const Manifest& save,
                        const std::function<std::string(uint64_t offset)>& get_piece) {
  std::string extra = get_piece(0);
  const uint64_t start = save.format == 1 ? sizeof(uint64_t) : 0;
  const bool has_length = start > 0 && extra.size() >= start;
  const uint64_t size = has_length ? unpacked<uint64_t>(text_bytes(extra)) : save.extra.size;
  while (extra.size() < start + size) {
    const std::string piece = get_piece(extra.size());
    if (piece.empty()) throw_damaged(folder);
    extra += piece;
  }
  if (save.format > 1 && checksum_at(text_bytes(extra), save.token) != save.extra.checksum) {
    throw_damaged(folder / kExtraFile);
  }
  return extra.erase(0, start).substr(0, size);
}

}  // namespace psrun::ps
