#include <fcntl.h>
#include <unistd.h>

#include "base/files.hpp"
#include "cli/psctl/commands.hpp"
#include "cli/psctl/report_page.hpp"
#include "logging/log_folder.hpp"

namespace psrun {
namespace {

constexpr const char* kReportFile = "report.html";
constexpr std::int64_t kMaxInputBytes = 32 << 20;

std::string page_of(const std::string& log_dir) try {
  const std::string path = cat(log_dir, "/", kEventsFile);
  check_size(cat(log_dir, "/", kResultFile), kMaxInputBytes, "use `psctl status`");
  check_size(path, kMaxInputBytes, "move it away to get a report without it");
  const Json result = read_result(log_dir);
  const std::optional<std::string> events = read_file(path);
  if (!events && errno != ENOENT)
    throw Error(kExitNoJob, system_error("read " + shell_quote(path)).what());
  return report_page(result, build_timeline(result, events.value_or("")));
} catch (const Json::exception& error) {
  throw Error(kExitNoJob, cat("result.json or events.jsonl in ", shell_quote(log_dir),
                              " is damaged, or is from a newer psrun: ", printable(error.what())));
}

}  // namespace

void write_report(const std::string& log_dir, const std::optional<std::string>& output) {
  if (JobClient::connect(log_dir)) {
    throw Error(kExitNoJob, cat("the job in ", shell_quote(log_dir),
                                " is still running; wait for its end, or use `psctl status`"));
  }
  const std::string page = page_of(log_dir);
  const std::string path = output.value_or(cat(log_dir, "/", kReportFile));
  if (!output && !kPageStart.starts_with(read_piece(path, 0, kPageStart.size()).bytes)) {
    throw Error(kExitNoJob,
                shell_quote(path) + " is not from psctl; move it, or name another with --output");
  }
  // Not through a rename, which would replace a link or a device such as /dev/stdout.
  const Fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file || write_all(file.get(), page) != page.size()) {
    throw Error(kExitNoJob, cat(system_error("write " + shell_quote(path)).what(),
                                "; name another file with --output"));
  }
  if (!output) LogFolder::claim_afterwards(log_dir, kReportFile);
  write_all(STDERR_FILENO, cat("psctl: wrote ", shell_quote(path), "\n"));
}

}  // namespace psrun
