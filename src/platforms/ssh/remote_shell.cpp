#include "platforms/ssh/remote_shell.hpp"

#include <algorithm>

#include "base/command_words.hpp"
#include "base/files.hpp"
#include "platforms/query.hpp"

namespace psrun::ssh {
namespace {

/// Linux's limit for one argument, which is how the command reaches the remote shell.
constexpr std::size_t kMaxCommandBytes = 128 << 10;

constexpr int kSshFailed = 255;
constexpr std::string_view kNoFolder = "psrun: no such folder";
constexpr std::string_view kNoProgram = "psrun: not installed";

/// Unlike shell_quote, this also suits zsh (a leading =), fish (backslashes) and csh (!).
std::string quote_for_any_shell(std::string_view word) {
  std::string quoted = "'";
  for (const char c : word)
    quoted += c == '\'' || c == '\\' || c == '!' ? cat("'\\", c, "'") : cat(c);
  return quoted + "'";
}

std::string advice(const std::string& login, const std::string& errors) {
  if (contains(errors, "Permission denied") || contains(errors, "authentication failures")) {
    return cat("psrun cannot type a password; set up a key (ssh-copy-id ", login,
               ") or load yours with ssh-add");
  }
  if (contains(errors, "Host key verification failed")) {
    return cat("Run `ssh ", login, "` once by hand to check and accept its key");
  }
  if (login_was_dropped(errors)) {
    return cat(
        "The server or a jump host kept dropping the login; check its MaxStartups, and that ",
        "`ssh ", login, " true` works from here");
  }
  return cat("Check that `ssh ", login, " true` works from here");
}

std::string explain(const std::string& login, const std::string& folder, const ExitStatus& status,
                    const std::string& errors) {
  if (contains(errors, kNoFolder)) {
    return cat("the folder ", shell_quote(folder), " cannot be entered on ", login,
               "; create it there, or start from a folder that every host has");
  }
  if (contains(errors, kNoProgram)) {
    return cat("psrun is not installed on ", login, "; put it at ", shell_quote(own_executable()),
               " there, or on the PATH of `ssh ", login, " 'echo $PATH'`");
  }
  if (status.code != kSshFailed) {
    return with_last_line(cat("the ssh session to ", login, " ", status.describe()), errors);
  }
  const std::string problem = with_last_line(cat("ssh to ", login, " failed"), errors);
  return cat(problem, problem.ends_with('.') ? " " : ". ", advice(login, errors));
}

}  // namespace

Strings client_command(std::string_view given) {
  Strings words = split_command(given, "--ssh", "");
  if (words.empty()) throw usage_error("--ssh needs a command, such as --ssh 'ssh -p 2222'");
  if (base_name(words[0]) != "ssh") return words;
  // ssh takes the first value of an option, so the user's own win.
  words.insert(words.end(), {"-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o",
                             "ServerAliveInterval=10", "-o", "ServerAliveCountMax=3", "-o",
                             "RemoteCommand=none"});
  return words;
}

std::string real_name(const Strings& client, const Host& host) {
  if (base_name(client[0]) != "ssh" || is_numeric_address(host.name)) return host.name;
  Strings command = client;
  command.insert(command.end(), {"-G", host.login()});
  for (const std::string& line : split(output_of(command), '\n')) {
    const Strings words = split(line, ' ');
    const bool named = words.size() == 2 && words[0] == "hostname" && is_host_name(words[1]);
    if (named && words[1] != lower(host.name)) return words[1];
  }
  return host.name;
}

std::string remote_setup(const Environment& variables, const Environment& own) {
  std::string script;
  for (const auto& [name, value] : variables)
    script += cat("export ", name, "=", shell_quote(value), "; ");
  const Strings path = split(value_or(own, "PATH"), ':');
  // From the back, so that they come to stand in the same order.
  for (auto entry = path.rbegin(); entry != path.rend(); ++entry) {
    for (const char* name : {"CONDA_PREFIX", "VIRTUAL_ENV"}) {
      const std::string folder = value_or(own, name);
      if (folder.empty() || *entry != folder + "/bin") continue;
      script +=
          cat("e=", shell_quote(folder), R"(; if [ -d "$e/bin" ]; then export )", name,
              R"(="$e" PATH="$e/bin:$PATH"; else export )", kAbsentEnvironment, R"(="$e"; fi; )");
    }
  }
  return script;
}

bool login_was_dropped(std::string_view errors) {
  const auto says_any = [&](const Strings& signs) {
    return std::ranges::any_of(signs, [&](const auto& sign) { return contains(errors, sign); });
  };
  // A jump host that fails for a reason closes the connection too.
  return says_any({"exchange_identification", "banner exchange", "Connection closed by",
                   "Connection reset by"}) &&
         !says_any({"open failed", "Permission denied", "authentication failures", "Host key",
                    "Could not resolve", "connect to host", "timed out"});
}

std::string remote_command(const std::string& folder, const std::string& program,
                           const Strings& arguments, const std::string& setup) {
  const std::string script =
      cat("echo ", kLoginMark, " >&2; ", R"(cd "$1" 2>/dev/null || { echo )", kNoFolder,
          " >&2; exit ", kExitCannotGoOn, "; }; ", setup,
          R"(p=$2; shift 2; [ -x "$p" ] || p=$(command -v psrun) || { echo )", kNoProgram,
          " >&2; exit ", kExitNotFound, R"(; }; exec "$p" "$@")");
  Strings words = {script, "sh", folder, program};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::string line = "exec sh -c";
  for (const std::string& word : words) line += " " + quote_for_any_shell(word);
  if (line.size() >= kMaxCommandBytes) {
    throw usage_error(cat("the command is over ssh's limit of ", format_bytes(kMaxCommandBytes),
                          "; move long arguments into a file"));
  }
  return line;
}

FanoutNode remote_node(const Strings& client, const Host& host, const Strings& arguments,
                       const std::string& setup) {
  const std::string login = host.login();
  const std::string folder = parent_folder(absolute_path("x"));
  FanoutNode node{.name = host.name,
                  .command = client,
                  .variables = {{"SSH_ASKPASS_REQUIRE", "never"}},
                  .dropped = login_was_dropped};
  node.command.insert(node.command.end(),
                      {login, remote_command(folder, own_executable(), arguments, setup)});
  node.explain = [=](const ExitStatus& status, const std::string& errors) {
    return explain(login, folder, status, errors);
  };
  return node;
}

}  // namespace psrun::ssh
