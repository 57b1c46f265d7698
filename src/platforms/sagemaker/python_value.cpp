#include "platforms/sagemaker/python_value.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>

#include "platforms/sagemaker/unicode.hpp"

namespace psrun::sagemaker {
namespace {

std::string hex(char32_t code, int digits) {
  std::array<char, 16> text{};
  std::snprintf(text.data(), text.size(), "%0*x", digits, static_cast<unsigned>(code));
  return text.data();
}

std::string json_string(std::string_view text) {
  constexpr std::u32string_view kShort = U"\"\\\b\f\n\r\t";
  std::string quoted = "\"";
  for (const char32_t code : code_points(text)) {
    if (const std::size_t at = kShort.find(code); at != std::u32string_view::npos) {
      quoted += cat('\\', "\"\\bfnrt"[at]);
    } else if (code >= ' ' && code <= '~') {
      quoted += static_cast<char>(code);
    } else if (code < 0x10000) {
      quoted += "\\u" + hex(code, 4);
    } else {
      quoted += cat("\\u", hex(0xD7C0 + (code >> 10), 4), "\\u", hex(0xDC00 + (code & 0x3FF), 4));
    }
  }
  return quoted + '"';
}

std::string python_string(std::string_view text) {
  constexpr std::u32string_view kShort = U"\\\n\r\t";
  const char quote = contains(text, "'") && !contains(text, "\"") ? '"' : '\'';
  std::string quoted(1, quote);
  for (const char32_t code : code_points(text)) {
    if (const std::size_t at = kShort.find(code); at != std::u32string_view::npos) {
      quoted += cat('\\', "\\nrt"[at]);
    } else if (code == static_cast<char32_t>(quote)) {
      quoted += cat('\\', quote);
    } else if (is_printable(code)) {
      append_utf8(quoted, code);
    } else if (code < 0x100) {
      quoted += "\\x" + hex(code, 2);
    } else {
      quoted += code < 0x10000 ? "\\u" + hex(code, 4) : "\\U" + hex(code, 8);
    }
  }
  return quoted + quote;
}

std::string repr(const Value& value) {
  return value.is(Value::Kind::kString) ? python_string(value.text) : str(value);
}

bool is_container(const Value& value) {
  return value.is(Value::Kind::kList) || value.is(Value::Kind::kDict);
}

std::string listed(const Value& value, std::string (*write_key)(std::string_view),
                   std::string (*write_item)(const Value&)) {
  const bool dict = value.is(Value::Kind::kDict);
  Strings pieces;
  for (std::size_t i = 0; i < value.items.size(); ++i) {
    pieces.push_back(cat(dict ? write_key(value.keys[i]) + ": " : "", write_item(value.items[i])));
  }
  return cat(dict ? "{" : "[", join(pieces, ", "), dict ? "}" : "]");
}

}  // namespace

Value Value::list(const Strings& values) {
  Value result{Kind::kList};
  for (const std::string& value : values) result.items.push_back(string(value));
  return result;
}

bool Value::truthy() const {
  if (is_container(*this)) return !items.empty();
  return is(Kind::kString) ? !text.empty() : !has({"None", "False", "0", "0.0", "-0.0"}, text);
}

const Value& Value::operator[](std::string_view key) const {
  static const Value kNone;
  const auto found = std::find(keys.begin(), keys.end(), key);
  return found == keys.end() ? kNone : items[found - keys.begin()];
}

std::string Value::text_or(std::string_view fallback) const {
  return is(Kind::kNone) ? std::string(fallback) : str(*this);
}

Strings Value::texts() const {
  Strings result;
  for (const Value& item : items) result.push_back(str(item));
  return result;
}

Value& Value::set(const std::string& key, Value value) {
  const std::size_t position = std::ranges::find(keys, key) - keys.begin();
  if (position == keys.size()) {
    keys.push_back(key);
    items.emplace_back();
  }
  items[position] = std::move(value);
  return *this;
}

std::vector<std::size_t> Value::sorted_positions() const {
  std::vector<std::size_t> positions(keys.size());
  std::iota(positions.begin(), positions.end(), 0);
  // The order of UTF-8 bytes is the order of code points.
  std::ranges::sort(positions, [&](std::size_t a, std::size_t b) { return keys[a] < keys[b]; });
  return positions;
}

std::string dumps(const Value& value) {
  Strings pieces;
  switch (value.kind) {
    case Value::Kind::kNone: return "null";
    case Value::Kind::kBool: return lower(value.text);
    case Value::Kind::kNumber:
      return value.text == "nan" ? "NaN" : replace_all(value.text, "inf", "Infinity");
    case Value::Kind::kString: return json_string(value.text);
    case Value::Kind::kList:
      for (const Value& item : value.items) pieces.push_back(dumps(item));
      return cat("[", join(pieces, ","), "]");
    case Value::Kind::kDict: break;
  }
  for (const std::size_t i : value.sorted_positions()) {
    pieces.push_back(cat(json_string(value.keys[i]), ":", dumps(value.items[i])));
  }
  return cat("{", join(pieces, ","), "}");
}

std::string plain_dumps(const Value& value) {
  return is_container(value) ? listed(value, json_string, plain_dumps) : dumps(value);
}

std::string str(const Value& value) {
  return is_container(value) ? listed(value, python_string, repr) : value.text;
}

Value decoded(const Value& value) {
  return value.is(Value::Kind::kString) ? loads(value.text).value_or(value) : value;
}

}  // namespace psrun::sagemaker
