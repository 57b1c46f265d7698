#include "train/continuity.hpp"

#include <filesystem>
#include <fstream>

#include "train/atomic_file.hpp"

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

std::optional<int> read_mark(std::istream& file) {
  int mark = 0;
  return file >> mark ? std::optional(mark) : std::nullopt;
}

}  // namespace

std::optional<int> folder_mark(const std::string& folder, const Identity& self) {
  std::ifstream file(folder + kMarkName);
  std::string job;
  return std::getline(file, job) && job == self.job_id ? read_mark(file) : std::nullopt;
}

int mark_folder(const std::string& folder, const Identity& self) {
  if (const auto mark = folder_mark(folder, self)) return *mark;
  AtomicFile file(folder + kMarkName);
  file.write(self.job_id + "\n" + std::to_string(self.restart_count) + "\n");
  file.commit();
  return self.restart_count;
}

std::optional<int> remembered_mark() {
  std::ifstream file(memory_path());
  return read_mark(file);
}

// A container may hide that folder. The job then has only the warning of a start from nothing.
void remember_mark(int mark) {
  if (!remembered_mark()) std::ofstream(memory_path()) << mark;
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
