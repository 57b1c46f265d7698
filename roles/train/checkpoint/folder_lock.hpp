#pragma once

#include <chrono>
#include <string>

namespace psrun::train {

// Keeps other jobs out of a folder. The kernel ends the lock with its holder, however that dies.
class FolderLock {
 public:
  explicit FolderLock(const std::string& folder, std::chrono::seconds patience = {});
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  enum class Try { kLocked, kHeld, kRemoved };

  Try try_lock(const std::string& folder);

  std::string path_;  // Of a file, since NFS does not share a folder's own locks between hosts.
  int descriptor_ = -1;
};

}  // namespace psrun::train
