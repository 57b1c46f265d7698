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

  // Throws the problem, with the file's name and the current line's number.
  [[noreturn]] void fail(const std::string& problem) const;

 private:
  bool refill();

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string buffer_;
  size_t start_ = 0;
  uint64_t number_ = 0;
  bool after_return_ = false;
};

}  // namespace psrun::train
