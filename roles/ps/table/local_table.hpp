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

// What one server holds of one table.
struct LocalTable {
  LocalTable(std::string_view table_name, const Declaration& declaration, Seat seat);

  void set_rate(std::optional<float> new_rate);
  void end_step();

  std::string name;
  Declaration declared;
  std::optional<float> rate;  // If one has been set in place of the declared one.
  Shard rows;
  Shard counts;  // How often each key that awaits admission was pushed.
  Shard sums;    // Of the gradients of a synchronous step.
};

// In the order in which they were declared.
using LocalTables = std::vector<std::unique_ptr<LocalTable>>;

// Applies a push on trial. Nothing else may happen to the table before keep() or revert().
class Update {
 public:
  Update(LocalTable& table, Shard::Keys keys, const float* gradients);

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
