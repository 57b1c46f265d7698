#pragma once

#include "logging/console.hpp"

namespace psrun {

/// One process's log. A full disk is a warning. Any call may block.
class LogFile {
 public:
  /// With `max_bytes`, a full log is renamed to rotated_name(path) and a new one begun.
  LogFile(std::string path, std::int64_t max_bytes)
      : path_(std::move(path)), max_bytes_(max_bytes) {}

  void create() const;

  struct Piece {
    std::string_view bytes;
    FileSpan saved;  ///< Without a file if they could not be written.
  };
  std::vector<Piece> append(std::string_view bytes);

  /// Gives up the descriptor, which would slow every later spawn.
  void close() { file_.reset(); }

  static std::string rotated_name(const std::string& name) { return name + ".old"; }

 private:
  void open();
  Piece write(std::string_view bytes);
  void rotate();

  std::string path_;
  std::int64_t max_bytes_;
  std::shared_ptr<const Fd> file_;
  std::int64_t size_ = 0;
};

}  // namespace psrun
