#pragma once

#include <string>

namespace psrun {

/// Quoted for JSON that is written as text. Bytes that are not UTF-8 are replaced.
std::string json_string(const std::string& text);

}  // namespace psrun
