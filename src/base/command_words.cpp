#include "base/command_words.hpp"

#include <utility>

#include "base/error.hpp"

namespace psrun {
namespace {

Error needs_shell(char character, const std::string& origin) {
  return usage_error(cat(origin, ": no shell reads a command, so ",
                         character == '\n' ? "a second line" : cat("'", character, "'"),
                         " has no effect; quote it, or write [sh, -c, '...']"));
}

}  // namespace

Strings split_command(std::string_view command, const std::string& origin,
                      std::string_view refused) {
  command = trim(command);
  Strings words;
  bool in_word = false;
  const auto word = [&]() -> std::string& {
    return std::exchange(in_word, true) ? words.back() : words.emplace_back();
  };
  char quote = 0;
  for (std::size_t i = 0; i < command.size(); ++i) {
    const char character = command[i];
    const bool escapes = character == '\\' && i + 1 < command.size() && quote != '\'' &&
                         (quote == 0 || contains("\"\\$`\n", command.substr(i + 1, 1)));
    if (escapes) {
      if (command[++i] != '\n') word() += command[i];
    } else if (quote != 0 && character == quote) {
      quote = 0;
    } else if (quote == 0 && (character == '\'' || character == '"')) {
      quote = character;
      word();
    } else if (quote == 0 && contains(refused, command.substr(i, 1))) {
      throw needs_shell(character, origin);
    } else if (quote == 0 && contains(" \t\n", command.substr(i, 1))) {
      in_word = false;
    } else {
      word() += character;
    }
  }
  if (quote != 0) throw usage_error(cat(origin, ": a ", quote, " is never closed"));
  return words;
}

}  // namespace psrun
