#include "logging/capture.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/error.hpp"
#include "logging/messages.hpp"

namespace psrun {
namespace {

constexpr std::int64_t kTailBytes = 16 << 10;

void warn_once(const std::string& path) {
  static bool warned = false;
  const std::string why = errno_text(errno);
  if (std::exchange(warned, true)) return;
  log::warning(cat("cannot write ", shell_quote(path), ": ", why,
                   "; the job goes on, but its logs will have gaps"));
}

Fd open_log(const std::string& path) {
  return Fd(::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
}

std::string_view last_bytes(std::string_view text) {
  return text.substr(text.size() - std::min<std::size_t>(text.size(), kTailBytes));
}

}  // namespace

Capture::Capture(std::string path, std::int64_t max_bytes, Console& console, Console::Source source)
    : path_(std::move(path)), max_bytes_(max_bytes), console_(console), source_(std::move(source)) {
  // Only created for now: a descriptor would slow every spawn until the process prints.
  if (open_log(path_)) return;
  if (errno != ENOSPC && errno != EDQUOT) throw system_error("write " + shell_quote(path_));
  warn_once(path_);
}

void Capture::open() {
  written_ = {std::make_shared<Fd>(open_log(path_))};
  if (!*written_.file) return warn_once(path_);
  written_.begin = written_.end = ::lseek(written_.file->get(), 0, SEEK_END);
}

void Capture::add(std::string_view bytes) {
  if (!written_.file || !*written_.file) open();
  while (max_bytes_ > 0 && written_.end + std::ssize(bytes) > max_bytes_) {
    std::string_view fits = bytes.substr(0, std::max<std::int64_t>(max_bytes_ - written_.end, 0));
    // A line is cut only if it is longer than a whole file.
    const std::size_t line_end = fits.rfind('\n');
    if (line_end != fits.npos || written_.end > 0) fits = fits.substr(0, line_end + 1);
    append(fits);
    bytes.remove_prefix(fits.size());
    if (written_.end > 0) rotate();
  }
  append(bytes);
}

void Capture::append(std::string_view bytes) {
  if (bytes.empty()) return;
  const int fd = written_.file->get();
  FileSpan saved;
  if (write_all(fd, bytes) == bytes.size()) {
    // Asked, not counted: someone may have truncated the file.
    saved = {written_.file, 0, ::lseek(fd, 0, SEEK_CUR)};
    saved.begin = saved.end - std::ssize(bytes);
    written_.begin = std::min(written_.begin, saved.begin);
    written_.end = saved.end;
  } else {
    warn_once(path_);
    earlier_tail_ = last_bytes(tail().append(last_bytes(bytes)));
    written_.begin = written_.end = std::max<std::int64_t>(::lseek(fd, 0, SEEK_END), 0);
  }
  if (!source_) return;
  console_.show(source_, bytes, saved);
  unflushed_ = bytes.back() != '\n';
}

void Capture::rotate() {
  earlier_tail_ = tail();
  if (std::rename(path_.c_str(), rotated_name(path_).c_str()) != 0 && errno != ENOENT) {
    warn_once(rotated_name(path_));
    max_bytes_ = 0;
    return;
  }
  open();
}

void Capture::flush() {
  if (std::exchange(unflushed_, false)) console_.flush(source_);
}

void Capture::close() { written_.file.reset(); }

std::string Capture::tail() const {
  const std::int64_t begin = std::max(written_.begin, written_.end - kTailBytes);
  std::string text(written_.end - begin, '\0');
  if (!text.empty()) {
    const auto file = written_.file
                          ? written_.file
                          : std::make_shared<Fd>(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
    text.resize(std::max<ssize_t>(0, ::pread(file->get(), text.data(), text.size(), begin)));
  }
  return std::string(last_bytes(earlier_tail_ + text));
}

}  // namespace psrun
