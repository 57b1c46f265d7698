#include "train/checkpoint/continuity.hpp"

#include <filesystem>
#include <fstream>

#include "train/checkpoint/atomic_file.hpp"

namespace psrun::train {
namespace {

constexpr const char* kMarkName = "/.job";

// Beside psrun's socket, in a folder of this node that lasts as long as the job.
std::string memory_path() {
  constexpr std::string_view kScheme = "ipc://";
  const std::string socket = sdk_detail::variable("PSRUN_HEALTH");
  if (!socket.starts_with(kScheme)) return {};
  return std::filesystem::path(socket.substr(kScheme.size())).replace_filename("train.mark");
}

std::string text_of(int mark, const Identity& self) {
  return self.job_id + "\n" + std::to_string(mark) + "\n";
}

std::optional<int> read_mark(const std::string& path, const Identity& self) {
  std::ifstream file(path);
  std::string job;
  int mark = 0;
  if (std::getline(file, job) >> mark && job == self.job_id) return mark;
  return std::nullopt;
}

}  // namespace

std::optional<int> folder_mark(const std::string& folder, const Identity& self) {
  return read_mark(folder + kMarkName, self);
}

int mark_folder(const std::string& folder, const Identity& self) {
  if (const auto mark = folder_mark(folder, self)) return *mark;
  AtomicFile file(folder + kMarkName);
  file.write(text_of(self.restart_count, self));
  file.commit();
  return self.restart_count;
}

std::optional<int> remembered_mark(const Identity& self) { return read_mark(memory_path(), self); }

// A container may hide that folder. The job then has only the warning of a start from nothing.
void remember_mark(int mark, const Identity& self) {
  if (!remembered_mark(self)) std::ofstream(memory_path()) << text_of(mark, self);
}

std::string out_of_reach(const std::string& checkpoint_dir, const Identity& self) {
  if (checkpoint_dir.empty()) {
    return "the job was resized, and what it had learnt is gone; give --checkpoint_dir, a folder "
           "that all nodes share";
  }
  const std::string& endpoint = self.trainers.at(0);
  return checkpoint_dir + " on " + endpoint.substr(0, endpoint.find(':')) +
         " is not the folder in which this job kept its checkpoints; put --checkpoint_dir on "
         "storage that all nodes share, copy the checkpoints there, and start the job again";
}

}  // namespace psrun::train
