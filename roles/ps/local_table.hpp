#pragma once

#include <string>

#include "ps/placement.hpp"
#include "ps/shard.hpp"
#include "ps/wire.hpp"

namespace psrun::ps {

struct Seat {
  uint32_t server = 0;
  uint32_t server_count = 1;
};

// Throws unless a table can be made so.
void check(const TableSpec& spec);

// What one server holds of one table.
struct LocalTable {
  LocalTable(std::string_view table_name, const Declare& declaration, Seat seat);

  void push(std::span<const Key> keys, const float* gradients);
  void hold(std::span<const Key> keys, const float* gradients);
  void apply_held();
  void end_step();

  std::string name;
  Declare declared;
  Placement placement;
  Shard rows;
  Shard counts;             // How often each key that awaits admission was pushed.
  Shard held;               // The sums of a synchronous step.
  bool step_begun = false;  // Perhaps with none of this server's keys.
};

}  // namespace psrun::ps
