#include "runtime/will.hpp"

#include <unistd.h>

#include "base/files.hpp"
#include "health/channel.hpp"

namespace psrun {

constexpr const char* kWill = "/will";

void keep_will(const std::string& folder, const Strings& endpoints, const std::string& farewell) {
  // On a full disk, no will is safer than an old one.
  if (!write_file_atomically(folder + kWill, cat(join(endpoints, ","), "\n", farewell)))
    ::unlink((folder + kWill).c_str());
}

bool execute_will(const std::string& folder, const ChannelKeys& keys) {
  const Strings lines = split(read_file(folder + kWill).value_or(""), '\n');
  if (lines.size() != 2) return false;
  send_and_hang_up(split_list(lines[0]), keys, lines[1]);
  return true;
}

}  // namespace psrun
