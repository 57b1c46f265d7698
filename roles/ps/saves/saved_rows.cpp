#include "ps/saves/saved_rows.hpp"

#include "ps/saves/chain.hpp"
#include "ps/saves/format1.hpp"
#include "ps/saves/manifest.hpp"
#include "ps/saves/row_file.hpp"

namespace psrun::ps {

std::unique_ptr<File> open_saved(Disk& disk, const Path& path) {
  auto file = disk.open(path);
  if (file) return file;
  throw Damaged(path.string() +
                " is missing; use a folder that all hosts share, or copy the file there");
}

std::unique_ptr<SavedRows> open_rows(Disk& disk, const Path& folder, const Manifest& save,
                                     uint32_t server) {
  const Path path = folder / row_file_name(save, server);
  if (save.format == 1) return read_format1(open_saved(disk, path), path, save, server);
  auto file = read_row_file(open_saved(disk, path), path, save, server);
  if (save.parent.empty()) return file;
  const Path older = (folder / "").parent_path().parent_path() / save.parent;
  const Manifest parent = read_manifest(disk, older);
  // Numbers fall along a chain, so it ends.
  if (parent.token != generation_token(save.parent) || parent.rows.size() != save.rows.size() ||
      generation_number(parent.parent) >= generation_number(save.parent)) {
    throw_damaged(older / kManifestFile);
  }
  return lay_over(std::move(file), open_rows(disk, older, parent, server), path);
}

}  // namespace psrun::ps
