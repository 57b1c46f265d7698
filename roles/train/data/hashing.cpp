#include "train/data/hashing.hpp"

#include <bit>
#include <cmath>

#include "ps/table/hash.hpp"
#include "train/data/words.hpp"

namespace psrun::train {
namespace {

enum Aspect : uint64_t { kAbsence, kWholeNumber, kNarrowRange, kWideRange };

constexpr double kMaxExactCode = 0x1p53;

// From one power of 4 to the next. A double's first bits are its sign and its logarithm.
uint64_t wide_range(double number) { return std::bit_cast<uint64_t>(2 * number) >> 53; }

// Above 2, the squared logarithm, as the winners of Criteo's challenge had it. Below, four ranges
// to each doubling.
uint64_t narrow_range(double number) {
  if (std::abs(number) <= 2) return std::bit_cast<uint64_t>(number) >> 50;
  const double logarithm = std::log(std::abs(number));
  return std::bit_cast<uint64_t>(std::copysign(std::floor(logarithm * logarithm) + 1, number));
}

bool is_missing(std::string_view cell) {
  constexpr std::string_view kSpellings[] = {"", "na", "n/a", "nan", "null", "none", "\\n", "?"};
  return cell.size() <= 4 && std::ranges::count(kSpellings, lowercase(cell)) > 0;
}

}  // namespace

uint64_t hash_text(std::string_view text, uint64_t seed) {
  uint64_t hash = seed ^ 0xcbf29ce484222325;  // FNV-1a.
  for (const unsigned char c : text) hash = (hash ^ c) * 0x100000001b3;
  return ps::mix(hash);
}

CellKind add_cell(std::string_view cell, uint64_t column, bool numeric,
                  std::vector<Feature>& features) {
  const auto add = [&](Aspect aspect, uint64_t value) {
    features.push_back({ps::mix(ps::mix(column + aspect) + value), 1});
  };
  const double number = parse_number<double>(cell).value_or(NAN) + 0.0;  // Makes -0 a 0.
  if (std::abs(number) < (numeric ? INFINITY : kMaxExactCode)) {
    add(kWideRange, wide_range(number));
    if (numeric || number != std::floor(number)) {
      add(kNarrowRange, narrow_range(number));
    } else {
      add(kWholeNumber, std::bit_cast<uint64_t>(number));
    }
    return CellKind::kNumber;
  }
  if (is_missing(cell)) {
    add(kAbsence, 0);
    return CellKind::kMissing;
  }
  if (std::isfinite(number) && cell.ends_with(".0")) cell.remove_suffix(2);
  features.push_back({hash_text(cell, column), 1});
  return CellKind::kText;
}

}  // namespace psrun::train
