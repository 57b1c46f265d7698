#include <unistd.h>

#include "base/exit_status.hpp"
#include "base/files.hpp"
#include "base/flag.hpp"
#include "cli/psctl/commands.hpp"

namespace psrun {
namespace {

constexpr std::string_view kHelp = R"(Usage: psctl [--log_dir DIR] COMMAND

Looks inside the psrun job whose logs are in DIR, from any of its nodes.

Commands:
  status [--json]           every process with its state, or the result of a finished job
  logs [-f] [NAME]          the logs of a process, a role or all; -f follows them
  stop                      stop the job: trainers first, then servers
  kill NAME [--signal SIG]  signal one process (default SIGKILL), to try out fault handling

Inside a role:
  notify ready | beat | progress DONE TOTAL | fail TEXT

Flags:
  --log_dir DIR             default: $PSRUN_LOG_DIR, or logs
  --help                    show this help
  --version                 show the version
)";

struct Arguments {
  FlagValues flags;
  Strings words;
};

Arguments parse(const Strings& given) {
  const Strings switches = {"--json", "-f", "--follow", "--help", "-h", "--version"};
  const Strings valued = {"--log_dir", "--signal"};
  Arguments arguments;
  for (auto word = given.begin(); word != given.end(); ++word) {
    const bool notifying = !arguments.words.empty() && arguments.words[0] == "notify";
    if (notifying || !word->starts_with('-')) {
      arguments.words.push_back(*word);
      continue;
    }
    const std::size_t equals = word->find('=');
    const std::string name = replace_all(word->substr(0, equals), "log-dir", "log_dir");
    if (has(switches, *word)) {
      arguments.flags[name];
    } else if (!has(valued, name)) {
      throw usage_error(
          cat("the flag ", printable(name), " is unknown; `psctl --help` lists them"));
    } else if (equals != std::string::npos) {
      arguments.flags[name] = word->substr(equals + 1);
    } else if (++word != given.end()) {
      arguments.flags[name] = *word;
    } else {
      throw usage_error(name + " needs a value");
    }
  }
  return arguments;
}

void run(const Arguments& arguments) {
  const auto& [flags, words] = arguments;
  if (flags.contains("--help") || flags.contains("-h") || flags.contains("--version")) {
    write_all(STDOUT_FILENO, flags.contains("--version") ? "psctl " PSRUN_VERSION "\n" : kHelp);
    return;
  }
  const Environment environment = current_environment();
  const std::string log_dir =
      value_or(flags, "--log_dir", value_or(environment, "PSRUN_LOG_DIR", "logs"));
  const std::string command = words.empty() ? "" : words[0];
  if (command == "notify") return notify({words.begin() + 1, words.end()}, environment);
  if (command == "status" && words.size() == 1)
    return show_status(log_dir, flags.contains("--json"));
  if (command == "stop" && words.size() == 1) return stop_job(log_dir);
  if (command == "logs" && words.size() <= 2) {
    return show_logs(log_dir, words.size() == 2 ? words[1] : "",
                     flags.contains("-f") || flags.contains("--follow"));
  }
  if (command == "kill" && words.size() == 2) {
    const std::optional<int> signal = parse_signal(value_or(flags, "--signal", "KILL"));
    if (!signal) throw usage_error("--signal: expected a name such as TERM, or a number");
    return kill_process(log_dir, words[1], *signal);
  }
  throw usage_error("expected status, logs [NAME], stop, kill NAME or notify; see `psctl --help`");
}

}  // namespace
}  // namespace psrun

int main(int argc, char** argv) {
  try {
    psrun::run(psrun::parse({argv + 1, argv + argc}));
    return 0;
  } catch (const std::exception& error) {
    psrun::write_all(STDERR_FILENO, psrun::cat("psctl: ", error.what(), "\n"));
    const auto* known = dynamic_cast<const psrun::Error*>(&error);
    return known != nullptr ? known->status() : 1;
  }
}
