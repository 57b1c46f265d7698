// Changing bytes nearly always breaks a message's syntax, and then the logic behind the parser is
// never reached. So half of the mutations change one value or move one line.

#include <array>
#include <cstdint>
#include <random>

#include "base/text.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): the name is libFuzzer's.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t limit);

namespace psrun::fuzz {
namespace {

using Random = std::minstd_rand;

void change_number(std::string& text, Random& random) {
  constexpr std::array kNumbers = {
      "-1",    "0",    "1",          "2",          "3",
      "4",     "7",    "255",        "8192",       "65535",
      "65536", "null", "1073741824", "2147483648", "9223372036854775807"};
  const std::size_t digit = text.find_first_of("0123456789", random() % text.size());
  if (digit == text.npos) return;
  const std::size_t first = text.find_last_not_of("-0123456789", digit) + 1;
  text.replace(first, text.find_first_not_of("0123456789", digit) - first,
               kNumbers[random() % kNumbers.size()]);
}

void flip_boolean(std::string& text, Random& random) {
  const bool to_true = random() % 2 == 0;
  const std::string_view old = to_true ? "false" : "true";
  const std::size_t at = text.find(old, random() % text.size());
  if (at != text.npos) text.replace(at, old.size(), to_true ? "true" : "false");
}

void move_line(std::string& text, Random& random) {
  Strings lines = split(text, '\n');
  const auto from = lines.begin() + random() % lines.size();
  const std::string line = *from;
  if (random() % 2 == 0) lines.erase(from);
  if (random() % 4 != 0) lines.insert(lines.begin() + random() % (lines.size() + 1), line);
  text = join(lines, "\n");
}

}  // namespace
}  // namespace psrun::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): the name is libFuzzer's.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t limit, unsigned seed) {
  using namespace psrun::fuzz;
  constexpr std::array kChanges = {change_number, change_number, flip_boolean, move_line};
  Random random(seed);
  const std::string original(data, data + size);
  std::string text = original;
  if (size > 0 && random() % 2 == 0) kChanges[random() % kChanges.size()](text, random);
  if (text == original || text.size() > limit) return LLVMFuzzerMutate(data, size, limit);
  return text.copy(reinterpret_cast<char*>(data), limit);
}
