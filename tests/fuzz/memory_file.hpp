#pragma once

#include <sys/mman.h>

#include "base/files.hpp"

namespace psrun::fuzz {

/// For parsers that take a path.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view content) { write_all(fd_.get(), content); }
  std::string path() const { return cat("/proc/self/fd/", fd_.get()); }

 private:
  Fd fd_{::memfd_create("sample", MFD_CLOEXEC)};
};

}  // namespace psrun::fuzz
