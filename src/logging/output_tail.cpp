#include "logging/output_tail.hpp"

#include <cstring>

namespace psrun {
namespace {

constexpr std::size_t kTailBytes = 32 << 10;
constexpr std::size_t kBytesAtEachEndOfLine = 1 << 10;
constexpr std::size_t kBurstsKept = 8;
constexpr Duration kPause = 50ms;

/// The last lines that fit into `room`, which they use up.
std::string last_lines(std::string_view text, std::size_t& room) {
  std::vector<std::string_view> pieces;
  const auto keep = [&](std::string_view piece) {
    pieces.push_back(piece);
    room -= std::min(room, piece.size());
  };
  while (!text.empty() && room > 0) {
    const auto* newline = static_cast<const char*>(::memrchr(text.data(), '\n', text.size() - 1));
    std::string_view line = text.substr(newline == nullptr ? 0 : newline + 1 - text.data());
    text.remove_suffix(line.size());
    if (line.size() > 2 * kBytesAtEachEndOfLine) {
      keep(line.substr(line.size() - kBytesAtEachEndOfLine));
      line = line.substr(0, kBytesAtEachEndOfLine);
    }
    keep(line);
  }
  std::string kept;
  for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) kept += *piece;
  return kept;
}

}  // namespace

void OutputTail::add(Time now, std::string_view bytes) {
  // Of a flood, only the end is copied.
  if (std::size_t room = kTailBytes; bytes.size() >= 2 * kTailBytes) {
    if (std::string end = last_lines(bytes, room); room == 0) {
      bursts_ = {std::move(end)};
      size_ = kTailBytes;
      added_at_ = now;
      return;
    }
  }
  if (bursts_.empty() || (now - added_at_ > kPause && bursts_.back().ends_with('\n')))
    bursts_.emplace_back();
  if (bursts_.size() > kBurstsKept) {
    bursts_[0] += bursts_[1];
    bursts_.erase(bursts_.begin() + 1);
  }
  added_at_ = now;
  bursts_.back() += bytes;
  size_ += bytes.size();
  if (size_ < 3 * kTailBytes) return;
  bursts_ = bursts();
  size_ = kTailBytes;
}

Strings OutputTail::bursts() const {
  Strings kept;
  std::size_t room = kTailBytes;
  for (auto burst = bursts_.rbegin(); burst != bursts_.rend() && room > 0; ++burst)
    kept.insert(kept.begin(), last_lines(*burst, room));
  return kept;
}

}  // namespace psrun
