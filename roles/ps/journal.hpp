#pragma once

#include <filesystem>
#include <fstream>
#include <psrun/identity.hpp>
#include <psrun/ps/types.hpp>
#include <sstream>

namespace psrun::ps {

inline bool servers_come_back() { return sdk_detail::variable("PSRUN_RESTART") == "process"; }

// Notes that a server leaves for its next life, if psrun would give it one. They lie beside psrun's
// socket, in a private folder that goes with the job.
class Journal {
 public:
  Journal() = default;

  explicit Journal(const Identity& self) {
    const std::string socket = sdk_detail::variable("PSRUN_HEALTH");
    if (!servers_come_back() || !socket.starts_with("ipc://")) return;
    prefix_ =
        std::filesystem::path(socket.substr(socket.find('/') + 2)).replace_filename(self.name);
  }

  bool kept() const { return !prefix_.empty(); }

  // Whole or not at all.
  void write(const std::string& name, const std::string& note) const {
    put(path_of("draft"), note, std::ios::out);
    std::filesystem::rename(path_of("draft"), path_of(name));
  }

  // Quicker, for a number that is written again and again after a first write().
  void overwrite(const std::string& name, const std::string& note) const {
    put(path_of(name), note, std::ios::in | std::ios::out);
  }

  std::string read(const std::string& name) const {
    return kept() ? (std::ostringstream() << std::ifstream(path_of(name)).rdbuf()).str() : "";
  }

 private:
  std::string path_of(const std::string& name) const { return prefix_ + "." + name; }

  // It ends the server, which must not come back from stale notes.
  static void put(const std::string& path, const std::string& note, std::ios::openmode mode) {
    if (!(std::fstream(path, mode) << note).flush())
      throw std::runtime_error("cannot write " + path);
  }

  std::string prefix_;
};

}  // namespace psrun::ps
