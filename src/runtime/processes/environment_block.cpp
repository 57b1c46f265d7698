#include "runtime/processes/environment_block.hpp"

#include "base/error.hpp"
#include "base/files.hpp"
#include "logging/messages.hpp"

namespace psrun {
namespace {

/// Linux's limit for one NAME=VALUE, with its terminating NUL.
constexpr std::size_t kMaxVariableBytes = 128 << 10;

}  // namespace

void EnvironmentBlock::share(const Environment& variables, std::string folder) {
  folder_ = std::move(folder);
  shared_.clear();
  for (const std::string& entry : as_entries(variables, "job"))
    shared_.emplace_back(entry.substr(0, entry.find('=')), entry);
}

std::vector<const char*> EnvironmentBlock::with(const Environment& own, const std::string& owner) {
  own_ = as_entries(own, owner);
  std::vector<const char*> block;
  for (const std::string& entry : own_) block.push_back(entry.c_str());
  for (const auto& [name, entry] : shared_) {
    if (!own.contains(name)) block.push_back(entry.c_str());
  }
  return block;
}

Strings EnvironmentBlock::as_entries(const Environment& variables, const std::string& owner) {
  Strings entries;
  for (const auto& [name, value] : variables) {
    if (name.size() + value.size() + 2 <= kMaxVariableBytes) {
      entries.push_back(cat(name, "=", value));
      continue;
    }
    const std::string path = cat(folder_, "/", owner, ".", replace_all(name, "/", "_"));
    if (!write_file_atomically(path, value)) throw system_error("write " + path);
    entries.push_back(cat(name, "_FILE=", path));
    if (moved_to_files_.insert(name).second) {
      log::warning(cat(name, " is over Linux's limit of 128 KiB for a variable, so it is not set; ",
                       name, "_FILE names a file that holds its value"));
    }
  }
  return entries;
}

}  // namespace psrun
