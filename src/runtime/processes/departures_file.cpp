#include "runtime/processes/departures_file.hpp"

#include <fcntl.h>

#include "base/error.hpp"

namespace psrun {
namespace {

constexpr off_t kRoomForAProcess = 64;

const char* word_for(Departure::How how) {
  if (how == Departure::How::kRestarting) return "restarting";
  return how == Departure::How::kFinished ? "finished" : "gone";
}

}  // namespace

DeparturesFile::DeparturesFile(const std::string& private_dir, const Plan& plan)
    : path_(private_dir + "/departures"),
      file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600)) {
  if (!file_) throw system_error("create " + path_);
  // Where room can be set aside, a disk that fills later does not fail the job at its end.
  ::fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, 0, std::ssize(plan.processes) * kRoomForAProcess);
}

void DeparturesFile::append(const Plan& plan, const std::vector<Departure>& departures) {
  std::string lines;
  for (const auto& [process, restart_count, how] : departures)
    lines += cat(plan.processes[process].name, " ", restart_count, " ", word_for(how), "\n");
  if (write_all(file_.get(), lines) != lines.size()) throw system_error("write " + path_);
}

}  // namespace psrun
