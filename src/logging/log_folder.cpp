#include "logging/log_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/time.hpp"
#include "logging/messages.hpp"

namespace psrun {
namespace {

constexpr const char* kLedger = "/.psrun";
constexpr std::size_t kRunsKept = 5;
constexpr Duration kLockPatience = 3s;

// Two bytes of the ledger serve as locks.
constexpr off_t kEditing = 0;
constexpr off_t kInUse = 1;

flock lock_of(off_t byte, short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

/// On a file system without locks, this succeeds: jobs then cannot see each other.
bool try_lock(int fd, off_t byte, short type) {
  flock lock = lock_of(byte, type);
  return ::fcntl(fd, F_OFD_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
}

bool in_use(int fd) {
  flock lock = lock_of(kInUse, F_WRLCK);
  return ::fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

class EditLock {
 public:
  explicit EditLock(int fd) : fd_(fd) {
    // The holder could be frozen, so the wait has an end.
    const Time give_up_at = monotonic_now() + kLockPatience;
    while (!try_lock(fd, kEditing, F_WRLCK) && monotonic_now() < give_up_at) {
      std::this_thread::sleep_for(500us);
    }
  }
  EditLock(const EditLock&) = delete;
  ~EditLock() { try_lock(fd_, kEditing, F_UNLCK); }

 private:
  int fd_;
};

/// The values of the ledger's lines that start with `key`.
Strings entries(const std::string& folder, std::string_view key) {
  Strings values;
  const std::string prefix = cat(key, " ");
  for (const std::string& line : split(read_file(folder + kLedger).value_or(""), '\n')) {
    if (line.starts_with(prefix)) values.push_back(line.substr(prefix.size()));
  }
  return values;
}

Strings own_files(const std::string& folder) {
  Strings names = entries(folder, "file");
  std::erase_if(names, [](const std::string& name) { return contains(name, "/"); });
  return names;
}

void delete_run(const std::string& folder) {
  for (const std::string& name : own_files(folder)) ::unlink(cat(folder, "/", name).c_str());
  ::unlink((folder + kLedger).c_str());
  ::rmdir(folder.c_str());
}

void archive(const std::string& folder) {
  const Strings files = own_files(folder);
  if (files.empty()) return;
  const std::string history = folder + "/history/";
  std::set<std::int64_t> runs;
  std::int64_t newest = 0;
  for (const std::string& name : list_folder(history)) {
    const std::int64_t number = parse_integer(name).value_or(0);
    newest = std::max(newest, number);
    if (number > 0 && exists(history + name + kLedger)) runs.insert(number);
  }
  for (; runs.size() >= kRunsKept; runs.erase(runs.begin()))
    delete_run(cat(history, *runs.begin()));

  // If any of this fails, the files stay, and are then kept like anybody else's.
  const std::string target = cat(history, newest + 1);
  if (!make_folders(target)) return;
  const Fd copy(::open((target + kLedger).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  write_all(copy.get(), cat("format 1\nfile ", join(files, "\nfile "), "\n"));
  for (const std::string& name : files) {
    std::rename(cat(folder, "/", name).c_str(), cat(target, "/", name).c_str());
  }
}

void set_aside(const std::string& path) {
  std::string kept = path + ".kept";
  for (int number = 2; exists(kept); ++number) kept = cat(path, ".kept", number);
  if (std::rename(path.c_str(), kept.c_str()) == 0) {
    log::warning(
        cat(shell_quote(path), " is not from psrun's last run; it is now ", base_name(kept)));
  }
}

Error unwritable(const std::string& path) {
  const std::string why = errno_text(errno);
  return {kExitCannotGoOn, cat("cannot write to the log folder ", shell_quote(path), ": ", why,
                               "; choose another with --log_dir")};
}

}  // namespace

void LogFolder::check_writable(const std::string& path) {
  if (!make_folders(path) || ::access((path + "/.").c_str(), W_OK | X_OK) != 0)
    throw unwritable(path);
}

LogFolder::LogFolder(const std::string& path, const std::string& run, const std::string& job_id,
                     const std::string& health_address)
    : health_address_(health_address) {
  std::string top = absolute_path(path);
  while (top.size() > 1 && top.ends_with('/')) top.pop_back();
  // The id may come from another node, so it is reduced to what cannot leave the folder.
  std::string name = job_id.substr(0, 64);
  std::erase_if(name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '_'; });
  path_ = top;
  for (int tries = 1; !enter(run, job_id, health_address); ++tries) {
    path_ = cat(top, "/job-", name, tries == 1 ? "" : cat("-", tries));
  }
  if (path_ != top) {
    log::warning(
        cat("another job is using ", shell_quote(path), "; this one logs to ", shell_quote(path_)));
  }
}

std::optional<LogFolder> LogFolder::left_by(const std::string& path,
                                            const std::string& health_address) {
  Strings folders = {path};
  for (const std::string& name : list_folder(path)) {
    if (name.starts_with("job-")) folders.push_back(cat(path, "/", name));
  }
  for (const std::string& folder : folders) {
    if (!has(entries(folder, "node"), health_address)) continue;
    try {
      return LogFolder(folder, join(entries(folder, "run"), ""), "", health_address);
    } catch (const Error&) {
      break;
    }
  }
  return std::nullopt;
}

std::string LogFolder::job_id() const { return join(entries(path_, "job"), ""); }

void LogFolder::mark_as_leaders() {
  write_all(ledger_.get(), cat("leader ", health_address_, "\n"));
}

bool LogFolder::is_leaders() const {
  const Strings leaders = entries(path_, "leader");
  return !leaders.empty() && leaders.back() != health_address_;
}

bool LogFolder::is_last_out() {
  const EditLock lock(ledger_.get());
  const bool last = !in_use(ledger_.get()) && !has_result();
  if (!last) try_lock(ledger_.get(), kInUse, F_UNLCK);
  return last;
}

bool LogFolder::has_result() const {
  return has(own_files(path_), kResultFile) && exists(cat(path_, "/", kResultFile));
}

bool LogFolder::enter(const std::string& run, const std::string& job_id,
                      const std::string& health_address) {
  check_writable(path_);
  ledger_ = Fd(::open((path_ + kLedger).c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!ledger_) throw unwritable(path_);
  heading_ = cat("format 1\nrun ", run, "\njob ", job_id, "\n");
  const EditLock lock(ledger_.get());
  if (!has(entries(path_, "run"), run)) {
    if (in_use(ledger_.get())) return false;
    archive(path_);
    if (::ftruncate(ledger_.get(), 0) != 0) throw unwritable(path_);
    write_all(ledger_.get(), heading_);
  }
  try_lock(ledger_.get(), kInUse, F_RDLCK);
  write_all(ledger_.get(), cat("node ", health_address, "\n"));
  return true;
}

void LogFolder::restore() {
  if (exists(path_ + kLedger) || !make_folders(path_)) return;
  ledger_ = Fd(::open((path_ + kLedger).c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  write_all(ledger_.get(), heading_);
}

void LogFolder::claim(const Strings& names) {
  const EditLock lock(ledger_.get());
  const Strings listed = own_files(path_);
  // One listing is cheaper than many look-ups, but not than one.
  const Strings present = names.size() > 1 ? list_folder(path_) : names;
  const std::set<std::string_view> ours(listed.begin(), listed.end());
  const std::set<std::string_view> taken(present.begin(), present.end());
  std::string lines;
  for (const std::string& name : names) {
    if (ours.contains(name) || !claimed_.insert(name).second) continue;
    if (taken.contains(name)) set_aside(cat(path_, "/", name));
    lines += cat("file ", name, "\n");
  }
  write_all(ledger_.get(), lines);
  if (!links_) return;
  links_->claim(names);
  for (const std::string& name : names) {
    const std::string link = cat(links_->path_, "/", name);
    while (::symlink(cat(path_, "/", name).c_str(), link.c_str()) != 0 && leads_ &&
           ::unlink(link.c_str()) == 0) {
    }
  }
}

void LogFolder::claim_afterwards(const std::string& path, const std::string& name) {
  if (has(own_files(path), name)) return;
  const Fd ledger(::open((path + kLedger).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  write_all(ledger.get(), cat("file ", name, "\n"));
}

void LogFolder::link_from(LogFolder links, bool leads) {
  links_ = std::make_unique<LogFolder>(std::move(links));
  leads_ = leads;
}

Strings LogFolder::live_addresses(const std::string& path) {
  const Fd ledger(::open((path + kLedger).c_str(), O_RDONLY | O_CLOEXEC));
  if (!ledger || !in_use(ledger.get())) return {};
  // A follower may be a spare, or may have been killed while the job goes on.
  Strings addresses = entries(path, "node");
  for (const std::string& leader : entries(path, "leader")) addresses.push_back(leader);
  return addresses;
}

}  // namespace psrun
