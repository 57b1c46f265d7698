#include "train/folder_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <system_error>

namespace psrun::train {

FolderLock::FolderLock(const std::string& folder) : path_(folder + "/.lock") {
  while (!try_lock(folder)) close(descriptor_);
}

FolderLock::~FolderLock() {
  unlink(path_.c_str());
  close(descriptor_);
}

// False if the last holder removed the file after it was opened here.
bool FolderLock::try_lock(const std::string& folder) {
  descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
  }
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) {
      close(descriptor_);
      throw std::runtime_error(folder +
                               " is in use by another train job; stop that one, or give "
                               "another --checkpoint_dir");
    }
    std::fprintf(stderr, "warning: cannot lock %s (%s); keep other jobs out of it\n",
                 folder.c_str(), std::strerror(errno));
    return true;
  }
  struct stat opened {};
  struct stat named {};
  fstat(descriptor_, &opened);
  return stat(path_.c_str(), &named) == 0 && named.st_ino == opened.st_ino;
}

}  // namespace psrun::train
