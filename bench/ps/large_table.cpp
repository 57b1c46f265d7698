// A large table: the longest wait and the memory while it grows, and its save and load beside a
// plain copy of the saved files. A tenth of the rows comes first, to show how they grow.
//
//   large_table NEW_FOLDER [ROWS]
#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "job.hpp"

namespace psrun::bench {
namespace {

namespace fs = std::filesystem;

constexpr ps::TableSpec kSpec{16, {ps::Rule::kSgd}};
constexpr size_t kStepKeys = 10'000;
constexpr size_t kRowsBetweenLooks = 500'000;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void fill(const Job& job, ps::Client& client, const ps::TableSpec& spec, size_t rows) {
  const ps::Table table = client.table("rows", spec);
  const double empty_bytes = job.servers_resident_bytes();
  const std::vector<float> gradients(kStepKeys * spec.width, 1);
  std::vector<ps::Key> keys(kStepKeys);
  std::vector<double> waits;
  double most_bytes = 0;
  for (size_t done = 0; done < rows; done += kStepKeys) {
    std::iota(keys.begin(), keys.end(), done);
    waits.push_back(seconds_of([&] { client.push(table, keys, gradients); }));
    // In a small table the servers' buffers would count for more than its index.
    if (done < rows / 2 || done % kRowsBetweenLooks != 0) continue;
    most_bytes = std::max(most_bytes, (job.servers_resident_bytes() - empty_bytes) / done);
  }
  std::printf("  filling                  %6.2f s\n", std::reduce(waits.begin(), waits.end()));
  std::printf("  the longest push         %6.1f ms\n", 1e3 * std::ranges::max(waits));
  std::printf("  a row beyond its values  %6.1f bytes at most\n",
              most_bytes - spec.stored_width() * sizeof(float));
}

void grow(size_t rows, const ps::TableSpec& spec) {
  Job job(1, 1);
  job.sum_of([&](ps::Client& client, int) { return fill(job, client, spec, rows), 0; });
}

void load(const fs::path& folder, size_t rows, int servers) {
  Job(servers, 1).sum_of([&](ps::Client& client, int) {
    const ps::Table table = client.table("rows", kSpec);
    const double seconds = seconds_of([&] { client.load(folder).value(); });
    if (client.row_count(table) != rows) throw std::runtime_error("rows were lost");
    std::printf("  load on %d servers        %6.2f s\n", servers, seconds);
    return 0;
  });
}

// A process for each file, and onto the disk, as a save does it.
void copy(const fs::path& folder, const char* when) {
  std::vector<fs::path> files;
  for (const fs::path& file : fs::recursive_directory_iterator(folder)) {
    if (file.extension() == ".rows") files.push_back(file);
  }
  const auto copy_one = [&](int i) {
    const std::string target = files[i].string() + ".copy";
    fs::copy_file(files[i], target);
    return fsync(open(target.c_str(), O_RDONLY));
  };
  const double seconds = seconds_of([&] { Crew().sum_of(files.size(), copy_one); });
  std::printf("  copy, %-18s %6.2f s\n", when, seconds);
  for (const fs::path& file : files) fs::remove(file.string() + ".copy");
}

// The page cache grows for both, which in a virtual machine costs more than using freed pages.
void fill_save_and_copy(const fs::path& folder, size_t rows) {
  Job job(2, 1);
  job.sum_of([&](ps::Client& client, int) {
    fill(job, client, kSpec, rows);
    std::printf("  save from 2 servers      %6.2f s\n", seconds_of([&] { client.save(folder); }));
    return 0;
  });
  copy(folder, "right after it");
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
    std::printf("%zu rows on one server\n", rows);
    grow(rows, kSpec);
    std::printf("%zu rows on one server, in a table that evicts\n", rows);
    grow(rows, {.width = kSpec.width, .optimizer = kSpec.optimizer, .max_rows = rows});
    std::printf("%zu rows on two servers\n", rows);
    fill_save_and_copy(folder, rows);
    for (const int servers : {2, 3}) load(folder, rows, servers);
    copy(folder, "after the loads");
    fs::remove_all(folder);
  }
}
