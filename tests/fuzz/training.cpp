// What `train` and the parameter server read.

#include <zlib.h>

#include <cmath>
#include <psrun/ps/server.hpp>
#include <thread>

#include "fuzz/memory_file.hpp"
#include "fuzz/targets.hpp"
#include "ps/core/server_core.hpp"
#include "ps/protocol/key_map.hpp"
#include "ps/saves/checksum.hpp"
#include "ps/saves/format1.hpp"
#include "ps/saves/manifest.hpp"
#include "ps/saves/posix_disk.hpp"
#include "ps/saves/row_file.hpp"
#include "train/checkpoint/snapshot.hpp"
#include "train/data/files.hpp"

namespace psrun::fuzz {
namespace {

/// A real server on loopback, and its one trainer.
class Job {
 public:
  ~Job() { client_.finish(); }

  ps::Client& client() { return client_; }

 private:
  ps::Server server_{Identity{.endpoint = "127.0.0.1:0", .servers = {""}}};
  std::jthread serving_{[this] { server_.run(); }};
  ps::Client client_{Identity{.servers = {server_.endpoint()}}};
};

/// Starting a job costs many times more than loading into it. One serves models of one width.
ps::Client& client_for(uint32_t factors) {
  static std::map<uint32_t, Job> jobs;
  static int uses = 0;
  if (jobs.size() > 8 || ++uses % 1000 == 0) jobs.clear();
  return jobs[factors].client();
}

bool rows(std::string_view input, const train::Layout& layout) {
  const MemoryFile file(input);
  const auto findings = std::make_shared<train::Findings>();
  try {
    const auto reader = train::read_files({file.path()}, layout, {}, findings);
    for (train::Row row; reader->next(row);) {
      const auto finite = [](const train::Feature& each) { return std::isfinite(each.value); };
      promise(std::ranges::all_of(row.features, finite), "values are finite");
      promise(row.weight >= 0 && std::isfinite(row.weight), "weights are finite, and not negative");
      const size_t columns = findings->columns.value_or(train::Columns()).features.size();
      if (columns > 0) {
        promise(row.features.size() >= columns && row.features.size() <= 2 * columns,
                "each cell gives one feature or two");
      } else {
        promise(std::ranges::adjacent_find(row.features, std::greater_equal(),
                                           &train::Feature::id) == row.features.end(),
                "ids rise");
      }
    }
  } catch (const std::runtime_error&) {
    return false;
  }
  const train::Columns columns = findings->columns.value_or(train::Columns());
  promise(!columns.hashed || train::columns_from(to_bytes(columns)) == columns,
          "columns can be saved");
  return true;
}

}  // namespace

bool libsvm(std::string_view input) { return rows(input, {.format = train::Format::kLibsvm}); }
bool libffm(std::string_view input) { return rows(input, {.format = train::Format::kLibffm}); }
bool criteo(std::string_view input) { return rows(input, {.format = train::Format::kCriteo}); }
bool csv(std::string_view input) { return rows(input, {.format = train::Format::kCsv}); }
bool any_format(std::string_view input) { return rows(input, {.scoring = true}); }

/// The input lacks the checksum, which no search would get right.
bool checkpoint(std::string_view input) {
  const auto checksum = static_cast<std::uint32_t>(
      crc32_z(0, reinterpret_cast<const Bytef*>(input.data()), input.size()));
  const MemoryFile file(cat(input, ps::as_text(ps::bytes_of(checksum))));
  try {
    const train::Snapshot snapshot(file.path());
    const uint32_t factors = snapshot.header().factors;
    snapshot.load_into(train::Model(client_for(factors), factors, {}, 0));
  } catch (const ps::Error& error) {
    throw std::logic_error(cat("a bad file is named, and reaches no server: ", error.what()));
  } catch (const std::runtime_error&) {
    return false;
  }
  return true;
}

/// In format 2 the manifest is made to agree with the input, which no search would get right.
bool saved_rows(std::string_view input) {
  const MemoryFile file(input);
  try {
    ps::Bytes header = ps::text_bytes(input);
    ps::take<std::uint64_t>(header);
    const bool is_old = ps::take<std::uint32_t>(header) == 1;
    ps::take<std::uint32_t>(header);
    const auto front = ps::text_bytes(input.substr(0, ps::take<std::uint64_t>(header)));
    const ps::Manifest save{.rows = {{input.size(), ps::checksum_at(front, ps::mix(0))}}};
    const auto saved = (is_old ? ps::read_format1 : ps::read_row_file)(
        ps::PosixDisk().open(file.path()), file.path(), save, 0);
    for (size_t index = 0; const ps::Section& section : saved->sections()) {
      if (section.rows > 0) saved->find(index, section.rows);
      if (section.are_removals) {
        saved->read(index++, [](auto, auto) {});
        continue;
      }
      ps::Shard shard({.width = section.width, .optimizer = {section.rule}, .max_rows = 2});
      saved->read(index++, [&](auto records, auto stamps) {
        for (size_t i = 0; i * section.record_floats() < records.size(); ++i) {
          shard.append(&records[i * section.record_floats()], section.spec(),
                       stamps.empty() ? ps::Stamp() : stamps[i]);
        }
      });
      shard.finish_appending();
      promise(shard.size() == std::min<uint64_t>(section.rows, 2), "all rows are read");
    }
  } catch (const ps::Error&) {
    return false;
  }
  return true;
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

/// Requests of two trainers. Each is a byte for the operation and one for the trainer, and then the
/// keys and the body, each after a byte that gives its length. All are about the table "t".
bool ps_requests(std::string_view input) {
  ps::ServerCore core({.trainer_count = 2, .server_count = 1}, 0, true);
  bool accepted = true;
  const std::function<void(ps::ServerEvent)> step = [&](ps::ServerEvent event) {
    for (const ps::ServerAction& action : core.step(std::move(event))) {
      // The disk is left out, since it would be written wherever the input says.
      if (std::holds_alternative<ps::DiskWork>(action)) step(ps::DiskResult{{ps::Status::kError}});
      const auto* reply = std::get_if<ps::Reply>(&action);
      const auto status = reply ? ps::unpacked<ps::Status>(reply->frame.bytes()) : ps::Status::kOk;
      accepted &= status == ps::Status::kOk || status == ps::Status::kWelcome;
    }
  };
  ps::Bytes rest = ps::text_bytes(input);
  const auto next_byte = [&] { return ps::take<std::uint8_t>(rest); };
  const auto next_part = [&] {
    return std::string(ps::as_text(ps::take_bytes(rest, next_byte())));
  };
  try {
    for (std::uint64_t sequence = 1; !rest.empty(); ++sequence) {
      const ps::Header header{.op = ps::Op{next_byte()},
                              .trainer = next_byte(),
                              .session = 1,
                              .sequence = sequence,
                              .table = ps::table_id("t")};
      const ps::Frame head(ps::packed(header) + next_part());
      step(ps::Requested{cat(header.trainer), {head, ps::Frame(next_part())}});
    }
  } catch (const ps::Error&) {
    return false;
  }
  return accepted;
}

}  // namespace psrun::fuzz
