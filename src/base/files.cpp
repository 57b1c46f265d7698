#include "base/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <future>
#include <thread>

#include "base/error.hpp"

namespace psrun {

namespace fs = std::filesystem;

Fd::~Fd() {
  const int saved = errno;
  if (fd_ >= 0) ::close(fd_);
  errno = saved;
}

Pipe Pipe::open() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw system_error("create a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

void set_nonblocking(int fd) { ::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_NONBLOCK); }

std::size_t write_all(int fd, std::string_view bytes) {
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t written = ::write(fd, bytes.data() + done, bytes.size() - done);
    if (written < 0 && errno != EINTR) break;
    if (written > 0) done += written;
  }
  return done;
}

std::optional<std::string> read_file(const std::string& path, std::size_t max_bytes) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 8192> buffer;
  while (content.size() <= max_bytes) {
    const ssize_t count = ::read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return content;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) content.append(buffer.data(), count);
  }
  errno = EFBIG;
  return std::nullopt;
}

FilePiece read_piece(const std::string& path, std::int64_t offset, std::size_t max_bytes) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return {"", offset};
  const std::int64_t size = std::max<std::int64_t>(::lseek(file.get(), 0, SEEK_END), 0);
  if (offset < 0 || offset > size) offset = 0;
  std::string bytes(std::min<std::size_t>(size - offset, max_bytes), '\0');
  bytes.resize(std::max<ssize_t>(::pread(file.get(), bytes.data(), bytes.size(), offset), 0));
  const std::int64_t next = offset + std::ssize(bytes);
  return {std::move(bytes), next};
}

std::string read_user_text(const std::string& path, std::string_view what, std::size_t max_bytes) {
  std::optional<std::string> text = read_file(path, max_bytes);
  if (!text) {
    const std::string why = errno == EFBIG
                                ? cat("it is over the limit of ", format_bytes(max_bytes))
                                : errno_text(errno);
    throw usage_error(cat("cannot read the ", what, " ", shell_quote(path), ": ", why));
  }
  if (text->find('\0') != std::string::npos) {
    throw usage_error(cat("the ", what, " ", shell_quote(path),
                          " is UTF-16 or not text at all; save it as UTF-8"));
  }
  if (text->starts_with("\xEF\xBB\xBF")) text->erase(0, 3);
  return replace_all(replace_all(*text, "\r\n", "\n"), "\r", "\n");
}

bool write_file_atomically(const std::string& path, std::string_view content) {
  // Hosts that share a folder may write the same file at once.
  const std::string draft = cat(parent_folder(path), "/.", base_name(path), ".", random_hex(8));
  const Fd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) return false;
  if (write_all(file.get(), content) == content.size() &&
      std::rename(draft.c_str(), path.c_str()) == 0) {
    return true;
  }
  const int cause = errno;
  ::unlink(draft.c_str());
  errno = cause;
  return false;
}

bool make_folders(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  errno = error.value();
  return !error;
}

Strings list_folder(const std::string& path) {
  Strings names;
  DIR* folder = ::opendir(path.c_str());
  if (folder == nullptr) return names;
  while (const dirent* entry = ::readdir(folder)) {
    if (const std::string_view name = entry->d_name; name != "." && name != "..")
      names.emplace_back(name);
  }
  ::closedir(folder);
  return names;
}

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

bool is_regular_file(const std::string& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_executable(const std::string& path) {
  return is_regular_file(path) && ::access(path.c_str(), X_OK) == 0;
}

std::string find_on_path(const std::string& name, const std::string& path) {
  for (const std::string& folder : split(path, ':')) {
    std::string candidate = cat(folder.empty() ? "." : folder, "/", name);
    if (is_executable(candidate)) return candidate;
  }
  return "";
}

std::string absolute_path(const std::string& path) {
  std::error_code error;
  const fs::path here = fs::current_path(error);
  return here / (path.starts_with("./") && !path.starts_with(".//") ? path.substr(2) : path);
}

std::string parent_folder(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string::npos) return ".";
  return slash == 0 ? "/" : path.substr(0, slash);
}

std::string base_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

void try_for(Duration patience, std::function<void()> work) try {
  std::packaged_task<void()> task(std::move(work));
  const std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  done.wait_for(patience);
} catch (const std::system_error&) {
  // With no thread to spare, the work is left out as well.
}

std::string own_executable() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): without /proc, this is how the kernel tells.
  const auto* started_as = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));
  std::error_code ignored;
  return fs::canonical(exists("/proc/self/exe") ? "/proc/self/exe" : started_as, ignored);
}

std::string bundled_folder() {
  static const std::string prefix = parent_folder(parent_folder(own_executable()));
  return cat(prefix, "/", PSRUN_ROLES_SUBDIR);
}

std::string random_hex(std::size_t digits) {
  std::string text(digits, '\0');
  if (::getrandom(text.data(), digits, 0) != static_cast<ssize_t>(digits)) {
    throw system_error("get random bytes");
  }
  for (char& digit : text) digit = "0123456789abcdef"[digit & 15];
  return text;
}

}  // namespace psrun
