#include "logging/capture.hpp"

#include <algorithm>

namespace psrun {
namespace {

constexpr std::size_t kTailBytes = 16 << 10;
constexpr std::size_t kBurstsKept = 8;
constexpr Duration kPause = 50ms;

std::string_view last_bytes(std::string_view text, std::size_t most) {
  return text.substr(text.size() - std::min(text.size(), most));
}

}  // namespace

Capture::Capture(LogFile file, LogWriter& writer, Console& console, Sources sources)
    : file_(std::make_shared<LogFile>(std::move(file))),
      writer_(writer),
      console_(console),
      sources_(std::move(sources)) {
  writer_.post({[log = file_] { log->create(); }});
}

void Capture::add(std::string_view bytes, bool errors) {
  const Time now = monotonic_now();
  if (bursts_.empty() || (now - added_at_ > kPause && tail_.ends_with('\n'))) bursts_.push_back(0);
  if (bursts_.size() > kBurstsKept) bursts_.erase(bursts_.begin());
  added_at_ = now;
  bursts_.back() += bytes.size();
  tail_ += last_bytes(bytes, kTailBytes);
  if (tail_.size() > 2 * kTailBytes) tail_.erase(0, tail_.size() - kTailBytes);
  unflushed_ = true;

  struct Chunk {
    std::string bytes;
    std::vector<LogFile::Piece> pieces;
  };
  const auto chunk = std::make_shared<Chunk>(Chunk{std::string(bytes)});
  const auto show = [chunk, &console = console_,
                     source = sources_.at(errors ? 1 : 0)](bool written) {
    if (!source) return;
    if (!written) return console.show(source, chunk->bytes, {});
    for (const auto& [text, saved] : chunk->pieces) console.show(source, text, saved);
  };
  // A small chunk costs more than its bytes.
  writer_.post({[chunk, log = file_] { chunk->pieces = log->append(chunk->bytes); }, show,
                bytes.size() + 256});
}

void Capture::flush() {
  if (!std::exchange(unflushed_, false)) return;
  writer_.post({[log = file_] { log->close(); },
                [&console = console_, sources = sources_](bool) {
                  for (const Console::Source& source : sources) {
                    if (source) console.flush(source);
                  }
                }});
}

Strings Capture::tail() const {
  std::string_view rest = last_bytes(tail_, kTailBytes);
  Strings pieces;
  for (auto size = bursts_.rbegin(); size != bursts_.rend() && *size < rest.size(); ++size) {
    pieces.emplace(pieces.begin(), last_bytes(rest, *size));
    rest.remove_suffix(*size);
  }
  pieces.emplace(pieces.begin(), rest);
  return pieces;
}

}  // namespace psrun
