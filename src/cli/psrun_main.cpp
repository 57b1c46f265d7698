#include <unistd.h>

#include "cli/command_line.hpp"
#include "cli/dry_run.hpp"
#include "cli/flags.hpp"
#include "cli/launch_settings.hpp"
#include "cli/secret.hpp"
#include "logging/messages.hpp"
#include "report/report.hpp"
#include "runtime/fanout/child_launcher.hpp"
#include "runtime/fanout/fanout.hpp"
#include "runtime/results/result_store.hpp"
#include "runtime/supervisor.hpp"
#include "spawner/port_claims.hpp"
#include "spawner/resources.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

using Source = Settings::Source;

int print(const std::string& text) {
  return write_all(STDOUT_FILENO, text) == text.size() ? 0 : kExitCannotGoOn;
}

void survey_machine(LaunchConfig& launch) {
  Machine& machine =
      launch.machine = {.cores = allowed_cores(), .environment = current_environment()};
  const auto cores = static_cast<int>(machine.cores.size());
  machine.usable_cores = std::min(cores, cpu_quota().value_or(cores));
  machine.nccl_file_names_interface = nccl_file_names_interface(machine.environment);
  machine.gpus = visible_gpus(machine.environment);
  if (!machine.gpus.empty()) return;
  machine.has_other_accelerator = has_other_accelerator();
  machine.gpus = visible_neuron_cores(machine.environment);
  if (!machine.gpus.empty()) launch.spec.device_variable = kNeuronCoresVariable;
}

PlatformQuery query_for(const CommandLine& line, const LaunchConfig& launch) {
  const Machine& machine = launch.machine;
  const bool has_gpus = launch.spec.device_variable != kNeuronCoresVariable;
  return {machine.environment,
          line.settings,
          line.flag_words,
          line.program,
          static_cast<int>(machine.cores.size()),
          has_gpus ? static_cast<int>(machine.gpus.size()) : 0,
          log::warning};
}

/// A rehearsal's channel goes below the roles' ports.
int claim_control_port(PortClaims& claims) {
  for (int port = ClusterSpec().control_port; port > 1024; --port) {
    if (claims.try_claim(port)) return port;
  }
  throw Error(kExitCannotGoOn, "no port below 6170 is free; give one with --control_port");
}

void add_platform_flags(const Platform& platform, Settings& settings) {
  for (const Source source : {Source::kPlatformDefault, Source::kPlatformOverride}) {
    const bool overrides = source == Source::kPlatformOverride;
    for (const auto& [name, value] : overrides ? platform.overrides : platform.defaults) {
      const std::string origin =
          (overrides ? platform.override_origin : platform.name + "'s ") + name;
      const Flag* flag = find_flag(name);
      if (flag == nullptr)
        throw usage_error(
            cat(origin, " ",
                advice_on_unknown_flag(name, split(platform.override_origin, ' ').back())));
      settings.set(flag->name, value, source, origin);
    }
  }
}

class Psrun {
 public:
  int run(const Strings& words) {
    line_ = parse_command_line(words);
    if (settings_.boolean("help")) return print(help_text());
    if (settings_.boolean("version")) return print("psrun " PSRUN_VERSION "\n");
    launch_.in_fanout = settings_.boolean(kFanoutNodeFlag);
    if (launch_.in_fanout) launch_.secret = read_fanout_secret();
    survey_machine(launch_);
    read_config();
    adopt_variables();
    // For the platform's warnings. The platform may change the level, so it is checked later.
    log::set_level(settings_.text("log_level", "info"));
    if (!launch_.in_fanout && !settings_.boolean("dry_run")) become_fanout_if_asked();
    adopt_platform();
    if (!log::set_level(settings_.text("log_level", "info"))) {
      throw settings_.error("log_level", "expected debug, info, warning or error");
    }
    warn(read_launch(settings_, file_, launch_.platform.program.value_or(line_.program), launch_));
    if (settings_.boolean("dry_run")) {
      if (launch_.trouble) throw Error(*launch_.trouble);
      return print(format_dry_run(launch_));
    }
    if (!launch_.in_fanout) read_secret(settings_, launch_);
    run_node(launch_);
  }

  int fail(const Error& error) const {
    const std::string report = failure_block({.cause = cause_of(error)}, nullptr);
    if (!settings_.has("dry_run") && launch_.platform.on_failure)
      launch_.platform.on_failure(cause_of(error), report);
    // In an elastic job, a node's own error is not the job's result.
    const bool one_of_many = launch_.in_fanout && settings_.has("master");
    if (!settings_.has("dry_run") && !one_of_many && exists(cat(log_dir(), "/", kResultFile)))
      store_bare_result(log_dir(), error.status(), error.what());
    write_all(STDERR_FILENO, cat(launch_.in_fanout ? kReportMark : "", report));
    return error.status();
  }

 private:
  std::string log_dir() const { return settings_.text("log_dir", Output().log_dir); }

  void read_config() {
    if (settings_.has("config")) file_ = read_job_file(settings_.text("config"), settings_);
  }

  /// They travel as flags, since other hosts do not inherit them.
  void adopt_variables() {
    complete_settings(launch_.machine.environment, settings_);
    const Strings words = settings_.words_from(Source::kVariable);
    line_.flag_words.insert(line_.flag_words.end(), words.begin(), words.end());
  }

  /// In a fan-out the leader speaks for all.
  void warn(const Strings& warnings) const {
    const ClusterSpec& cluster = launch_.spec.cluster;
    if (launch_.in_fanout && cluster.own_host != cluster.leader) return;
    for (const std::string& warning : warnings) log::warning(warning);
  }

  void become_fanout_if_asked() {
    PortClaims claims;
    const ConsoleStyle style{settings_.boolean("timestamps"),
                             draws_rows(launch_.machine.environment)};
    PlatformQuery query = query_for(line_, launch_);
    if (style.rows) query.flag_words.push_back(cat("--", kFanoutRowsFlag));
    const auto fanout = plan_fanout(query, [&claims] { return claim_control_port(claims); });
    if (!fanout) return;
    // Long enough for trainers and then servers to use all of their grace, and for the last hook.
    const auto time = [this](const char* flag) {
      return settings_.has(flag) ? settings_.duration(flag) : 1min;
    };
    const Duration hook = settings_.has("on_end") ? time("on_end_timeout") : 0s;
    run_fanout(*fanout, launch_.machine.environment,
               after(after(time("grace"), time("grace")), after(hook, 15s)), log_dir(), style);
  }

  void adopt_platform() {
    launch_.platform = detect_platform(query_for(line_, launch_));
    const Platform& platform = launch_.platform;
    if (!platform.working_dir.empty() && ::chdir(platform.working_dir.c_str()) != 0) {
      throw system_error("enter " + shell_quote(platform.working_dir));
    }
    if (platform.gpus) launch_.machine.gpus = *platform.gpus;
    const bool had_config = settings_.has("config");
    add_platform_flags(platform, settings_);
    if (!had_config) read_config();
  }

  CommandLine line_;
  Settings& settings_ = line_.settings;
  JobFile file_;
  LaunchConfig launch_;
};

}  // namespace
}  // namespace psrun

int main(int argc, char** argv) {
  psrun::seal_descriptors();
  psrun::Psrun program;
  try {
    return program.run({argv + 1, argv + argc});
  } catch (const psrun::Error& error) {
    return program.fail(error);
  } catch (const std::bad_alloc&) {
    return program.fail(psrun::out_of_resources("out of memory"));
  }
}
