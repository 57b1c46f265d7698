#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace psrun {

using Strings = std::vector<std::string>;

/// Joins pieces of text and integers.
template <typename... Pieces>
std::string cat(const Pieces&... pieces) {
  std::string text;
  const auto append = [&text]<typename Piece>(const Piece& piece) {
    if constexpr (std::is_integral_v<Piece> && !std::is_same_v<Piece, char>) {
      text += std::to_string(piece);
    } else {
      text += piece;
    }
  };
  (append(pieces), ...);
  return text;
}

std::string_view trim(std::string_view text);
std::string lower(std::string_view text);
std::string upper(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
std::string join(const Strings& pieces, std::string_view separator);
bool contains(std::string_view text, std::string_view piece);
bool has(const Strings& list, std::string_view item);

/// Every piece between separators, empty ones included.
Strings split(std::string_view text, char separator);

/// A list as people type it: blanks around items and empty items are dropped.
Strings split_list(std::string_view text, char separator = ',');

std::optional<std::int64_t> parse_integer(std::string_view text);
std::optional<bool> parse_bool(std::string_view text);

std::string to_hex(std::string_view bytes);
std::string from_hex(std::string_view digits);  ///< Throws on anything but pairs of digits.

struct Character {
  std::optional<char32_t> code;  ///< None: one byte that is not UTF-8.
  std::string_view bytes;
};

/// Removes the first character of a text that is not empty.
Character take_character(std::string_view& text);
void append_utf8(std::string& text, char32_t code);

/// "1 server", "2 servers".
std::string counted(std::int64_t count, std::string_view noun);

/// "a, b, c and 7 more". `total` is for a list that has been cut short already.
std::string abridged(Strings names, std::size_t most = 6, std::size_t total = 0);

/// "1.5 MiB".
std::string format_bytes(std::int64_t bytes);

/// Rows with their columns aligned, a line each.
std::string format_table(const std::vector<Strings>& rows, std::string_view indent = "");

/// How many letters must be added, dropped, replaced or swapped to make one word of the other.
std::size_t edit_distance(std::string_view left, std::string_view right);

/// " Did you mean X?" for the candidate nearest to a mistyped word, or nothing if none is near.
std::string suggestion(std::string_view word, const Strings& candidates,
                       std::string_view prefix = "");

/// One line of valid UTF-8, without control characters or terminal escapes, cut to `max_bytes`.
std::string printable(std::string_view text, std::size_t max_bytes = 2000);

/// The same for each of several lines.
std::string printable_lines(std::string_view text, std::size_t max_bytes);

/// `text`, and after a colon the last line of `output`, if it has one.
std::string with_last_line(const std::string& text, std::string_view output);

/// A word that a POSIX shell reads back unchanged.
std::string shell_quote(std::string_view word);

/// A command on one printable line, ready to paste into bash.
std::string display_command(const Strings& words);

}  // namespace psrun
