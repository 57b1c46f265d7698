#pragma once

#include <cstdint>
#include <map>

namespace psrun {

/// The other end of each connected Unix socket of this network namespace. Both are inode numbers.
std::map<std::uint64_t, std::uint64_t> unix_peers();

}  // namespace psrun
