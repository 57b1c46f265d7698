// The memory of a large table, and its save and load beside a plain copy of the saved files.
// A tenth of the rows comes first, to show how they grow.
//
//   large_table NEW_FOLDER [ROWS]
#include <fcntl.h>

#include <filesystem>
#include <numeric>

#include "job.hpp"

namespace psrun::bench {
namespace {

namespace fs = std::filesystem;

constexpr ps::TableSpec kSpec{16, {ps::Rule::kSgd}};
constexpr size_t kStepKeys = 100'000;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void fill_and_save(const fs::path& folder, size_t rows) {
  Job job(2, 1);
  job.sum_of([&](ps::Client& client, int) {
    const ps::Table table = client.table("rows", kSpec);
    std::vector<ps::Key> keys;
    for (size_t first = 0; first < rows; first += kStepKeys) {
      keys.resize(std::min(kStepKeys, rows - first));
      std::iota(keys.begin(), keys.end(), first);
      client.push(table, keys, std::vector<float>(keys.size() * kSpec.width, 1));
    }
    std::printf("a row beyond its values  %5.1f bytes\n",
                job.servers_resident_bytes() / rows - kSpec.stored_width() * sizeof(float));
    std::printf("save from 2 servers      %5.1f s\n", seconds_of([&] { client.save(folder); }));
    return 0;
  });
}

void load(const fs::path& folder, size_t rows, int servers) {
  Job(servers, 1).sum_of([&](ps::Client& client, int) {
    const ps::Table table = client.table("rows", kSpec);
    const double seconds = seconds_of([&] { client.load(folder).value(); });
    if (client.row_count(table) != rows) throw std::runtime_error("rows were lost");
    std::printf("load on %d servers        %5.1f s\n", servers, seconds);
    return 0;
  });
}

// A process for each file, and onto the disk, as a save does it.
void copy(const fs::path& folder) {
  const std::vector<fs::path> files(fs::directory_iterator(folder), {});
  const auto copy_one = [&](int i) {
    const std::string target = files[i].string() + ".copy";
    fs::copy_file(files[i], target);
    return fsync(open(target.c_str(), O_RDONLY));
  };
  const double seconds = seconds_of([&] { Crew().sum_of(files.size(), copy_one); });
  std::printf("copy of the files        %5.1f s\n", seconds);
}

}  // namespace
}  // namespace psrun::bench

int main(int argc, char** argv) {
  using namespace psrun::bench;
  if (argc < 2 || fs::exists(argv[1])) {
    std::fputs("usage: large_table NEW_FOLDER [ROWS]\n", stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const fs::path folder = argv[1];
  const size_t most = argc > 2 ? std::stoul(argv[2]) : 50'000'000;
  for (const size_t rows : {most / 10, most}) {
    std::printf("%zu rows\n", rows);
    fill_and_save(folder, rows);
    for (const int servers : {2, 3}) load(folder, rows, servers);
    copy(folder);
    fs::remove_all(folder);
  }
}
