#include "platforms/sagemaker/unicode.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <clocale>
#include <cwctype>

#include "base/text.hpp"

namespace psrun::sagemaker {

std::u32string code_points(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) {
    const auto first = static_cast<unsigned char>(text[0]);
    const std::size_t length = std::countl_one(first);
    const bool whole = length >= 2 && length <= 4 && length <= text.size() &&
                       std::ranges::all_of(text.substr(1, length - 1),
                                           [](char byte) { return (byte & 0xC0) == 0x80; });
    char32_t code = length == 0 ? first : 0xDC00 + first;
    if (whole) {
      code = first & (0x7F >> length);
      for (const char byte : text.substr(1, length - 1)) code = code << 6 | (byte & 0x3F);
    }
    codes.push_back(code);
    text.remove_prefix(whole ? length : 1);
  }
  return codes;
}

void append_utf8(std::string& text, char32_t code) {
  constexpr std::array<char32_t, 4> kLeads = {0, 0xC0, 0xE0, 0xF0};
  const int following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(kLeads[following] | code >> 6 * following);
  for (int i = following - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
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
