#include "cli/launch_settings.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "base/files.hpp"
#include "cli/role_settings.hpp"
#include "logging/messages.hpp"
#include "planner/frameworks/framework.hpp"
#include "spawner/program.hpp"

namespace psrun {
namespace {

constexpr int kMaxRestarts = 1'000'000;
constexpr std::size_t kMaxSecretBytes = 64 << 10;
constexpr std::size_t kMaxJobIdBytes = 200;

void read_timeouts(const Settings& settings, const Platform& platform, Timeouts& limits) {
  limits.grace_after_request = platform.grace_after_request.value_or(limits.grace_after_request);
  const auto read = [&](const char* name, Duration& limit, Duration least) {
    limit = settings.duration(name).value_or(limit);
    if (limit < least)
      throw settings.error(name,
                           cat("must be ", format_duration(least), " or more; inf means no limit"));
  };
  read("timeout", limits.job, 1ms);
  read("server_wait", limits.server_wait, 0s);
  read("grace", limits.grace, 0s);
  read("grace", limits.grace_after_request, 0s);
  read("settle", limits.settle, 0s);
  read("ready_timeout", limits.ready, 1ms);
  read("stall_timeout", limits.stall, 1ms);
  read("join_timeout", limits.join, 1ms);
  read("node_timeout", limits.node, 100ms);
}

void read_recovery(const Settings& settings, const Machine& machine, JobSpec& spec) {
  spec.recovery.max_restarts = settings.integer("max_restart", 0, kMaxRestarts).value_or(0);
  spec.recovery.trainer_only = settings.choice("restart", {"job", "trainer"}) == "trainer";
  if (!spec.recovery.trainer_only) return;
  const std::string why =
      find_framework(spec.framework).why_no_lone_restart(spec, machine.environment);
  if (!why.empty()) {
    throw settings.error("restart", why +
                                        ", so a trainer cannot be restarted alone; drop this "
                                        "flag to restart the whole job");
  }
  if (!settings.has("max_restart")) throw settings.error("restart", "also needs --max_restart N");
}

void read_variables(const Settings& settings, JobSpec& spec) {
  for (const std::string& assignment : settings.all("env")) {
    const std::size_t equals = assignment.find('=');
    // The text is not echoed: it may be a secret that has lost its name.
    if (equals == 0 || equals == std::string::npos)
      throw settings.error("env", "expected NAME=VALUE");
    if (assignment.starts_with("PSRUN_SECRET=")) {
      throw settings.error("env", "the job's secret is never given to roles; use --secret_file");
    }
    spec.variables[assignment.substr(0, equals)] = assignment.substr(equals + 1);
  }
  spec.keep_proxy = settings.boolean("keep_proxy");
}

void read_framework_settings(const Settings& settings, const Environment& environment,
                             JobSpec& spec) {
  const std::map<std::string, Strings> owned = {
      {"torch", {"master_addr", "master_port", "standalone"}},
      {"paddle",
       {"with_gloo", "gloo_port", "heter_worker_num", "heter_workers", "heter_devices",
        "coordinator_num", "coordinators", "run_mode"}},
  };
  for (const auto& [framework, flags] : owned) {
    for (const std::string& flag : flags) {
      if (framework == spec.framework || !settings.has(flag)) continue;
      throw settings.error(flag, cat("has no meaning for the framework ", spec.framework,
                                     "; add --framework ", framework));
    }
  }
  if (!has({"ps", "ps-heter"}, settings.text("run_mode").value_or("ps"))) {
    throw settings.error(
        "run_mode", "has no meaning here but as `ps`: psrun runs Paddle's parameter-server mode");
  }
  spec.meeting_port = settings.port(spec.framework == "torch" ? "master_port" : "gloo_port");
  spec.with_gloo = settings.text("with_gloo");
  spec.start_port = settings.port("start_port");
  const auto inherited = parse_integer(value_or(environment, "FLAGS_START_PORT")).value_or(0);
  if (!spec.start_port && spec.framework == "paddle" && inherited > 0 && inherited <= 65535) {
    spec.start_port = static_cast<int>(inherited);
  }
}

void check_shown(const Settings& settings, const JobSpec& spec, const std::string& entry) {
  const Strings parts = split(entry, '.');
  const RoleSpec* role = spec.find_role(parts[0]);
  const std::int64_t index = parts.size() == 2 ? parse_integer(parts[1]).value_or(-1) : 0;
  if (role != nullptr && parts.size() <= 2 && index >= 0) {
    const bool counted = role->count.per == Count::Per::kJob && role->endpoints.empty();
    if (parts.size() == 1 || !counted || index < role->count.number) return;
  }
  Strings roles;
  for (const RoleSpec& each : spec.roles) roles.push_back(each.name);
  throw settings.error("console",
                       cat("the job has no '", printable(entry, 80), "'; give all, none, roles (",
                           join(roles, ", "), ") or processes such as trainer.0"));
}

ConsoleOptions read_console(const Settings& settings, const LaunchConfig& launch) {
  ConsoleOptions console{.prefix = !settings.boolean("no_prefix")};
  const Strings shown = settings.list("console");
  if (settings.has("console") && shown != Strings{"all"}) {
    console.shown = shown == Strings{"none"} ? Strings() : shown;
    for (const std::string& entry : *console.shown) check_shown(settings, launch.spec, entry);
  }
  const Environment& environment = launch.machine.environment;
  const bool capable = !launch.platform.plain_console && value_or(environment, "TERM") != "dumb";
  const bool colour = capable && value_or(environment, "NO_COLOR").empty();
  console.colour = colour && ::isatty(STDOUT_FILENO) != 0;
  console.colour_reports = colour && ::isatty(STDERR_FILENO) != 0;
  // A pager or `tee` on stdout may draw on the same terminal.
  struct stat out {};
  const bool piped = ::fstat(STDOUT_FILENO, &out) == 0 && S_ISFIFO(out.st_mode);
  console.live_line =
      capable && !piped && log::shows_info() && ::tcgetpgrp(STDERR_FILENO) == ::getpgrp();
  return console;
}

void resolve_commands(const Settings& settings, const Strings& program, LaunchConfig& launch) {
  ProgramSearch search{
      .path = value_or(launch.machine.environment, "PATH", "/usr/local/bin:/usr/bin:/bin"),
      .run_bit_optional = launch.platform.run_bit_optional};
  search.python = settings.text("python").value_or(search.python);
  if (const auto config = settings.text("config")) search.beside = parent_folder(*config);
  std::map<Strings, Strings> resolved;
  for (RoleSpec& role : launch.spec.roles) {
    if (!wants_role(launch.spec, role.name)) continue;
    if (role.command.empty()) role.command = program;
    if (role.command.empty()) role.command = launch.platform.fallback_program;
    if (role.command.empty()) {
      throw usage_error(
          cat("no program was given", settings.has("config") ? " for " + role.name : "",
              "; try `psrun --server_num 2 --worker_num 4 train`, or `psrun --help`"));
    }
    try {
      Strings& known = resolved[role.command];
      if (known.empty()) known = resolve_command(role.command, search);
      role.command = known;
    } catch (const Error& error) {
      if (!launch.trouble) launch.trouble = error;
    }
    const Strings& extra = launch.platform.extra_arguments;
    role.command.insert(role.command.end(), extra.begin(), extra.end());
  }
}

}  // namespace

void read_launch(const Settings& settings, const JobFile& file, const Strings& program,
                 LaunchConfig& launch) {
  JobSpec& spec = launch.spec;
  spec.framework = find_framework(settings.text("framework").value_or(spec.framework)).name;
  spec.job_id = settings.text("job_id").value_or("");
  if (printable(spec.job_id, kMaxJobIdBytes) != spec.job_id) {
    throw settings.error("job_id", cat("expected up to ", kMaxJobIdBytes, " bytes of plain text"));
  }
  spec.bind_cores = settings.choice("bind", {"cores", "none"}) == "cores";
  read_framework_settings(settings, launch.machine.environment, spec);
  read_variables(settings, spec);
  read_roles(settings, file, launch.platform, launch.machine, spec);
  read_timeouts(settings, launch.platform, spec.timeouts);
  read_recovery(settings, launch.machine, spec);
  check_placement(spec, launch.machine);
  if (spec.cluster.node_count == 1) check_devices(spec, 0, launch.machine);
  if (launch.platform.check) launch.platform.check(spec);

  launch.log_dir = settings.text("log_dir").value_or("logs");
  if (launch.log_dir.empty()) throw settings.error("log_dir", "expected a folder, but got nothing");
  launch.log_max_bytes = settings.bytes("log_max_size").value_or(0);
  launch.console = read_console(settings, launch);
  resolve_commands(settings, program.empty() ? file.command : program, launch);
}

std::string read_secret(const Settings& settings, const Environment& environment) {
  const std::optional<std::string> path = settings.text("secret_file");
  if (!path) return std::string(trim(value_or(environment, "PSRUN_SECRET")));
  // Not read as text: random bytes make a good secret.
  const std::optional<std::string> content = read_file(*path, kMaxSecretBytes);
  if (!content) {
    const std::string why = errno_text(errno);
    throw settings.error("secret_file", cat("cannot read ", shell_quote(*path), ": ", why));
  }
  std::string_view secret = *content;
  if (secret.starts_with("\xEF\xBB\xBF")) secret.remove_prefix(3);
  if (trim(secret).empty()) {
    throw settings.error("secret_file",
                         shell_quote(*path) + " is empty; fill it with `openssl rand -hex 32`");
  }
  return replace_all(trim(secret), "\r\n", "\n");
}

}  // namespace psrun
