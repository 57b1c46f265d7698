#include "ps/saves/posix_disk.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace psrun::ps {
namespace {

namespace fs = std::filesystem;

std::error_code last_error() { return {errno, std::generic_category()}; }

bool is_absence(std::error_code error) { return error == std::errc::no_such_file_or_directory; }

[[noreturn]] void cannot(const char* action, const Path& path,
                         std::error_code error = last_error()) {
  throw Error(std::string("cannot ") + action + " " + path.string() + ": " + error.message());
}

class PosixFile : public File {
 public:
  PosixFile(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  ~PosixFile() override { close(descriptor_); }

  uint64_t size() override {
    struct stat status {};
    if (fstat(descriptor_, &status) != 0) cannot("read", path_);
    return status.st_size;
  }

  bool read(uint64_t offset, std::span<std::byte> bytes) override {
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count = pread(descriptor_, &bytes[done], bytes.size() - done, offset + done);
      if (count == 0) return false;
      if (count < 0 && errno != EINTR) cannot("read", path_);
      done += std::max<ssize_t>(count, 0);
    }
    return true;
  }

  void write(uint64_t offset, Bytes bytes) override {
    for (size_t done = 0; done < bytes.size();) {
      const ssize_t count = pwrite(descriptor_, &bytes[done], bytes.size() - done, offset + done);
      if (count < 0 && errno != EINTR) cannot("write", path_);
      done += std::max<ssize_t>(count, 0);
    }
    // The disk can work on these while the next are gathered.
    sync_file_range(descriptor_, offset, bytes.size(), SYNC_FILE_RANGE_WRITE);
  }

  void sync() override {
    if (fsync(descriptor_) != 0) cannot("write", path_);
  }

 private:
  Path path_;
  int descriptor_;
};

}  // namespace

Path PosixDisk::resolve(const Path& folder) {
  announce_("looking at " + folder.string());
  std::error_code error;
  Path path = fs::weakly_canonical(fs::absolute(folder), error);
  if (error) cannot("use", folder, error);
  if (!path.has_filename()) path = path.parent_path();
  if (exists(path) && !fs::is_directory(path, error)) {
    throw Error(path.string() + " is a file; a save is a folder");
  }
  return path;
}

bool PosixDisk::exists(const Path& path) {
  std::error_code error;
  const bool found = fs::exists(path, error);
  if (error) cannot("use", path, error);
  return found;
}

std::vector<std::string> PosixDisk::list(const Path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != end(entry); entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && !is_absence(error)) cannot("read", folder, error);
  return names;
}

std::unique_ptr<File> PosixDisk::open(const Path& path) {
  announce_("reading " + path.string());
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 && errno == ENOENT) return nullptr;
  if (descriptor < 0) cannot("read", path);
  return std::make_unique<PosixFile>(path, descriptor);
}

std::unique_ptr<File> PosixDisk::open_to_write(const Path& path, bool truncate) {
  announce_("writing " + path.string());
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (truncate ? O_TRUNC : 0);
  const int descriptor = ::open(path.c_str(), flags, 0666);
  if (descriptor < 0) cannot("write", path);
  return std::make_unique<PosixFile>(path, descriptor);
}

void PosixDisk::make_folders(const Path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) cannot("make", path, error);
}

bool PosixDisk::rename(const Path& from, const Path& to) {
  announce_("renaming " + from.string());
  std::error_code error;
  fs::rename(from, to, error);
  if (error && !is_absence(error)) cannot("rename", from, error);
  return !error;
}

// std::filesystem::remove_all gives up at a file that another server has just removed.
void PosixDisk::remove_all(const Path& path) {
  announce_("removing " + path.string());
  std::error_code error;
  do {
    fs::remove_all(path, error);
  } while (is_absence(error) && fs::exists(path, error));
}

// Some file systems cannot sync a folder, and there is nothing more to be done on those.
void PosixDisk::sync_folder(const Path& path) {
  const int folder = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

}  // namespace psrun::ps
