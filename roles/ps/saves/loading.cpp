#include "ps/saves/loading.hpp"

#include <array>
#include <map>
#include <set>

#include "ps/protocol/slot_map.hpp"
#include "ps/saves/format1.hpp"
#include "ps/saves/manifest.hpp"

namespace psrun::ps {
namespace {

std::string describe(const TableSpec& spec, uint64_t dense_size) {
  constexpr std::array kRules{"SGD", "AdaGrad", "FTRL", "Adam", "row-wise AdaGrad"};
  return (dense_size != 0 ? "size " + std::to_string(dense_size)
                          : "width " + std::to_string(spec.width)) +
         " and " + kRules.at(static_cast<size_t>(spec.optimizer.rule));
}

Shard& shard_for(const Section& section, LocalTable& table) {
  Shard& shard = section.are_counts ? table.counts : table.rows;
  const TableSpec& spec = shard.spec();
  if (section.width == spec.width && section.rule == spec.optimizer.rule &&
      section.dense_size == table.declared.dense_size) {
    return shard;
  }
  throw Error("table '" + table.name + "' was saved with " +
              describe(section.spec(), section.dense_size) + ", but is declared with " +
              describe(spec, table.declared.dense_size));
}

class Loader {
 public:
  Loader(const Manifest& save, Seat seat, const LocalTables& declared)
      : save_(save), seat_(seat), slots_(seat.server_count) {
    for (const auto& table : declared) {
      tables_.push_back(std::make_unique<LocalTable>(table->name, table->declared, seat));
      tables_.back()->set_rate(table->rate);
      by_name_[table->name] = tables_.back().get();
    }
  }

  void read(SavedRows& file, uint32_t old_server) {
    for (size_t i = 0; i < file.sections().size(); ++i) {
      const Section& section = file.sections()[i];
      if (holds_extra(save_, section)) continue;
      LocalTable& table = table_named(section.table);
      Shard& shard = shard_for(section, table);
      if (section.rate) table.set_rate(section.rate);
      saved_.insert(&table);
      const Spread spread(table_id(table.name), section.dense_size, section.width);
      if (!slots_.may_inherit(spread, seat_.server, old_server, save_.rows.size())) continue;
      const size_t floats = section.record_floats();
      file.read(i, [&](std::span<const float> records, std::span<const Stamp> stamps) {
        for (size_t row = 0; row * floats < records.size(); ++row) {
          const float* record = &records[row * floats];
          if (slots_.server_of(spread, key_of(record)) != seat_.server) continue;
          shard.append(record, stamps.empty() ? Stamp() : stamps[row]);
        }
      });
    }
  }

  LocalTables finish(Match match) {
    for (const auto& table : tables_) {
      if (match == Match::kExactly && !saved_.contains(table.get())) {
        throw Error("the save has no table '" + table->name + "'; declare a new one after loading");
      }
      table->rows.finish_appending();
      table->counts.finish_appending();
    }
    return std::move(tables_);
  }

 private:
  LocalTable& table_named(const std::string& name) const {
    const auto found = by_name_.find(name);
    if (found != by_name_.end()) return *found->second;
    throw Error("the save has a table '" + name + "'; declare it before loading");
  }

  const Manifest& save_;
  const Seat seat_;
  const SlotMap slots_;
  LocalTables tables_;
  std::map<std::string, LocalTable*> by_name_;
  std::set<const LocalTable*> saved_;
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
                        const LocalTables& declared, Match match) {
  Loader loader(save, seat, declared);
  for (uint32_t old = 0; old < save.rows.size(); ++old) {
    // With as many servers as before, the hosts need not share the folder.
    if (save.rows.size() == seat.server_count && old != seat.server) continue;
    loader.read(*open_rows(disk, folder, save, old), old);
  }
  return loader.finish(match);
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

}  // namespace psrun::ps
