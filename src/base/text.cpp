#include "base/text.hpp"

#include <algorithm>
#include <array>
#include <boost/algorithm/hex.hpp>
#include <boost/algorithm/string.hpp>
#include <boost/locale/utf.hpp>
#include <cctype>
#include <charconv>
#include <cstdio>
#include <numeric>

namespace psrun {
namespace {

bool is_control(char32_t code) { return code < 0x20 || (code >= 0x7F && code < 0xA0); }

/// Bash's $'...' form, which can spell any byte.
std::string escaped_word(std::string_view word) {
  std::string quoted = "$'";
  while (!word.empty()) {
    const auto [code, bytes] = take_character(word);
    if (code == '\n') {
      quoted += "\\n";
    } else if (!code || is_control(*code)) {
      for (const char byte : bytes) quoted += "\\x" + to_hex({&byte, 1});
    } else {
      quoted += cat(contains("'\\", bytes) ? "\\" : "", bytes);
    }
  }
  return quoted + "'";
}

std::size_t width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string lower(std::string_view text) { return boost::to_lower_copy(std::string(text)); }
std::string upper(std::string_view text) { return boost::to_upper_copy(std::string(text)); }

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  return boost::replace_all_copy(std::string(text), from, to);
}

std::string join(const Strings& pieces, std::string_view separator) {
  return boost::join(pieces, separator);
}

bool contains(std::string_view text, std::string_view piece) {
  return text.find(piece) != std::string_view::npos;
}

bool has(const Strings& list, std::string_view item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

Strings split(std::string_view text, char separator) {
  Strings pieces;
  for (std::size_t end = 0; (end = text.find(separator)) != text.npos; text.remove_prefix(end + 1))
    pieces.emplace_back(text.substr(0, end));
  pieces.emplace_back(text);
  return pieces;
}

Strings split_list(std::string_view text, char separator) {
  Strings items;
  for (const std::string& piece : split(text, separator)) {
    if (!trim(piece).empty()) items.emplace_back(trim(piece));
  }
  return items;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  text = trim(text);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<bool> parse_bool(std::string_view text) {
  const std::string word = lower(trim(text));
  if (has({"true", "yes", "on", "1"}, word)) return true;
  if (has({"false", "no", "off", "0"}, word)) return false;
  return std::nullopt;
}

std::string to_hex(std::string_view bytes) { return boost::algorithm::hex_lower(cat(bytes)); }
std::string from_hex(std::string_view digits) { return boost::algorithm::unhex(cat(digits)); }

Character take_character(std::string_view& text) {
  const auto* end = text.begin();
  const char32_t code = boost::locale::utf::utf_traits<char>::decode(end, text.end());
  const bool valid = boost::locale::utf::is_valid_codepoint(code);
  const std::string_view bytes = text.substr(0, valid ? end - text.begin() : 1);
  text.remove_prefix(bytes.size());
  return {valid ? std::optional(code) : std::nullopt, bytes};
}

void append_utf8(std::string& text, char32_t code) {
  boost::locale::utf::utf_traits<char>::encode(code, std::back_inserter(text));
}

std::string counted(std::int64_t count, std::string_view noun) {
  return cat(count, " ", noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string abridged(Strings names, std::size_t most, std::size_t total) {
  total = std::max(total, names.size());
  names.resize(std::min(names.size(), most));
  return join(names, ", ") +
         (total > names.size() ? cat(" and ", total - names.size(), " more") : "");
}

std::string format_bytes(std::int64_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  std::array<char, 40> text{};
  std::snprintf(text.data(), text.size(), "%.1f %s", amount, kUnits[unit]);
  return text.data();
}

std::string format_table(const std::vector<Strings>& rows, std::string_view indent) {
  std::vector<std::size_t> widths;
  for (const Strings& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width(row[i]));
  }
  std::string table;
  for (const Strings& row : rows) {
    std::string line(indent);
    for (std::size_t i = 0; i < row.size(); ++i) {
      line.append(row[i]).append(widths[i] - width(row[i]) + 2, ' ');
    }
    table.append(line, 0, line.find_last_not_of(' ') + 1).push_back('\n');
  }
  return table;
}

std::size_t edit_distance(std::string_view left, std::string_view right) {
  std::vector rows(left.size() + 1, std::vector<std::size_t>(right.size() + 1));
  std::iota(rows[0].begin(), rows[0].end(), 0);
  for (std::size_t i = 1; i <= left.size(); ++i) {
    rows[i][0] = i;
    for (std::size_t j = 1; j <= right.size(); ++j) {
      const std::size_t replaced = rows[i - 1][j - 1] + (left[i - 1] == right[j - 1] ? 0 : 1);
      rows[i][j] = std::min({replaced, rows[i - 1][j] + 1, rows[i][j - 1] + 1});
      if (i > 1 && j > 1 && left[i - 1] == right[j - 2] && left[i - 2] == right[j - 1])
        rows[i][j] = std::min(rows[i][j], rows[i - 2][j - 2] + 1);
    }
  }
  return rows.back().back();
}

std::string suggestion(std::string_view word, const Strings& candidates, std::string_view prefix) {
  word = word.substr(0, 100);
  const std::string* best = nullptr;
  std::size_t best_distance = std::max<std::size_t>(2, word.size() / 2) + 1;
  for (const std::string& candidate : candidates) {
    const bool abbreviates = word.size() > 2 && candidate.starts_with(word);
    const std::size_t distance = abbreviates ? 1 : edit_distance(word, candidate);
    if (distance < best_distance) {
      best = &candidate;
      best_distance = distance;
    }
  }
  return best == nullptr ? "" : cat(" Did you mean ", prefix, *best, "?");
}

/// How much of the text after an ESC belongs to its sequence: a colour or a cursor movement, a
/// title or a link, or a choice of character set.
static std::size_t rest_of_escape(std::string_view text) {
  if (text.empty()) return 0;
  const auto through = [&](std::size_t last) { return std::min(last, text.size() - 1) + 1; };
  if (text[0] == '[') return through(text.find_first_not_of("0123456789;:?", 1));
  if (text[0] == ']') return std::min(text.find_first_of("\a\x1b"), text.size());
  if (text[0] == '(' || text[0] == ')') return through(1);
  return contains("\\78=>", text.substr(0, 1)) ? 1 : 0;
}

std::string printable(std::string_view text, std::size_t max_bytes) {
  std::string result;
  while (!text.empty()) {
    const auto [code, bytes] = take_character(text);
    std::string_view shown = code ? bytes : "\uFFFD";
    if (code && is_control(*code)) shown = contains("\t\n", bytes) ? " " : "";
    if (code == '\x1b') text.remove_prefix(rest_of_escape(text));
    if (result.size() + shown.size() > max_bytes) break;
    result += shown;
  }
  return result;
}

std::string printable_lines(std::string_view text, std::size_t max_bytes) {
  std::string result;
  if (trim(text).empty()) return result;
  for (const std::string& line : split(trim(text), '\n')) {
    if (result.size() >= max_bytes) break;
    result += printable(line, max_bytes - result.size() - 1) + "\n";
  }
  return result;
}

std::string with_last_line(const std::string& text, std::string_view output) {
  const Strings lines = split_list(output, '\n');
  return lines.empty() ? text : cat(text, ": ", printable(lines.back(), 400));
}

std::string shell_quote(std::string_view word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || contains("_-+=./:,@%", std::string(1, static_cast<char>(c)));
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return std::string(word);
  return cat("'", replace_all(word, "'", "'\\''"), "'");
}

std::string display_command(const Strings& words) {
  Strings quoted;
  for (const std::string& word : words) {
    const bool readable = printable(word, word.size()) == word;
    quoted.push_back(readable ? shell_quote(word) : escaped_word(word));
  }
  return join(quoted, " ");
}

}  // namespace psrun
