// What `train` reads.

#include <zlib.h>

#include <cmath>
#include <psrun/ps/server.hpp>
#include <thread>

#include "fuzz/memory_file.hpp"
#include "fuzz/targets.hpp"
#include "ps/protocol/bytes.hpp"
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

}  // namespace psrun::fuzz
