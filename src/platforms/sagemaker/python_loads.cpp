#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "platforms/sagemaker/python_value.hpp"

namespace psrun::sagemaker {
namespace {

constexpr int kMaxDepth = 200;

/// repr(float): the shortest digits that read back, with an exponent outside 1e-4 to 1e16.
std::string python_float(double number) {
  const double size = std::abs(number);
  const bool plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 64> buffer{};
  std::to_chars(buffer.data(), &buffer.back(), number,
                plain ? std::chars_format::fixed : std::chars_format::scientific);
  return cat(buffer.data(), plain && !contains(buffer.data(), ".") ? ".0" : "");
}

struct NotJson {};

class Reader {
 public:
  explicit Reader(std::string_view text) : rest_(text) {}

  Value document() {
    Value result = value(0);
    skip_blanks();
    require(rest_.empty());
    return result;
  }

  std::size_t unread() const { return rest_.size(); }

 private:
  static void require(bool condition) {
    if (!condition) throw NotJson();
  }

  bool take(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  std::size_t skip(std::string_view characters) {
    const std::size_t count = std::min(rest_.find_first_not_of(characters), rest_.size());
    rest_.remove_prefix(count);
    return count;
  }

  void skip_blanks() { skip(" \t\r\n"); }
  void digits() { require(skip("0123456789") > 0); }

  bool take_mark(std::string_view mark) {
    skip_blanks();
    return take(mark);
  }

  Value value(int depth) {
    require(depth < kMaxDepth);
    if (take_mark("\"")) return Value::string(string());
    if (take("[")) return list(depth);
    if (take("{")) return dict(depth);
    if (take("null")) return {};
    if (take("true")) return Value::boolean(true);
    if (take("false")) return Value::boolean(false);
    return {Value::Kind::kNumber, number()};
  }

  Value list(int depth) {
    Value result = Value::list();
    while (!take_mark("]")) {
      require(result.items.empty() || take(","));
      result.items.push_back(value(depth + 1));
    }
    return result;
  }

  Value dict(int depth) {
    Value result = Value::dict();
    while (!take_mark("}")) {
      require((result.items.empty() || take(",")) && take_mark("\""));
      const std::string key = string();
      require(take_mark(":"));
      result.set(key, value(depth + 1));
    }
    return result;
  }

  std::string number() {
    if (take("NaN")) return "nan";
    const std::string_view start = rest_;
    const bool negative = take("-");
    if (take("Infinity")) return negative ? "-inf" : "inf";
    if (!take("0")) digits();
    const std::size_t after_integer = rest_.size();
    if (take(".")) digits();
    if (take("e") || take("E")) {
      if (!take("+")) take("-");
      digits();
    }
    const std::string text(start.substr(0, start.size() - rest_.size()));
    if (rest_.size() != after_integer) return python_float(std::strtod(text.c_str(), nullptr));
    return text == "-0" ? "0" : text;
  }

  std::string string() {
    std::string text;
    while (!take("\"")) {
      require(!rest_.empty() && static_cast<unsigned char>(rest_[0]) >= ' ');
      if (take("\\")) {
        append_utf8(text, escape());
      } else {
        text += rest_[0];
        rest_.remove_prefix(1);
      }
    }
    return text;
  }

  char32_t escape() {
    constexpr std::string_view kLetters = "\"\\/bfnrt";
    for (std::size_t i = 0; i < kLetters.size(); ++i) {
      if (take(kLetters.substr(i, 1))) return U"\"\\/\b\f\n\r\t"[i];
    }
    require(take("u"));
    const char32_t high = code_unit();
    const std::string_view after_high = rest_;
    if (high >> 10 == 0xD800 >> 10 && take("\\u")) {
      const char32_t low = code_unit();
      if (low >> 10 == 0xDC00 >> 10) return 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF));
    }
    rest_ = after_high;
    return high;
  }

  char32_t code_unit() {
    require(rest_.size() >= 4);
    unsigned code = 0;
    require(std::from_chars(rest_.data(), rest_.data() + 4, code, 16).ptr == rest_.data() + 4);
    rest_.remove_prefix(4);
    return code;
  }

  std::string_view rest_;
};

}  // namespace

std::optional<Value> loads(std::string_view text, std::size_t* stopped_at) {
  Reader reader(text);
  try {
    return reader.document();
  } catch (const NotJson&) {
    if (stopped_at != nullptr) *stopped_at = text.size() - reader.unread();
    return std::nullopt;
  }
}

}  // namespace psrun::sagemaker
