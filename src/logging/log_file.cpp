#include "logging/log_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/error.hpp"
#include "logging/messages.hpp"

namespace psrun {
namespace {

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

}  // namespace

void LogFile::create() const {
  if (!open_log(path_)) warn_once(path_);
}

void LogFile::open() {
  file_ = std::make_shared<Fd>(open_log(path_));
  if (!*file_) warn_once(path_);
  size_ = std::max<std::int64_t>(::lseek(file_->get(), 0, SEEK_END), 0);
}

std::vector<LogFile::Piece> LogFile::append(std::string_view bytes) {
  if (!file_ || !*file_) open();
  std::vector<Piece> pieces;
  while (max_bytes_ > 0 && size_ + std::ssize(bytes) > max_bytes_) {
    std::string_view fits = bytes.substr(0, std::max<std::int64_t>(max_bytes_ - size_, 0));
    // A line is cut only if it is longer than a whole file.
    const std::size_t line_end = fits.rfind('\n');
    if (line_end != fits.npos || size_ > 0) fits = fits.substr(0, line_end + 1);
    if (!fits.empty()) pieces.push_back(write(fits));
    bytes.remove_prefix(fits.size());
    if (size_ > 0) rotate();
  }
  if (!bytes.empty()) pieces.push_back(write(bytes));
  return pieces;
}

LogFile::Piece LogFile::write(std::string_view bytes) {
  const bool whole = write_all(file_->get(), bytes) == bytes.size();
  if (!whole) warn_once(path_);
  // Asked, not counted: someone may have truncated the file.
  size_ = std::max<std::int64_t>(::lseek(file_->get(), 0, whole ? SEEK_CUR : SEEK_END), 0);
  return {bytes, whole ? FileSpan{file_, size_ - std::ssize(bytes), size_} : FileSpan()};
}

void LogFile::rotate() {
  if (std::rename(path_.c_str(), rotated_name(path_).c_str()) == 0 || errno == ENOENT)
    return open();
  warn_once(rotated_name(path_));
  max_bytes_ = 0;
}

}  // namespace psrun
