#include "train/data/columns.hpp"

#include <sstream>

#include "train/data/hashing.hpp"
#include "train/data/words.hpp"

namespace psrun::train {

std::string to_bytes(const Columns& columns) {
  std::string bytes = columns.label + '\0' + columns.weight + '\0';
  for (const auto& [name, numeric] : columns.features) bytes += (numeric ? 'n' : 'c') + name + '\0';
  return bytes;
}

Columns columns_from(std::string_view bytes) {
  Columns columns{.hashed = true};
  std::istringstream parts{std::string(bytes)};
  std::getline(parts, columns.label, '\0');
  std::getline(parts, columns.weight, '\0');
  for (std::string part; std::getline(parts, part, '\0') && !part.empty();) {
    columns.features[part.substr(1)] = part[0] == 'n';
  }
  return columns;
}

uint32_t hash_of(const Columns& columns) {
  return columns.hashed ? hash_text(to_bytes(columns)) | 1 : 0;
}

std::string difference(const Columns& saved, const Columns& wanted) {
  if (saved.hashed != wanted.hashed) {
    return saved.hashed ? "from CSV or Criteo rows" : "from LIBSVM or libffm rows";
  }
  if (saved.label != wanted.label) {
    return saved.label.empty() ? "without a label" : "with --label " + quote(saved.label);
  }
  if (saved.weight != wanted.weight) {
    return saved.weight.empty() ? "without --weight" : "with --weight " + quote(saved.weight);
  }
  for (const auto& [name, numeric] : saved.features) {
    const auto other = wanted.features.find(name);
    if (other == wanted.features.end()) return "with the column " + quote(name);
    if (other->second != numeric) {
      return (numeric ? "with --numeric " : "without --numeric ") + quote(name);
    }
  }
  for (const auto& [name, numeric] : wanted.features) {
    if (!saved.features.contains(name)) return "without the column " + quote(name);
  }
  return {};
}

}  // namespace psrun::train
