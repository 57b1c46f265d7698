#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <cstdint>
#include <psrun/identity.hpp>
#include <string>
#include <utility>

namespace psrun::sdk_detail {

// Messages are sent only ten times a second, so each call of progress() is also stored in a file
// beside psrun's socket, where `psctl status` finds the last. The file is mapped, so that is free.
class ProgressFile {
 public:
  struct Content {
    uint64_t restart_count, done, total;
  };

  static std::string path(const std::string& folder, const std::string& name) {
    return folder + "/progress." + name;
  }

  ProgressFile() = default;
  ProgressFile(const ProgressFile&) = delete;
  ~ProgressFile() {
    if (content_ != nullptr) munmap(content_, sizeof(Content));
  }

  void store(uint64_t done, uint64_t total) {
    if (!std::exchange(opened_, true)) open();
    if (content_ != nullptr) *content_ = {restart_count_, done, total};
  }

 private:
  void open() {
    const std::string address = variable("PSRUN_HEALTH");
    if (!address.starts_with("ipc:///")) return;
    restart_count_ = number("PSRUN_RESTART_COUNT", 0);
    const std::string folder = address.substr(6, address.rfind('/') - 6);
    const int file =
        ::open(path(folder, variable("PSRUN_NAME")).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return;
    // A store into a hole would crash the process if the disk were full.
    if (posix_fallocate(file, 0, sizeof(Content)) == 0) {
      void* mapped = mmap(nullptr, sizeof(Content), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
      if (mapped != MAP_FAILED) content_ = static_cast<Content*>(mapped);
    }
    close(file);
  }

  Content* content_ = nullptr;
  uint64_t restart_count_ = 0;
  bool opened_ = false;
};

}  // namespace psrun::sdk_detail
