#include <algorithm>

#include "base/command_words.hpp"
#include "cli/launch_settings.hpp"
#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

Strings role_names(const JobSpec& spec) {
  Strings names;
  for (const RoleSpec& role : spec.roles) names.push_back(role.name);
  return names;
}

Strings read_hook(const Settings& settings, const std::string& flag) {
  if (!settings.has(flag)) return {};
  Strings words = split_command(settings.text(flag), "--" + flag);
  if (words.empty() || words.front().empty())
    throw settings.error(flag, "expected a program and its arguments");
  return words;
}

/// The roles from `path`'s last back to its first, if they wait for each other in a circle.
bool find_cycle(const JobSpec& spec, std::vector<int>& path, std::vector<bool>& seen) {
  for (const int earlier : spec.roles[path.back()].after) {
    path.push_back(earlier);
    if (earlier == path.front()) return true;
    if (!seen[earlier]) {
      seen[earlier] = true;
      if (find_cycle(spec, path, seen)) return true;
    }
    path.pop_back();
  }
  return false;
}

void read_order(const RoleEntry& entry, JobSpec& spec) {
  const Strings names = role_names(spec);
  const auto position = [&](const std::string& name) {
    return static_cast<int>(std::ranges::find(names, name) - names.begin());
  };
  RoleSpec& role = *spec.find_role(entry.name);
  for (const std::string& name : entry.after) {
    if (!has(names, name)) {
      throw usage_error(cat(entry.origin, ": after: the job has no role '", printable(name, 80),
                            "'; it has ", join(names, ", ")));
    }
    role.after.push_back(position(name));
  }
  std::vector<int> path = {position(entry.name)};
  std::vector<bool> seen(names.size());
  if (!find_cycle(spec, path, seen)) return;
  Strings cycle;
  for (const int step : path) cycle.push_back(names[step]);
  throw usage_error(cat(entry.origin, ": these roles could never start: ", join(cycle, " after "),
                        "; drop one `after`"));
}

void add_setup(const Settings& settings, JobSpec& spec) {
  if (spec.find_role(kSetupRole) != nullptr)
    throw settings.error("setup", "the job has a role named setup; give that another name");
  for (RoleSpec& role : spec.roles) role.after.push_back(static_cast<int>(spec.roles.size()));
  RoleSpec& setup = spec.roles.emplace_back(make_role(kSetupRole));
  setup.count = {1, Count::Per::kNode};
  setup.command = read_hook(settings, "setup");
  setup.sets_up = true;
}

/// As far as can be told before the nodes meet.
bool may_have_process(const JobSpec& spec, const std::string& name) {
  const Strings parts = split(name, '.');
  const RoleSpec* role = spec.find_role(parts[0]);
  const std::int64_t index = parse_integer(parts.back()).value_or(-1);
  if (role == nullptr || index < 0 || name != cat(parts[0], ".", index)) return false;
  if (!role->endpoints.empty()) return index < std::ssize(role->endpoints);
  const int nodes = role->count.per == Count::Per::kNode ? spec.cluster.fewest_nodes() : 1;
  return role->count.varies() || index < std::int64_t{role->count.number} * nodes;
}

}  // namespace

void read_shape(const Settings& settings, const JobFile& file, JobSpec& spec) {
  for (const RoleEntry& entry : file.roles) read_order(entry, spec);
  for (const char* flag : {"end_with", "stdin"}) {
    if (!settings.has(flag) || may_have_process(spec, settings.text(flag))) continue;
    throw settings.error(flag, cat("the job has no process '", printable(settings.text(flag), 80),
                                   "'; name one, such as trainer.0"));
  }
  if (spec.debug && settings.has("stdin"))
    throw settings.error("stdin",
                         "under --debug, input comes from `psctl attach`; drop one of them");
  if (spec.recovery.tolerated > 0 && spec.framework->needs_bootstrap) {
    throw settings.error("tolerate",
                         cat("the ranks of an ", spec.framework->name,
                             " job would wait for ever for one that failed; drop this flag"));
  }
  if (settings.has("setup")) add_setup(settings, spec);
  spec.on_end = read_hook(settings, "on_end");
}

}  // namespace psrun
