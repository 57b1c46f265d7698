#include "runtime/private_folder.hpp"

#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "base/text.hpp"

namespace psrun {

std::string make_private_folder(const Environment& environment) {
  constexpr std::size_t kMaxParentBytes = 70;  // A socket's whole path has 107.
  for (const std::string& parent :
       Strings{value_or(environment, "TMPDIR"), "/tmp", "/dev/shm", "/var/tmp"}) {
    if (!parent.starts_with('/') || parent.size() > kMaxParentBytes) continue;
    std::string path = parent + "/psrun-XXXXXX";
    if (::mkdtemp(path.data()) != nullptr) return path;
  }
  throw Error(kExitCannotGoOn,
              "cannot create a folder in /tmp; set TMPDIR to a writable folder "
              "with a short path");
}

std::string health_address_in(const std::string& path) { return cat("ipc://", path, "/health"); }

void remove_private_folder(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace psrun
