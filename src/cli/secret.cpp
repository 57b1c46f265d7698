#include "cli/secret.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "base/files.hpp"
#include "logging/messages.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMaxSecretBytes = 64 << 10;
constexpr std::size_t kHomeSecretDigits = 64;

/// `refusal` makes the error from what is wrong with the file.
std::string secret_in(const std::string& path, const auto& refusal) {
  // Not read as text: random bytes make a good secret.
  const std::optional<std::string> content = read_file(path, kMaxSecretBytes);
  if (!content) {
    const std::string why = errno_text(errno);
    throw refusal(cat("cannot read ", shell_quote(path), ": ", why));
  }
  std::string_view secret = *content;
  if (secret.starts_with("\xEF\xBB\xBF")) secret.remove_prefix(3);
  if (trim(secret).empty())
    throw refusal(shell_quote(path) + " is empty; fill it with `openssl rand -hex 32`");
  return replace_all(trim(secret), "\r\n", "\n");
}

/// Of nodes that race on a shared home the first wins, and none sees a part of its file. False,
/// with errno set, if there is still no such file.
bool make_secret_file(const std::string& path) {
  if (!make_folders(parent_folder(path))) return false;
  const std::string draft = cat(path, ".", random_hex(8));
  const Fd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return false;
  const std::string secret = random_hex(kHomeSecretDigits) + "\n";
  // NFS has only the first way to add a name without replacing one, and some others only the
  // second.
  const bool made =
      write_all(file.get(), secret) == secret.size() && ::fsync(file.get()) == 0 &&
      (::link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST ||
       ::renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0 ||
       errno == EEXIST);
  const int cause = errno;
  ::unlink(draft.c_str());
  errno = cause;
  return made;
}

Error range_needs_secret(const std::string& obstacle) {
  return usage_error(cat("an elastic job needs a secret, and ", obstacle,
                         "; set PSRUN_SECRET to the same random text on every node or, on a "
                         "network that is closed to others, give --trust_network"));
}

void read_home_secret(LaunchConfig& launch) {
  if (launch.platform.fresh_homes)
    throw range_needs_secret("the nodes have no home folder in which to share one");
  const std::string home = value_or(launch.machine.environment, "HOME");
  if (!home.starts_with('/')) throw range_needs_secret("HOME names no folder in which to keep one");
  const std::string path = home + "/.config/psrun/secret";
  if (!exists(path)) {
    if (!make_secret_file(path)) {
      const std::string why = errno_text(errno);
      throw range_needs_secret(cat("psrun cannot make ", shell_quote(path), ": ", why));
    }
    log::info(cat("no secret was given, so this job uses the new one in ", path,
                  "; hosts that do not share this home need a copy of that file"));
  }
  launch.secret = secret_in(path, [](const std::string& fault) {
    return range_needs_secret("psrun's own is unusable: " + fault);
  });
  launch.spec.cluster.home_secret = path;
  if (struct stat file{}; ::stat(path.c_str(), &file) == 0 && (file.st_mode & 077) != 0)
    log::warning(
        cat("other users may read the job's secret; run `chmod 600 ", shell_quote(path), "`"));
}

}  // namespace

void read_secret(const Settings& settings, LaunchConfig& launch) {
  const auto refusal = [&](const std::string& fault) {
    return settings.error("secret_file", fault);
  };
  launch.secret = settings.has("secret_file")
                      ? secret_in(settings.text("secret_file"), refusal)
                      : std::string(trim(value_or(launch.machine.environment, "PSRUN_SECRET")));
  const ClusterSpec& cluster = launch.spec.cluster;
  if (launch.secret.empty() && cluster.elastic() && !cluster.trust_network)
    read_home_secret(launch);
}

}  // namespace psrun
