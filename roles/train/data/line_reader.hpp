#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct gzFile_s;

namespace psrun::train {

// The lines of a plain or gzipped text file, whichever way they end.
class LineReader {
 public:
  explicit LineReader(std::string path);

  // False at the end. The line is valid until the next call.
  bool next(std::string_view& line);

  // Passes over blank lines and # comments.
  bool next_with_content(std::string_view& line);

  // The next line, as more of the current row: messages and the length limit stay that row's.
  bool continue_row(std::string_view& line);

  // "FILE:LINE: ", of the current row.
  std::string where() const;
  [[noreturn]] void fail(const std::string& problem) const;

 private:
  bool refill();

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string buffer_;
  size_t start_ = 0;
  uint64_t number_ = 0;
  uint64_t row_number_ = 0;
  size_t row_bytes_ = 0;
  bool after_return_ = false;
};

}  // namespace psrun::train
