#pragma once

#include <filesystem>
#include <memory>

#include "ps/protocol/bytes.hpp"

namespace psrun::ps {

using Path = std::filesystem::path;

// A file of a save is missing, or is not as it was written.
struct Damaged : Error {
  using Error::Error;
};

class File {
 public:
  virtual ~File() = default;

  virtual uint64_t size() = 0;
  // False if the file ends too soon.
  virtual bool read(uint64_t offset, std::span<std::byte> bytes) = 0;
  virtual void write(uint64_t offset, Bytes bytes) = 0;
  // Returns once the bytes are on the disk.
  virtual void sync() = 0;
};

// What saves need of a file system. The simulator has one that stalls, fills up and loses power.
// Calls throw an Error that names the path.
class Disk {
 public:
  virtual ~Disk() = default;

  // The one absolute name of a folder, which need not exist.
  virtual Path resolve(const Path& folder) = 0;
  virtual bool exists(const Path& path) = 0;
  // No names if the folder does not exist.
  virtual std::vector<std::string> list(const Path& folder) = 0;
  // Null if the file does not exist.
  virtual std::unique_ptr<File> open(const Path& path) = 0;
  virtual std::unique_ptr<File> open_to_write(const Path& path, bool truncate) = 0;
  virtual void make_folders(const Path& path) = 0;
  // False if `from` does not exist.
  virtual bool rename(const Path& from, const Path& to) = 0;
  // Never fails: servers that share a folder race for the same files, and a leftover is harmless.
  virtual void remove_all(const Path& path) = 0;
  virtual void sync_folder(const Path& path) = 0;
};

}  // namespace psrun::ps
