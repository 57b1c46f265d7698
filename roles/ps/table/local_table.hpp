#pragma once

#include <optional>
#include <string>

#include "ps/table/shard.hpp"

namespace psrun::ps {

constexpr uint32_t kMaxWidth = 1 << 18;
constexpr size_t kMaxTables = 4096;
constexpr size_t kMaxNameBytes = 255;

struct Seat {
  uint32_t server = 0;
  uint32_t server_count = 1;
};

// What all who use a table must agree on.
struct Declaration {
  TableSpec spec;
  uint64_t dense_size = 0;

  bool operator==(const Declaration&) const = default;
};

// Throws unless a table can be made so.
void check(const TableSpec& spec);
// For one that is set later, whose rate may be 0.
void check(Optimizer optimizer);

// Whether every server must hear of each push, also one that gets none of its keys.
inline bool counts_steps(const TableSpec& spec) {
  return spec.max_age != 0 || spec.max_rows != 0 || spec.precision != Precision::kFloat32;
}

// What one server holds of one table.
struct LocalTable {
  LocalTable(std::string_view table_name, const Declaration& declaration, Seat seat,
             std::optional<Optimizer> set_optimizer = std::nullopt);

  // Begins to note what changes from the save `token` on.
  void track(uint64_t token, std::span<const uint64_t> kept = {});
  void end_step();

  std::string name;
  Declaration declared;
  uint64_t id = 0;
  std::optional<Optimizer> optimizer;  // If one has been set in place of the declared one.
  Shard rows;
  Shard counts;  // How often each key that awaits admission was pushed.
};

// A new rule takes a new table, with the same weights and no state.
void set_optimizer(std::shared_ptr<LocalTable>& table, const Optimizer& optimizer, Seat seat);

// In the order in which they were declared.
using LocalTables = std::vector<std::shared_ptr<LocalTable>>;

// Applies a push on trial. Nothing else may happen to the table before keep() or revert().
class Update {
 public:
  Update(LocalTable& table, Shard::Keys keys, const float* gradients, size_t threads = 1,
         bool keys_repeat = true);

  Magnitude magnitude() const { return magnitude_; }
  void keep();
  void revert();

 private:
  bool count(Key key);

  LocalTable& table_;
  Shard::Undo of_rows_;
  Shard::Undo of_counts_;
  std::vector<Key> admitted_;
  Magnitude magnitude_ = Magnitude::kOrdinary;
};

}  // namespace psrun::ps
