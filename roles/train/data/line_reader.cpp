#include "train/data/line_reader.hpp"

#include <zlib.h>

#include <cstring>
#include <stdexcept>
#include <system_error>

namespace psrun::train {
namespace {

constexpr size_t kReadBytes = 1 << 17;
constexpr size_t kMaxRowBytes = 16 << 20;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

}  // namespace

LineReader::LineReader(std::string path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  if (!file_) throw std::system_error(errno, std::generic_category(), "cannot read " + path_);
}

bool LineReader::next(std::string_view& line) {
  row_number_ = number_ + 1;
  row_bytes_ = 0;
  if (!continue_row(line)) return false;
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return true;
}

bool LineReader::next_with_content(std::string_view& line) {
  while (next(line)) {
    const size_t first = line.find_first_not_of(" \t");
    if (first != std::string_view::npos && line[first] != '#') return true;
  }
  line = {};
  return false;
}

bool LineReader::continue_row(std::string_view& line) {
  ++number_;
  if (start_ == buffer_.size() && !refill()) return false;
  if (after_return_ && buffer_[start_] == '\n') ++start_;
  size_t length = 0;
  do {
    length += std::strcspn(&buffer_[start_ + length], "\r\n");
    if (row_bytes_ + length > kMaxRowBytes) {
      fail(row_bytes_ > 0 ? "a quote is not closed within 16 MiB"
                          : "the line is longer than 16 MiB");
    }
  } while (start_ + length == buffer_.size() && refill());

  const size_t end = start_ + length;
  const bool last = end == buffer_.size();
  if (!last && buffer_[end] == '\0') fail("not text; unpack the file, or save it as UTF-8");
  line = std::string_view(buffer_).substr(start_, length);
  row_bytes_ += length + 1;
  after_return_ = buffer_[end] == '\r';
  start_ = last ? end : end + 1;
  return !last || length > 0;
}

std::string LineReader::where() const { return path_ + ":" + std::to_string(row_number_) + ": "; }

void LineReader::fail(const std::string& problem) const {
  throw std::runtime_error(where() + problem);
}

bool LineReader::refill() {
  buffer_.erase(0, start_);
  start_ = 0;
  const size_t kept = buffer_.size();
  buffer_.resize(kept + kReadBytes);
  const int got = gzread(file_.get(), &buffer_[kept], kReadBytes);
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) fail(std::strerror(errno));
  if (error != Z_OK) fail("the gzip data is damaged or cut short; copy the file again");
  buffer_.resize(kept + got);
  return got > 0;
}

}  // namespace psrun::train
