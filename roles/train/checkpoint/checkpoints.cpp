#include "train/checkpoint/checkpoints.hpp"

#include <filesystem>

#include "train/checkpoint/atomic_file.hpp"
#include "train/checkpoint/continuity.hpp"

namespace psrun::train {
namespace {

constexpr std::string_view kPrefix = "checkpoint-";

// A file server keeps the lock of a host that has vanished for a while: NFS for 90 s.
constexpr std::chrono::minutes kOwnLockPatience{5};

std::string name_of(uint64_t number) {
  std::string digits = std::to_string(number);
  if (digits.size() < 6) digits.insert(0, 6 - digits.size(), '0');
  return std::string(kPrefix) + digits + ".bin";
}

}  // namespace

Checkpoints::Checkpoints(std::string folder) : folder_(std::move(folder)) {
  prepare_folder(folder_);
}

int Checkpoints::claim(const Identity& self) {
  const bool ours = self.restart_count > 0 && folder_mark(folder_, self);
  lock_.emplace(folder_, ours ? kOwnLockPatience : std::chrono::minutes(0));
  return mark_folder(folder_, self);
}

std::optional<Snapshot> Checkpoints::newest() {
  const auto numbers = numbers_newest_first();
  for (const uint64_t number : numbers) {
    try {
      Snapshot snapshot(path_of(number));
      last_sound_ = number;
      return snapshot;
    } catch (const DamagedFile& damage) {
      if (number == numbers.back()) {
        throw DamagedFile(damage.what() + std::string("; no sound checkpoint is left, so restore "
                                                      "one, or empty the folder to start again"));
      }
      std::fprintf(stderr, "warning: %s; trying an older one\n", damage.what());
    }
  }
  return std::nullopt;
}

std::string Checkpoints::save(const SnapshotHeader& header, const Origin& origin,
                              const Columns& columns, Model& model) {
  const auto older = numbers_newest_first();
  const uint64_t number = older.empty() ? 1 : older.front() + 1;
  Snapshot::save(path_of(number), header, origin, columns, model);
  for (const uint64_t old : older) {
    if (old < last_sound_) std::remove(path_of(old).c_str());
  }
  last_sound_ = number;
  return path_of(number);
}

std::vector<uint64_t> Checkpoints::numbers_newest_first() const {
  std::vector<uint64_t> numbers;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix)) continue;
    const uint64_t number = std::strtoull(&name[kPrefix.size()], nullptr, 10);
    if (name == name_of(number)) numbers.push_back(number);
  }
  std::ranges::sort(numbers, std::greater());
  return numbers;
}

std::string Checkpoints::path_of(uint64_t number) const {
  return std::filesystem::path(folder_) / name_of(number);
}

}  // namespace psrun::train
