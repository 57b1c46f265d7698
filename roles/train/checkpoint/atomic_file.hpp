#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace psrun::train {

// Creates the folder if need be, and throws unless files can be written in it.
void prepare_folder(const std::string& path);

// A file that appears whole, at commit(), or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Throws now what the constructor would throw later.
  static void check(const std::string& path);

  void write(std::string_view bytes);
  void write_line(double number);
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::string path_;
  std::string draft_;  // Empty when writing straight to a device, pipe or link.
  std::FILE* file_ = nullptr;
};

}  // namespace psrun::train
