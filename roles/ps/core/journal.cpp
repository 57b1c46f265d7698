#include "ps/core/journal.hpp"

#include <utility>

namespace psrun::ps {
namespace {

constexpr size_t kLeastRoom = 1 << 20;

}  // namespace

void Journal::put_bytes(const std::string& key, std::string value) {
  std::string& note = notes_[key];
  if (note == value) return;
  batch_ += packed(key, value);
  note = std::move(value);
}

std::optional<Remember> Journal::take_batch() {
  if (batch_.empty()) return std::nullopt;
  const std::string batch = std::exchange(batch_, {});
  if (batch.size() < room_) {
    room_ -= batch.size();
    return Remember{packed(batch)};
  }
  Remember all = whole();
  room_ = kLeastRoom + all.bytes.size();
  return all;
}

Remember Journal::whole() const {
  std::string all;
  for (const auto& [key, value] : notes_) all += packed(key, value);
  return {packed(all), true};
}

// The server may have been killed in the middle of the last batch.
void Journal::recall(Bytes record) {
  while (record.size() >= sizeof(uint64_t)) {
    const auto size = take<uint64_t>(record);
    if (size > record.size()) return;
    for (Bytes batch = take_bytes(record, size); !batch.empty();) {
      const auto key = take<std::string>(batch);
      notes_[key] = take<std::string>(batch);
    }
  }
}

}  // namespace psrun::ps
