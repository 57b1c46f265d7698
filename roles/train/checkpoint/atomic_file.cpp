#include "train/checkpoint/atomic_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

namespace psrun::train {
namespace {

namespace fs = std::filesystem;

std::string folder_of(const std::string& path) { return fs::absolute(path).parent_path(); }

// Renaming over /dev/stdout or a link would replace it.
bool replaceable(const std::string& path) {
  std::error_code ignored;
  const auto status = fs::symlink_status(path, ignored);
  return !fs::exists(status) || fs::is_regular_file(status);
}

}  // namespace

void prepare_folder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (!error && access(path.c_str(), W_OK | X_OK) != 0) error = {errno, std::generic_category()};
  if (error) throw std::system_error(error, "cannot write in " + path);
}

void AtomicFile::check(const std::string& path) {
  if (fs::is_directory(path)) throw std::runtime_error(path + " is a folder; name a file");
  if (replaceable(path)) prepare_folder(folder_of(path));
}

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  check(path);
  if (replaceable(path)) draft_ = path + ".tmp";
  file_ = std::fopen((draft_.empty() ? path_ : draft_).c_str(), "wbe");
  if (file_ == nullptr) fail();
}

AtomicFile::~AtomicFile() {
  std::fclose(file_);
  if (!draft_.empty()) std::remove(draft_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail();
}

void AtomicFile::write_line(double number) {
  if (std::fprintf(file_, "%.9g\n", number) < 0) fail();
}

void AtomicFile::commit() {
  if (std::fflush(file_) != 0) fail();
  if (draft_.empty()) return;
  if (fsync(fileno(file_)) != 0 || std::rename(draft_.c_str(), path_.c_str()) != 0) fail();
  draft_.clear();
  // The new name must be on disk before an older checkpoint is deleted.
  const int folder = open(folder_of(path_).c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

void AtomicFile::fail() const {
  const int error = errno;
  throw std::system_error(error, std::generic_category(), "cannot write " + path_);
}

}  // namespace psrun::train
