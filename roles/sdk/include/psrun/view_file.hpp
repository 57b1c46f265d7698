// The file in which psrun says who takes part in the job now. Its lines are:
//
//     format 1
//     epoch EPOCH IS_SHORT
//     trainer NAME RESTART_COUNT ENDPOINT STAGE IN_GROUP    (the oldest first)
//     founders TRAINERS
//     server INDEX RESTART_COUNT ENDPOINT IS_LOCAL
//     slot TERM JOIN JOINING AWAITS_HOME HOLDER...          (JOINING is -1 for none)
//
// There is none while nothing has changed and nobody has asked.
#pragma once

#include <sys/stat.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>

#include <psrun/identity.hpp>

namespace psrun::sdk_detail {

class ViewFile {
 public:
  ViewFile() {
    const std::string socket = variable("PSRUN_HEALTH");
    if (socket.starts_with("ipc://"))
      path_ = socket.substr(6, socket.rfind('/') - 5) + "membership";
  }

  // The text, if psrun has replaced the file since the last call.
  std::optional<std::string> read_if_new() {
    struct stat now {};
    if (stat(path_.c_str(), &now) != 0 || (file_ && now.st_ino == inode_)) return std::nullopt;
    file_.reset(std::fopen(path_.c_str(), "re"));
    if (!file_ || fstat(fileno(file_.get()), &now) != 0) return std::nullopt;
    inode_ = now.st_ino;
    std::string text(static_cast<size_t>(now.st_size), '\0');
    text.resize(std::fread(text.data(), 1, text.size(), file_.get()));
    return text;
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::string path_;
  std::unique_ptr<std::FILE, Close> file_;  // While it is open, no later file gets its inode.
  ino_t inode_ = 0;
};

}  // namespace psrun::sdk_detail
