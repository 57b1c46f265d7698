#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/text.hpp"
#include "base/time.hpp"

namespace psrun {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd read;
  Fd write;

  /// Both ends close on exec. Throws Error.
  static Pipe open();
};

void set_nonblocking(int fd);

/// The bytes written: fewer than asked, with errno set, if writing failed.
std::size_t write_all(int fd, std::string_view bytes);

/// Nothing, with errno set, if the file cannot be read or is larger than `max_bytes` (EFBIG).
std::optional<std::string> read_file(const std::string& path, std::size_t max_bytes = 64 << 20);

struct FilePiece {
  std::string bytes;
  std::int64_t next = 0;  ///< The offset after them.
};

/// For following a file that grows. If it has become shorter than `offset`, reads from its start.
FilePiece read_piece(const std::string& path, std::int64_t offset, std::size_t max_bytes);

/// A file that a user wrote, as UTF-8 with LF line ends and no BOM. Throws a usage error.
std::string read_user_text(const std::string& path, std::string_view what, std::size_t max_bytes);

/// Readers see the old content or the new, never a part. False, with errno set, on failure.
bool write_file_atomically(const std::string& path, std::string_view content);

/// Like `mkdir -p`. False, with errno set, on failure.
bool make_folders(const std::string& path);

Strings list_folder(const std::string& path);
bool exists(const std::string& path);
bool is_regular_file(const std::string& path);
bool is_executable(const std::string& path);
/// Searches the folders of `path` as a shell does. Empty if the program is in none.
std::string find_on_path(const std::string& name, const std::string& path);
std::string absolute_path(const std::string& path);
std::string parent_folder(const std::string& path);
std::string base_name(const std::string& path);

/// Runs `work` on a thread that is left behind if it blocks, as it may on a dead network mount.
void try_for(Duration patience, std::function<void()> work);

/// The running program's own file.
std::string own_executable();

/// Where bundled roles lie, in a build, an installation and a wheel alike.
std::string bundled_folder();

/// `digits` random hexadecimal digits, good enough for secrets.
std::string random_hex(std::size_t digits);

}  // namespace psrun
