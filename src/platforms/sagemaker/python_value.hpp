// JSON as Python reads, writes and prints it, which decides what SageMaker's toolkit hands to a
// script. nlohmann-json cannot stand in: it refuses NaN, 12e345 and lone surrogates, and rounds
// long integers.
#pragma once

#include <cstdint>
#include <optional>

#include "base/text.hpp"

namespace psrun::sagemaker {

struct Value {
  enum class Kind : std::uint8_t { kNone, kBool, kNumber, kString, kList, kDict };

  Kind kind = Kind::kNone;
  std::string text = "None";  ///< A string's content; any other scalar as Python prints it.
  Strings keys;               ///< A dict's, in order of insertion.
  std::vector<Value> items;   ///< A list's items, or a dict's values.

  static Value boolean(bool value) { return {Kind::kBool, value ? "True" : "False"}; }
  static Value number(int value) { return {Kind::kNumber, cat(value)}; }
  static Value string(std::string value) { return {Kind::kString, std::move(value)}; }
  static Value list(const Strings& values = {});
  static Value dict() { return {Kind::kDict}; }

  bool is(Kind other) const { return kind == other; }
  bool truthy() const;

  /// None if there is no such key.
  const Value& operator[](std::string_view key) const;
  std::string text_or(std::string_view fallback) const;
  Strings texts() const;

  Value& set(const std::string& key, Value value);
  std::vector<std::size_t> sorted_positions() const;
};

/// json.loads. If the text is not JSON, `stopped_at` gets the offset of the fault.
std::optional<Value> loads(std::string_view text, std::size_t* stopped_at = nullptr);

/// json.dumps with sorted keys, no blanks and only ASCII.
std::string dumps(const Value& value);

/// json.dumps as it is by default: keys in their own order, and a blank after `,` and `:`.
std::string plain_dumps(const Value& value);

/// str(value).
std::string str(const Value& value);

/// A string is read as JSON once, if it is JSON.
Value decoded(const Value& value);

}  // namespace psrun::sagemaker
