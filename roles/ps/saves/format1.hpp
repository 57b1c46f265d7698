// Reads a row file of format 1: a header, and then sections. A section is a head, the table's name,
// a checksum, blocks of up to 1 MiB of records, each followed by the records' ages if there are
// any, and another checksum. Both run from the start of the section.
//
// The save's `extra` lies in a table of its own, after its length in eight bytes.
#pragma once

#include "ps/saves/saved_rows.hpp"

namespace psrun::ps {

std::unique_ptr<SavedRows> read_format1(std::unique_ptr<File> file, const Path& path,
                                        const Manifest& save, uint32_t server);

inline bool holds_extra(const Manifest& save, const Section& section) {
  return save.format == 1 && section.table == "psrun.extra";
}

}  // namespace psrun::ps
