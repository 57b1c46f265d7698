#pragma once

#include "ps/saves/saved_rows.hpp"

namespace psrun::ps {

// One server's view of a save's folder, which other servers and other jobs may or may not share.
//
// A save is written into a draft, a hidden folder, and is committed by renaming that to a
// generation. Whoever begins a save takes away all other drafts. So of two that save at once only
// one can commit, and a server whose draft is still there knows that nobody has begun since.
class SaveFolder {
 public:
  SaveFolder(Disk& disk, const Path& path, Seat seat = {});

  const Path& path() const { return path_; }
  // Where a save's files are. On disks of their own, some servers may have yet to commit it.
  Path place_of(const Manifest& save) const;
  Survey survey() const;

  // Refuses, and removes nothing, if the folder has since become a later attempt's or another
  // job's. `visit` is null if this attempt has neither loaded nor saved here.
  void prepare(const Manifest& save, const Visit* visit) const;

  void remove_all_but(const Manifest& save, const std::vector<std::string>& keep) const;
  FileEntry write_rows(const Manifest& save, const std::vector<const LocalTable*>& tables) const;
  void write_extra(const Manifest& save, uint64_t offset, std::string_view piece) const;
  void seal(const Manifest& save) const;
  void commit(const Manifest& save) const;
  void find_all_rows(const Manifest& save) const;
  void discard(const Manifest& save) const;

 private:
  std::vector<Generation> generations() const;
  Generation examine(const std::string& name, uint64_t number) const;
  uint64_t count_files(const Manifest& save) const;
  std::string outside_prefix() const;
  Path draft(const Manifest& save) const;
  std::vector<std::string> drafts() const;
  void check_right_to_save(const Survey& found, const Manifest& save, const Visit* visit) const;
  Path live_draft(const Manifest& save) const;
  [[noreturn]] void refuse(const std::string& why) const;

  Disk& disk_;
  Path path_;
  Seat seat_;
};

}  // namespace psrun::ps
