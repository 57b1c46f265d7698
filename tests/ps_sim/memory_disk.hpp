#pragma once

#include <functional>
#include <map>

#include "ps/saves/disk.hpp"

namespace psrun::ps::sim {

// A file system in memory.
struct Volume {
  struct Content {
    std::string bytes;
    std::string synced;  // What a power cut leaves.
  };

  size_t used() const;
  Volume copy() const;
  void cut_power();

  std::map<std::string, std::shared_ptr<Content>> entries{{"/", nullptr}};  // Null for a folder.
  size_t capacity = SIZE_MAX;
};

// One process's use of a volume. Before each operation it calls `pause`, in which anything may
// happen.
class MemoryDisk : public Disk {
 public:
  MemoryDisk(Volume& volume, std::function<void()> pause)
      : volume_(volume), pause_(std::move(pause)) {}

  Path resolve(const Path& folder) override { return folder; }
  bool exists(const Path& path) override;
  std::vector<std::string> list(const Path& folder) override;
  std::unique_ptr<File> open(const Path& path) override;
  std::unique_ptr<File> open_to_write(const Path& path, bool truncate) override;
  void make_folders(const Path& path) override;
  bool rename(const Path& from, const Path& to) override;
  void remove_all(const Path& path) override;
  void sync_folder(const Path& /*path*/) override { pause_(); }

 private:
  std::vector<std::string> tree(const std::string& path) const;

  Volume& volume_;
  std::function<void()> pause_;
};

}  // namespace psrun::ps::sim
