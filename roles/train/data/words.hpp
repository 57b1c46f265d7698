// Words of a data file: as numbers, as names, and in messages.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>

namespace psrun::train {

template <typename T>
std::optional<T> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

inline std::string lowercase(std::string_view word) {
  std::string lower(word);
  for (char& c : lower) c += c >= 'A' && c <= 'Z' ? 'a' - 'A' : 0;
  return lower;
}

inline std::string quote(std::string_view word) {
  std::string shown(word.substr(0, 40));
  std::ranges::replace_if(
      shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return "'" + shown + (word.size() > shown.size() ? "...'" : "'");
}

}  // namespace psrun::train
