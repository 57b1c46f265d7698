#pragma once

// YAML as a tree of texts. yaml-cpp's own tree forgets how `null` was spelt, ignores merge keys
// and bounds neither nesting nor aliases, so this one is built from its parser's events.

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace psrun {

constexpr std::size_t kMaxYamlDepth = 16;

/// What all aliases together may add: the bytes of their keys and values, and 16 more for each.
constexpr std::size_t kMaxYamlAliasBytes = 1 << 20;

struct YamlNode {
  enum class Kind : std::uint8_t { kNothing, kText, kList, kMap };

  Kind kind = Kind::kNothing;
  std::string key;  ///< Set in the children of a map, where it is unique.
  int line = 1;     ///< Of its key, if it has one.
  std::string text;
  std::vector<YamlNode> children;
};

/// A usage error that begins with "path:line: ".
Error error_at(const std::string& path, int line, const std::string& problem);

/// One document, with aliases and merge keys resolved. Throws error_at().
YamlNode parse_yaml(const std::string& text, const std::string& path);

}  // namespace psrun
