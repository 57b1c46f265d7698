#include "ps_sim/memory_disk.hpp"

namespace psrun::ps::sim {
namespace {

class MemoryFile : public File {
 public:
  MemoryFile(Volume& volume, std::shared_ptr<Volume::Content> content, std::function<void()> pause)
      : volume_(volume), content_(std::move(content)), pause_(std::move(pause)) {}

  uint64_t size() override { return content_->bytes.size(); }

  bool read(uint64_t offset, std::span<std::byte> bytes) override {
    if (offset + bytes.size() > size()) return false;
    std::ranges::copy(text_bytes(content_->bytes).subspan(offset, bytes.size()), bytes.begin());
    return true;
  }

  void write(uint64_t offset, Bytes bytes) override {
    pause_();
    const size_t end = std::max(size(), offset + bytes.size());
    if (end > size() && volume_.used() + end - size() > volume_.capacity) {
      throw Error("cannot write: No space left on device");
    }
    content_->bytes.resize(end);
    content_->bytes.replace(offset, bytes.size(), as_text(bytes));
  }

  void sync() override {
    pause_();
    content_->synced = content_->bytes;
  }

 private:
  Volume& volume_;
  std::shared_ptr<Volume::Content> content_;
  std::function<void()> pause_;
};

}  // namespace

size_t Volume::used() const {
  size_t sum = 0;
  for (const auto& [path, content] : entries) sum += content ? content->bytes.size() : 0;
  return sum;
}

Volume Volume::copy() const {
  Volume copy = *this;
  for (auto& [path, content] : copy.entries) {
    if (content) content = std::make_shared<Content>(*content);
  }
  return copy;
}

void Volume::cut_power() {
  for (const auto& [path, content] : entries) {
    if (content) content->bytes = content->synced;
  }
}

bool MemoryDisk::exists(const Path& path) {
  pause_();
  return volume_.entries.contains(path);
}

std::vector<std::string> MemoryDisk::list(const Path& folder) {
  pause_();
  std::vector<std::string> names;
  for (const Path path : tree(folder)) {
    if (path != folder && path.parent_path() == folder) names.push_back(path.filename());
  }
  return names;
}

std::unique_ptr<File> MemoryDisk::open(const Path& path) {
  if (!exists(path)) return nullptr;
  return std::make_unique<MemoryFile>(volume_, volume_.entries[path], pause_);
}

std::unique_ptr<File> MemoryDisk::open_to_write(const Path& path, bool truncate) {
  if (!exists(path.parent_path())) throw Error("cannot write " + path.string() + ": no folder");
  auto& content = volume_.entries[path];
  if (!content) content = std::make_shared<Volume::Content>();
  if (truncate) *content = {};
  return std::make_unique<MemoryFile>(volume_, content, pause_);
}

void MemoryDisk::make_folders(const Path& path) {
  pause_();
  for (Path each = path; each != "/"; each = each.parent_path()) volume_.entries[each];
}

bool MemoryDisk::rename(const Path& from, const Path& to) {
  if (!exists(from)) return false;
  if (from != to && tree(to).size() > 1) throw Error("cannot rename: Directory not empty");
  for (const std::string& path : tree(from)) {
    auto entry = volume_.entries.extract(path);
    volume_.entries[to.native() + path.substr(from.native().size())] = entry.mapped();
  }
  return true;
}

// File by file. As in the real one, what lies in a folder that was renamed meanwhile goes too.
void MemoryDisk::remove_all(const Path& path) {
  pause_();
  const std::vector<std::string> paths = tree(path);
  std::vector<std::shared_ptr<Volume::Content>> files;
  for (const std::string& each : paths) files.push_back(volume_.entries[each]);
  for (const auto& file : files) {
    if (!file) continue;
    pause_();
    std::erase_if(volume_.entries, [&](const auto& entry) { return entry.second == file; });
  }
  for (size_t i = paths.size(); i-- > 0;) {
    if (tree(paths[i]).size() == 1) volume_.entries.erase(paths[i]);
  }
}

std::vector<std::string> MemoryDisk::tree(const std::string& path) const {
  std::vector<std::string> paths;
  for (const auto& [each, content] : volume_.entries) {
    if (each == path || each.starts_with(path == "/" ? path : path + "/")) paths.push_back(each);
  }
  return paths;
}

}  // namespace psrun::ps::sim
