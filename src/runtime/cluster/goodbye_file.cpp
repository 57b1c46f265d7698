#include "runtime/cluster/goodbye_file.hpp"

#include <unistd.h>

#include "base/files.hpp"
#include "health/channel.hpp"

namespace psrun {

constexpr const char* kFile = "/goodbye";

void keep_goodbye(const std::string& folder, const Strings& endpoints, const std::string& goodbye) {
  // On a full disk, no goodbye is safer than an old one.
  if (!write_file_atomically(folder + kFile, cat(join(endpoints, ","), "\n", goodbye)))
    ::unlink((folder + kFile).c_str());
}

bool send_kept_goodbye(const std::string& folder, const ChannelKeys& keys) {
  const Strings lines = split(read_file(folder + kFile).value_or(""), '\n');
  if (lines.size() != 2) return false;
  send_and_hang_up(split_list(lines[0]), keys, lines[1]);
  return true;
}

}  // namespace psrun
