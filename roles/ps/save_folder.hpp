#pragma once

#include <filesystem>

#include "ps/shard_file.hpp"

namespace psrun::ps {

// One server's view of a save's folder, which other servers may or may not share. A save is a file
// TOKEN.SERVER.rows for each server, and counts once the manifest names its token. A folder that is
// new is filled under another name, so that it too appears whole.
class SaveFolder {
 public:
  explicit SaveFolder(const std::filesystem::path& path);

  SaveId find() const;
  std::filesystem::path shard_file(SaveId save, uint32_t server) const;

  void write(SaveId save, uint32_t server, const LocalTables& tables) const;
  void commit(SaveId save) const;  // One server at a time.
  void discard(SaveId save) const { remove_files(save, true); }
  void sweep_all_but(SaveId save) const { remove_files(save, false); }

 private:
  std::filesystem::path unfinished(SaveId save) const;
  void remove_files(SaveId save, bool its_own) const;

  std::filesystem::path path_;
};

}  // namespace psrun::ps
