#include "cli/launch_settings.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "base/files.hpp"
#include "cli/flags.hpp"
#include "logging/messages.hpp"
#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMaxJobIdBytes = 200;

/// Enough for the names of the libraries that a program needs, which come before its code.
constexpr std::size_t kProgramHeadBytes = 256 << 10;

void read_recovery(const Settings& settings, const Machine& machine, JobSpec& spec) {
  if (spec.recovery.whole_job()) return;
  const std::string why = spec.framework->why_no_lone_restart(spec, machine.environment);
  if (!why.empty() && spec.builtin_servers && spec.recovery.restart == "process") {
    spec.recovery.restart = "server";
  } else if (!why.empty()) {
    throw settings.error(
        "restart", cat(why, ", so a ", spec.recovery.restart,
                       " cannot be restarted alone; drop this flag to restart the whole job"));
  }
  if (!settings.has("max_restart")) throw settings.error("restart", "also needs --max_restart N");
}

void read_replicas(const Settings& settings, const Machine& machine, JobSpec& spec) {
  const RoleSpec& role = *spec.find_role(kServerRole);
  const int nodes = spec.cluster.fewest_nodes();
  int servers = 0;
  for (int rank = 0; rank < nodes; ++rank)
    servers += count_on_node(spec, role, {rank, nodes}, machine);
  if (!settings.has("replicas") && role.builtin && spec.recovery.restarts_alone(role))
    spec.replicas = std::clamp(servers, 1, 2);
  if (spec.replicas == 1) return;
  if (!role.builtin)
    throw settings.error("replicas", "only psrun's own servers keep copies; add --builtin_servers");
  if (spec.replicas > servers) {
    throw settings.error("replicas",
                         cat(spec.replicas, " copies need as many servers, but the job has ",
                             spec.cluster.elastic() ? "at its smallest " : "", "only ", servers,
                             "; ask for more servers, or fewer copies"));
  }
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
}

void check_shown(const Settings& settings, const JobSpec& spec, const std::string& entry) {
  const std::int64_t local = parse_integer(split(entry, ':').back()).value_or(-1);
  if (local >= 0 && entry == cat("local:", local)) return;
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
  ConsoleOptions console;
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
  // It would be drawn over what the user types.
  const bool typing = settings.has("stdin") && ::isatty(STDIN_FILENO) != 0;
  console.live_line = capable && !piped && !typing && log::shows_info() &&
                      ::tcgetpgrp(STDERR_FILENO) == ::getpgrp();
  console.rows = settings.boolean(kFanoutRowsFlag) || (capable && draws_rows(environment));
  return console;
}

std::string head_of(const std::string& path) {
  return is_regular_file(path) ? read_piece(path, 0, kProgramHeadBytes).bytes : "";
}

Strings warnings_about(const Settings& settings, const JobSpec& spec, const Machine& machine) {
  Strings warnings;
  for (const Framework& framework : frameworks()) {
    const Strings found = framework.warnings({settings, spec, machine, &framework == spec.framework,
                                              head_of, bundled_folder() + "/sidecars"});
    warnings.insert(warnings.end(), found.begin(), found.end());
  }
  Strings dropped = proxy_variables(machine);
  std::erase_if(dropped, [&](const std::string& name) { return spec.variables.contains(name); });
  if (!dropped.empty() && !spec.framework->drops_proxy && !settings.has("keep_proxy")) {
    warnings.push_back(cat("roles do not get ", join(dropped, ", "), "; add --keep_proxy if they ",
                           "download anything, or else --keep_proxy=false"));
  }
  return warnings;
}

}  // namespace

bool draws_rows(const Environment& environment) {
  return value_or(environment, "TERM") != "dumb" && ::isatty(STDOUT_FILENO) != 0 &&
         ::tcgetpgrp(STDERR_FILENO) == ::getpgrp();
}

void complete_settings(const Environment& environment, Settings& settings) {
  for (const Framework& framework : frameworks()) {
    const std::string variable = settings.has("framework") ? "" : framework.chosen_by(environment);
    if (!variable.empty())
      settings.set("framework", framework.name, Settings::Source::kVariable, variable);
  }
  const std::string chosen = lower(settings.text("framework", default_framework().name));
  if (has(framework_names(), chosen)) find_framework(chosen).read_variables(environment, settings);
  if (split_list(settings.text("nnodes"), ':') == Strings{"1", "1"})
    settings.respell("nnodes", "1");
}

Strings read_launch(Settings settings, const JobFile& file, const Strings& program,
                    LaunchConfig& launch) {
  complete_settings(launch.machine.environment, settings);
  JobSpec& spec = launch.spec;
  spec.framework = &find_framework(settings.text("framework", spec.framework->name));
  store_flags(settings, spec);
  if (printable(spec.job_id, kMaxJobIdBytes) != spec.job_id) {
    throw settings.error("job_id", cat("expected up to ", kMaxJobIdBytes, " bytes of plain text"));
  }
  if (spec.output.log_dir.empty())
    throw settings.error("log_dir", "expected a folder, but got nothing");
  Duration& grace = spec.timeouts.grace_after_request;
  grace = settings.has("grace") ? spec.timeouts.grace
                                : launch.platform.grace_after_request.value_or(grace);
  // Ranks and ports follow this order.
  spec.roles = {make_role(kServerRole), make_role(kTrainerRole)};
  spec.framework->read_flags(settings, launch.machine, spec);
  read_variables(settings, spec);
  read_roles(settings, file, launch.platform, launch.machine, spec);
  for (const RoleEntry& entry : file.roles) {
    if (RoleSpec* role = spec.find_role(entry.name)) role->deals_gpus = entry.gives_gpus;
  }
  spec.framework->check(spec);
  read_range(settings, spec);
  read_shape(settings, file, spec);
  read_recovery(settings, launch.machine, spec);
  check_placement(spec, launch.machine);
  read_replicas(settings, launch.machine, spec);
  if (spec.cluster.alone()) check_devices(spec, {}, launch.machine);
  if (launch.platform.check) launch.platform.check(spec);
  launch.console = read_console(settings, launch);
  resolve_commands(settings, program.empty() ? file.command : program, launch);
  return warnings_about(settings, spec, launch.machine);
}

}  // namespace psrun
