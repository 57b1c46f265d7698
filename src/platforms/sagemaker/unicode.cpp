#include "platforms/sagemaker/unicode.hpp"

#include <algorithm>
#include <array>
#include <clocale>
#include <cwctype>

#include "base/text.hpp"

namespace psrun::sagemaker {

std::u32string code_points(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) {
    // UTF-8 leaves surrogates out, but spells the next 4,096 code points in nearly the same way.
    const std::string shifted = cat('\xEE', text.substr(1, 2));
    std::string_view rest = shifted;
    if (const auto code = take_character(rest).code; text[0] == '\xED' && code) {
      codes += static_cast<char32_t>(*code - 0x1000);
      text.remove_prefix(3);
    } else {
      const Character next = take_character(text);
      codes += next.code.value_or(0xDC00 + static_cast<unsigned char>(next.bytes[0]));
    }
  }
  return codes;
}

std::string unicode_upper(std::string_view text) {
  static auto* const kLocale = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (kLocale == nullptr) return upper(text);
  std::string result;
  for (const char32_t code : code_points(replace_all(text, "\u00df", "SS"))) {
    append_utf8(result, ::towupper_l(code, kLocale));
  }
  return result;
}

bool is_printable(char32_t code) {
  struct Range {
    char32_t first;
    char32_t last;
  };
  // Controls, separators, format characters, surrogates and private use.
  constexpr auto kHidden = std::to_array<Range>({
      {0x00, 0x1F},       {0x7F, 0xA0},        {0xAD, 0xAD},       {0x600, 0x605},
      {0x61C, 0x61C},     {0x6DD, 0x6DD},      {0x70F, 0x70F},     {0x890, 0x891},
      {0x8E2, 0x8E2},     {0x1680, 0x1680},    {0x180E, 0x180E},   {0x2000, 0x200F},
      {0x2028, 0x202F},   {0x205F, 0x206F},    {0x3000, 0x3000},   {0xD800, 0xF8FF},
      {0xFEFF, 0xFEFF},   {0xFFF0, 0xFFFB},    {0xFFFE, 0xFFFF},   {0x110BD, 0x110BD},
      {0x110CD, 0x110CD}, {0x13430, 0x1343F},  {0x1BCA0, 0x1BCA3}, {0x1D173, 0x1D17A},
      {0xE0000, 0xE00FF}, {0xE01F0, 0x10FFFF},
  });
  return std::ranges::none_of(
      kHidden, [&](const Range& range) { return code >= range.first && code <= range.last; });
}

}  // namespace psrun::sagemaker
