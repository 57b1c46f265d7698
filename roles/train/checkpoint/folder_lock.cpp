#include "train/checkpoint/folder_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <psrun/sdk.hpp>
#include <system_error>
#include <thread>

namespace psrun::train {

FolderLock::FolderLock(const std::string& folder, std::chrono::seconds patience)
    : path_(folder + "/.lock") {
  constexpr std::chrono::milliseconds kPause{100};
  std::chrono::milliseconds waited{0};
  for (Try result; (result = try_lock(folder)) != Try::kLocked;) {
    close(descriptor_);
    if (result == Try::kRemoved) continue;
    if (waited >= patience) {
      throw std::runtime_error(folder +
                               " is in use by another train job; stop that one, or give "
                               "another --checkpoint_dir");
    }
    if (waited.count() == 0) std::printf("waiting for the lock on %s\n", folder.c_str());
    std::this_thread::sleep_for(kPause);
    waited += kPause;
    beat();
  }
}

FolderLock::~FolderLock() {
  unlink(path_.c_str());
  close(descriptor_);
}

// The last holder may remove the file after it is opened here.
FolderLock::Try FolderLock::try_lock(const std::string& folder) {
  descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
  }
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return Try::kHeld;
    std::fprintf(stderr, "warning: cannot lock %s (%s); keep other jobs out of it\n",
                 folder.c_str(), std::strerror(errno));
    return Try::kLocked;
  }
  struct stat opened {};
  struct stat named {};
  fstat(descriptor_, &opened);
  const bool same = stat(path_.c_str(), &named) == 0 && named.st_ino == opened.st_ino;
  return same ? Try::kLocked : Try::kRemoved;
}

}  // namespace psrun::train
