#include "runtime/fanout/input_relay.hpp"

#include <unistd.h>

#include <array>

#include "spawner/spawn.hpp"

namespace psrun {
namespace {

/// Twice this fits into a pipe.
constexpr std::size_t kPieceBytes = 16 << 10;

/// A piece is a line of hexadecimal digits with their top bits set. An empty one is the end.
std::string with_top_bits_flipped(std::string text) {
  for (char& byte : text) byte = static_cast<char>(byte ^ 0x80);
  return text;
}

}  // namespace

void InputSender::send_to(const Fd& node) {
  if (!input_) {
    // This process may not read a terminal, being in the background, and cannot poll a file.
    Pipe pipe = Pipe::open();
    spawn({{"/bin/cat"}, {}, STDIN_FILENO, pipe.write.get(), STDERR_FILENO});
    input_ = std::move(pipe.read);
  }
  poller_.forget(input_.get());
  poller_.watch(input_.get(), [this, &node] {
    std::array<char, kPieceBytes> buffer;
    const std::size_t count =
        std::max<ssize_t>(::read(input_.get(), buffer.data(), buffer.size()), 0);
    write_all(node.get(), with_top_bits_flipped(to_hex({buffer.data(), count}) + "\n"));
    poller_.forget(input_.get());
  });
}

InputReceiver::InputReceiver(Poller& poller, Console& console)
    : poller_(poller), console_(console) {
  set_nonblocking(pipe_.write.get());
  console_.say(cat(kInputWantedMark));
}

void InputReceiver::take(std::string_view coded) {
  digits_ += with_top_bits_flipped(cat(coded));
  if (!digits_.ends_with('\n')) return;
  piece_ = from_hex(trim(std::exchange(digits_, {})));
  if (piece_.empty()) return poller_.close(pipe_.write);
  poller_.watch_for_room(pipe_.write.get(), [this] { pass_on(); });
}

void InputReceiver::pass_on() {
  piece_.erase(0, write_all(pipe_.write.get(), piece_));
  if (!piece_.empty()) return;
  poller_.forget(pipe_.write.get());
  console_.say(cat(kInputWantedMark));
}

}  // namespace psrun
