// A row file of format 2:
//
//     FileHeader | SectionHead and table name, for each section | the sections' blocks
//
// The manifest has the checksum of all that comes before the blocks. A block is up to 4 KiB of
// records, their stamps if the table evicts, and a checksum, whose seed is the save's token and the
// block's place. So a block can be checked alone, and fits nowhere else.
//
// A section's records are sorted by their keys' hashes, and all blocks but the last are full. So a
// key can be found by bisection without reading the rest, and a server's share of them is together.
//
// In an incremental save, a section may have only the rows that have changed since the parent. It
// is then followed by one with the keys that were removed.
#pragma once

#include "ps/saves/saved_rows.hpp"

namespace psrun::ps {

// Returns once the file is on the disk.
FileEntry write_row_file(File& file, const Manifest& save, uint32_t server,
                         const std::vector<const LocalTable*>& tables);

std::unique_ptr<SavedRows> read_row_file(std::unique_ptr<File> file, const Path& path,
                                         const Manifest& save, uint32_t server);

}  // namespace psrun::ps
