#include <algorithm>

#include "base/files.hpp"
#include "cli/launch_settings.hpp"
#include "planner/frameworks/framework.hpp"
#include "platforms/query.hpp"
#include "spawner/program.hpp"

namespace psrun {
namespace {

/// How many words at the end of a command belong to the script or program that does the work.
int count_arguments(const Strings& words) {
  auto program = words.begin();
  if (base_name(words[0]).starts_with("python")) {
    const auto script = std::ranges::find_if(
        words, [](const std::string& word) { return word == "-m" || word.ends_with(".py"); });
    if (script != words.end()) program = script;
  }
  return std::max<int>(0, static_cast<int>(words.end() - program) - (*program == "-m" ? 2 : 1));
}

void run_under(const std::string& runner, Strings& command) {
  const auto script = std::ranges::find_if(
      command, [](const std::string& word) { return word == "-m" || word.ends_with(".py"); });
  if (runner.empty() || !base_name(command[0]).starts_with("python") || script == command.end() ||
      has(command, runner))
    return;
  if (!output_of({command[0], "-c", cat("import ", runner, "; print()")}).empty())
    command.insert(script, {"-m", runner});
}

void read_preload(const Settings& settings, LaunchConfig& launch) {
  JobSpec& spec = launch.spec;
  spec.preload = settings.list("preload");
  if (spec.preload.empty() || launch.trouble) return;
  if (spec.framework->needs_bootstrap) {
    throw settings.error("preload", cat("an import could start a rank of an ", spec.framework->name,
                                        " job out of turn; drop this flag"));
  }
  if (std::ranges::none_of(spec.roles, &RoleSpec::can_preload)) {
    throw settings.error("preload",
                         "no role is a Python program; give psrun the script itself, with no "
                         "wrapper and none of Python's options -I, -E and -S");
  }
}

}  // namespace

void resolve_commands(const Settings& settings, const Strings& program, LaunchConfig& launch) {
  JobSpec& spec = launch.spec;
  ProgramSearch& search = launch.search = {
      .path = value_or(launch.machine.environment, "PATH", "/usr/local/bin:/usr/bin:/bin"),
      .python = spec.python,
      .beside = settings.has("config") ? parent_folder(settings.text("config")) : "",
      .run_bit_optional = launch.platform.run_bit_optional};
  Strings common = program.empty() ? launch.platform.fallback_program : program;
  if (spec.program_is_module && !program.empty() && program[0] != "-m")
    common.insert(common.begin(), "-m");
  for (RoleSpec& role : spec.roles) {
    if (!wants_role(spec, role.name)) continue;
    if (role.builtin) role.command = {bundled_folder() + "/psrun-server"};
    search.under_python = role.command.empty() ? spec.under_python : std::nullopt;
    if (role.command.empty()) role.command = common;
    if (role.command.empty()) {
      throw usage_error(
          cat("no program was given", settings.has("config") ? " for " + role.name : "",
              "; try `psrun --server_num 2 --worker_num 4 train`, or `psrun --help`"));
    }
    const int arguments = count_arguments(role.command);
    try {
      role.command = resolve_command(role.command, search);
    } catch (const Error& error) {
      role.found_late = spec.roles.back().sets_up && !role.sets_up;
      if (!launch.trouble && !role.found_late) launch.trouble = error;
    }
    if (role.in_world) run_under(launch.platform.python_runner, role.command);
    if (spec.local_rank_arg && role.trains)
      role.local_rank_at = std::ssize(role.command) - arguments;
    const Strings& extra = launch.platform.extra_arguments;
    if (!role.sets_up && !role.builtin)
      role.command.insert(role.command.end(), extra.begin(), extra.end());
  }
  search.under_python = spec.under_python;
  if (settings.has("preload")) read_preload(settings, launch);
}

}  // namespace psrun
