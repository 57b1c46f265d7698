#pragma once

#include <functional>

#include "ps/saves/disk.hpp"

namespace psrun::ps {

class PosixDisk : public Disk {
 public:
  // Is told what comes next, such as "writing /state/0.rows", in case that never ends.
  using Announce = std::function<void(const std::string&)>;

  explicit PosixDisk(Announce announce = [](const std::string&) {})
      : announce_(std::move(announce)) {}

  Path resolve(const Path& folder) override;
  bool exists(const Path& path) override;
  std::vector<std::string> list(const Path& folder) override;
  std::unique_ptr<File> open(const Path& path) override;
  std::unique_ptr<File> open_to_write(const Path& path, bool truncate) override;
  void make_folders(const Path& path) override;
  bool rename(const Path& from, const Path& to) override;
  void remove_all(const Path& path) override;
  void sync_folder(const Path& path) override;

 private:
  Announce announce_;
};

}  // namespace psrun::ps
