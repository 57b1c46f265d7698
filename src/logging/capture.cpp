#include "logging/capture.hpp"

#include <algorithm>

namespace psrun {

Capture::Capture(LogFile file, LogWriter& writer, Console& console, Sources sources)
    : file_(std::make_shared<LogFile>(std::move(file))),
      writer_(writer),
      console_(console),
      sources_(std::move(sources)) {
  writer_.post_for_later({[log = file_] { log->create(); }});  // With the event of its start.
}

void Capture::add(std::string_view bytes, bool errors) {
  tail_.add(monotonic_now(), bytes);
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

}  // namespace psrun
