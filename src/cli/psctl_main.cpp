#include <unistd.h>

#include <boost/program_options.hpp>

#include "base/exit_status.hpp"
#include "base/files.hpp"
#include "cli/psctl/commands.hpp"

namespace psrun {
namespace {

namespace po = boost::program_options;

constexpr std::string_view kHelp = R"(Usage: psctl [--log_dir DIR] COMMAND

Looks inside the psrun job whose logs are in DIR, from any of its nodes.

Commands:
  status [--json]               every process with its state, or the result of a finished job
  logs [-f] [NAME]              the logs of a process, a role or all; -f follows them
  stacks [NAME]                 where each process is now, with equal places folded
  profile [--seconds N]         where the trainers spend their time, and whom the others wait for
                                (default 10 s; --json for programs)
  attach NAME                   a terminal on a process of a job that has --debug
  metrics [--listen HOST:PORT]  the job in Prometheus's text format, printed or served
  report [--output FILE]        a finished job as one HTML page (default DIR/report.html)
  stop                          stop the job: trainers first, then servers
  kill NAME [--signal SIG]      signal one process (default SIGKILL), to try out fault handling

Inside a role:
  notify ready | beat | progress DONE TOTAL | fail TEXT

Flags:
  --log_dir DIR                 default: $PSRUN_LOG_DIR, or logs
  --help                        show this help
  --version                     show the version
)";

/// Whatever follows `notify` is a role's own text.
std::vector<po::option> take_notice(Strings& words) {
  // Boost also offers a flag's value by itself, to ask whether it is a flag.
  if (words.front() != "notify" || words.size() == 1) return {};
  return {po::option("words", std::exchange(words, {}))};
}

po::variables_map parse(const Strings& given) try {
  po::options_description known;
  known.add_options()("json", "")("follow,f", "")("help,h", "")("version", "");
  known.add_options()("log_dir,log-dir", po::value<Strings>())("signal", po::value<Strings>())(
      "words", po::value<Strings>());
  known.add_options()("listen", po::value<Strings>())("output", po::value<Strings>())(
      "seconds", po::value<Strings>());
  po::variables_map flags;
  po::store(
      po::command_line_parser(given)
          .options(known)
          .positional(po::positional_options_description().add("words", -1))
          .style(po::command_line_style::default_style & ~po::command_line_style::allow_guessing)
          .extra_style_parser(take_notice)
          .run(),
      flags);
  return flags;
} catch (const po::error& error) {
  throw usage_error(cat(printable(error.what()), "; `psctl --help` lists the flags"));
}

void run(const po::variables_map& flags) {
  if (flags.contains("help") || flags.contains("version")) {
    write_all(STDOUT_FILENO, flags.contains("version") ? "psctl " PSRUN_VERSION "\n" : kHelp);
    return;
  }
  const auto last = [&](const char* name, const std::string& fallback) {
    return flags.contains(name) ? flags[name].as<Strings>().back() : fallback;
  };
  const auto given = [&](const char* name) {
    return flags.contains(name) ? std::optional(last(name, "")) : std::nullopt;
  };
  const Environment environment = current_environment();
  const std::string log_dir = last("log_dir", value_or(environment, "PSRUN_LOG_DIR", "logs"));
  const Strings words = flags.contains("words") ? flags["words"].as<Strings>() : Strings{""};
  const std::string& command = words[0];
  if (command == "notify") return notify({words.begin() + 1, words.end()}, environment);
  if (command == "status" && words.size() == 1) return show_status(log_dir, flags.contains("json"));
  if (command == "metrics" && words.size() == 1)
    return show_metrics(log_dir, given("listen"), environment);
  if (command == "report" && words.size() == 1) return write_report(log_dir, given("output"));
  if (command == "stop" && words.size() == 1) return stop_job(log_dir);
  if (command == "logs" && words.size() <= 2) {
    return show_logs(log_dir, words.size() == 2 ? words[1] : "", flags.contains("follow"));
  }
  if (command == "stacks" && words.size() <= 2)
    return show_stacks(log_dir, words.size() == 2 ? words[1] : "");
  if (command == "profile" && words.size() == 1) {
    const std::int64_t seconds = parse_integer(last("seconds", "10")).value_or(0);
    if (seconds < 1 || seconds > 3600)
      throw usage_error("--seconds: expected a whole number from 1 to 3600");
    return show_profile(log_dir, static_cast<int>(seconds), flags.contains("json"));
  }
  if (command == "attach" && words.size() == 2) return attach(log_dir, words[1]);
  if (command == "kill" && words.size() == 2) {
    const std::optional<int> signal = parse_signal(last("signal", "KILL"));
    if (!signal) throw usage_error("--signal: expected a name such as TERM, or a number");
    return kill_process(log_dir, words[1], *signal);
  }
  throw usage_error(
      "expected status, logs [NAME], stacks [NAME], profile, attach NAME, metrics, report, stop, "
      "kill NAME "
      "or notify; see `psctl --help`");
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
