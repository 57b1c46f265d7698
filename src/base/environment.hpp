#pragma once

#include <map>
#include <string>

namespace psrun {

using Environment = std::map<std::string, std::string>;

Environment current_environment();

inline std::string value_or(const Environment& environment, const std::string& name,
                            const std::string& fallback = "") {
  const auto found = environment.find(name);
  return found == environment.end() ? fallback : found->second;
}

}  // namespace psrun
