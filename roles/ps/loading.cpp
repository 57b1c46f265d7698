#include "ps/loading.hpp"

#include <array>
#include <set>

namespace psrun::ps {
namespace {

std::string describe(const TableSpec& spec, uint64_t dense_size) {
  constexpr std::array kRules{"SGD", "AdaGrad", "FTRL", "Adam", "row-wise AdaGrad"};
  return (dense_size != 0 ? "size " + std::to_string(dense_size)
                          : "width " + std::to_string(spec.width)) +
         " and " + kRules.at(static_cast<size_t>(spec.optimizer.rule));
}

LocalTable& table_named(const std::string& name, const LocalTables& tables) {
  for (const auto& table : tables) {
    if (table->name == name) return *table;
  }
  throw Error("the save has a table '" + name + "'; declare it before loading");
}

void load_section(ShardFileReader& file, LocalTable& table, uint32_t server) {
  const Section& section = file.section();
  Shard& shard = section.are_counts ? table.counts : table.rows;
  const TableSpec& spec = shard.spec();
  if (section.width != spec.width || section.rule != spec.optimizer.rule ||
      section.dense_size != table.declared.dense_size) {
    throw Error("table '" + table.name + "' was saved with " +
                describe(section.spec(), section.dense_size) + ", but is declared with " +
                describe(spec, table.declared.dense_size));
  }
  const size_t floats = section.record_floats();
  file.read([&](std::span<const float> records, std::span<const uint32_t> ages) {
    for (size_t i = 0; i * floats < records.size(); ++i) {
      const float* record = &records[i * floats];
      if (table.placement.owner(key_of(record)) != server) continue;
      shard.append(record, ages.empty() ? 0 : ages[i]);
    }
  });
}

}  // namespace

LocalTables load_tables(const SaveFolder& folder, SaveId save, Seat seat,
                        const LocalTables& declared) {
  LocalTables tables;
  for (const auto& table : declared) {
    tables.push_back(std::make_unique<LocalTable>(table->name, table->declared, seat));
    tables.back()->rows.set_learning_rate(table->rows.spec().optimizer.learning_rate);
  }
  std::set<std::string> saved;
  for (uint32_t old = 0; old < save.server_count; ++old) {
    // With as many servers as before, the hosts need not share the folder.
    if (save.server_count == seat.server_count && old != seat.server) continue;
    for (ShardFileReader file(folder.shard_file(save, old)); file.next();) {
      LocalTable& table = table_named(file.name(), tables);
      saved.insert(table.name);
      if (table.placement.may_inherit(seat.server, old, save.server_count)) {
        load_section(file, table, seat.server);
      }
    }
  }
  for (const auto& table : tables) {
    if (!saved.contains(table->name)) {
      throw Error("the save has no table '" + table->name + "'; declare a new one after loading");
    }
    table->rows.finish_appending();
    table->counts.finish_appending();
  }
  return tables;
}

}  // namespace psrun::ps
