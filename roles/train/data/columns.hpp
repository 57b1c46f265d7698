#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace psrun::train {

// What the ids of some rows, or of a model, stand for. Names are in lower case.
struct Columns {
  bool hashed = false;  // If not, the files give the ids themselves, and the rest is empty.
  std::string label;
  std::string weight;
  std::map<std::string, bool> features;  // True for a numeric one.

  // As saved by a host that has no shard of its own.
  bool nameless() const { return hashed && features.empty(); }

  bool operator==(const Columns&) const = default;
};

// Hashed columns, as a snapshot stores them.
std::string to_bytes(const Columns& columns);
Columns columns_from(std::string_view bytes);

// Above 0 for hashed columns, and 0 for others.
uint32_t hash_of(const Columns& columns);

// In what `saved` differs, worded to follow "was made"; empty if in nothing.
std::string difference(const Columns& saved, const Columns& wanted);

}  // namespace psrun::train
