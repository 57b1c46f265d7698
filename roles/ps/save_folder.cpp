#include "ps/save_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cinttypes>
#include <iomanip>
#include <sstream>

namespace psrun::ps {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifest = "tables.manifest";
constexpr int kTokenDigits = 16;
constexpr uint64_t kMaxServers = 1 << 20;

std::string token_of(SaveId save) {
  std::ostringstream text;
  text << std::hex << std::setw(kTokenDigits) << std::setfill('0') << save.token;
  return text.str();
}

bool is_token(std::string_view text) {
  return text.size() == kTokenDigits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

std::string unfinished_prefix(const fs::path& folder) {
  return folder.parent_path() / ("." + folder.filename().string() + ".unfinished-");
}

// Some file systems cannot sync a folder, and there is nothing more to be done on those.
void sync_folder(const fs::path& path) {
  const int folder = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

}  // namespace

SaveFolder::SaveFolder(const fs::path& path) : path_(fs::weakly_canonical(fs::absolute(path))) {
  if (!path_.has_filename()) path_ = path_.parent_path();
  if (fs::exists(path_) && !fs::is_directory(path_)) {
    throw Error(path_.string() + " is a file; a save is a folder");
  }
}

SaveId SaveFolder::find() const {
  const fs::path path = path_ / kManifest;
  if (!fs::exists(path)) return {};
  const File file(std::fopen(path.c_str(), "re"), std::fclose);
  if (!file) throw Error("cannot read " + path.string() + ": " + std::strerror(errno));
  unsigned format = 0;
  SaveId save;
  const int fields = std::fscanf(file.get(), "format %9u save %16" SCNx64 " servers %9" SCNu64,
                                 &format, &save.token, &save.server_count);
  if (format > kSaveFormat) throw Error(path_.string() + " needs a newer psrun, which saved it");
  if (fields != 3 || save.server_count == 0 || save.server_count > kMaxServers) {
    throw Error(path.string() + " is damaged; copy it again, or load another save");
  }
  return save;
}

fs::path SaveFolder::shard_file(SaveId save, uint32_t server) const {
  return path_ / (token_of(save) + "." + std::to_string(server) + ".rows");
}

void SaveFolder::write(SaveId save, uint32_t server, const LocalTables& tables) const {
  const fs::path folder = fs::exists(path_) ? path_ : unfinished(save);
  fs::create_directories(folder);
  write_shard_file(folder / shard_file(save, server).filename(), tables);
  sync_folder(folder);
}

void SaveFolder::commit(SaveId save) const {
  const fs::path folder = fs::exists(unfinished(save)) ? unfinished(save) : path_;
  const fs::path draft = folder / (token_of(save) + ".draft");
  write_text_file(draft, "format " + std::to_string(kSaveFormat) + "\nsave " + token_of(save) +
                             "\nservers " + std::to_string(save.server_count) + "\n");
  fs::rename(draft, folder / kManifest);
  sync_folder(folder);
  if (folder == path_) return;
  std::error_code error;
  fs::rename(folder, path_, error);
  // NFS may still show a folder that another host has renamed.
  if (error && error != std::errc::no_such_file_or_directory) {
    throw fs::filesystem_error("cannot rename", folder, path_, error);
  }
  sync_folder(path_.parent_path());
}

fs::path SaveFolder::unfinished(SaveId save) const {
  return unfinished_prefix(path_) + token_of(save);
}

// Servers that share the folder race for the same files, and a leftover harms nothing.
void SaveFolder::remove_files(SaveId save, bool its_own) const {
  const auto doomed = [&](std::string_view token) {
    return is_token(token) && (token == token_of(save)) == its_own;
  };
  std::error_code ignored;
  for (const auto& file : fs::directory_iterator(path_, ignored)) {
    const std::string name = file.path().filename();
    const bool ours = name.ends_with(".rows") || name.ends_with(".draft");
    if (ours && doomed(name.substr(0, name.find('.')))) fs::remove(file, ignored);
  }
  const std::string prefix = unfinished_prefix(path_);
  for (const auto& folder : fs::directory_iterator(path_.parent_path(), ignored)) {
    const std::string_view name = folder.path().native();
    if (name.starts_with(prefix) && doomed(name.substr(prefix.size()))) {
      fs::remove_all(folder, ignored);
    }
  }
}

}  // namespace psrun::ps
