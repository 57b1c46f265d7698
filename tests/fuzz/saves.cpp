// The files of a save.

#include "fuzz/memory_file.hpp"
#include "fuzz/targets.hpp"
#include "ps/protocol/key_map.hpp"
#include "ps/saves/chain.hpp"
#include "ps/saves/checksum.hpp"
#include "ps/saves/format1.hpp"
#include "ps/saves/manifest.hpp"
#include "ps/saves/posix_disk.hpp"
#include "ps/saves/row_file.hpp"

namespace psrun::fuzz {
namespace {

/// In format 2 the manifest is made to agree with the bytes, which no search would get right.
std::unique_ptr<ps::SavedRows> open_row_file(ps::Bytes bytes, std::uint64_t token) {
  const MemoryFile file(ps::as_text(bytes));
  ps::Bytes header = bytes;
  ps::take<std::uint64_t>(header);
  const bool is_old = ps::take<std::uint32_t>(header) == 1;
  ps::take<std::uint32_t>(header);
  const auto front = bytes.first(std::min(ps::take<std::uint64_t>(header), bytes.size()));
  const ps::Manifest save{.token = token,
                          .rows = {{bytes.size(), ps::checksum_at(front, ps::mix(token))}}};
  return (is_old ? ps::read_format1 : ps::read_row_file)(ps::PosixDisk().open(file.path()),
                                                         file.path(), save, 0);
}

/// Gives the number of rows that were read.
std::uint64_t load_section(ps::SavedRows& saved, size_t index) {
  const ps::Section& section = saved.sections()[index];
  if (section.rows > 0) saved.find(index, section.rows);
  if (section.are_removals) {
    saved.read(index, [](auto, auto) {});
    return section.rows;
  }
  std::uint64_t count = 0;
  ps::Shard shard({.width = section.width, .optimizer = {section.rule}, .max_rows = 2});
  saved.read(index, [&](auto records, auto stamps) {
    for (size_t i = 0; i * section.record_floats() < records.size(); ++i, ++count) {
      shard.append(&records[i * section.record_floats()], section.spec(),
                   stamps.empty() ? ps::Stamp() : stamps[i]);
    }
  });
  shard.finish_appending();
  promise(shard.size() == std::min<std::uint64_t>(count, 2), "a table keeps to its limit");
  return count;
}

}  // namespace

bool saved_rows(std::string_view input) try {
  const auto saved = open_row_file(ps::text_bytes(input), 0);
  for (size_t i = 0; i < saved->sections().size(); ++i)
    promise(load_section(*saved, i) == saved->sections()[i].rows, "all rows are read");
  return true;
} catch (const ps::Error&) {
  return false;
}

/// A full save's row file, and then those of the incremental saves on top of it. Each comes after
/// eight bytes of token and two of size.
bool save_chain(std::string_view input) try {
  std::unique_ptr<ps::SavedRows> chain;
  ps::Bytes rest = ps::text_bytes(input);
  do {
    const auto token = ps::take<std::uint64_t>(rest);
    auto file = open_row_file(ps::take_bytes(rest, ps::take<std::uint16_t>(rest)), token);
    chain = chain ? ps::lay_over(std::move(file), std::move(chain), "file") : std::move(file);
  } while (!rest.empty());
  for (size_t i = 0; i < chain->sections().size(); ++i) load_section(*chain, i);
  return true;
} catch (const ps::Error&) {
  return false;
}

/// The input lacks the line with the checksum.
bool manifest(std::string_view input) {
  const std::string text =
      cat(input, "checksum ", ps::token_text(ps::checksum_at(ps::text_bytes(input), 0)), "\n");
  try {
    const ps::Manifest save = ps::parse_manifest(text, "manifest");
    promise(save.format == 1 || ps::to_text(save) == text, "it is written as it was read");
  } catch (const ps::Error&) {
    return false;
  }
  return true;
}

}  // namespace psrun::fuzz
