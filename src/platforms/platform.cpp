#include "platforms/platform.hpp"

#include "platforms/fanout_layout.hpp"
#include "platforms/local_nodes.hpp"
#include "platforms/query.hpp"
#include "platforms/ssh/ssh.hpp"

namespace psrun {

PlatformKind sagemaker_platform(), slurm_platform(), kubernetes_platform();

namespace {

/// In the order in which they are tried.
const std::vector<PlatformKind>& table() {
  static const std::vector<PlatformKind> all = {sagemaker_platform(), slurm_platform(),
                                                kubernetes_platform()};
  return all;
}

Strings platform_names() {
  Strings names = {"auto", "none"};
  for (const PlatformKind& row : table()) names.push_back(row.name);
  return names;
}

/// Null if there is none.
const PlatformKind* chosen_row(const PlatformQuery& query) {
  const std::string wanted = lower(query.flags.text("platform", "auto"));
  if (!has(platform_names(), wanted)) {
    throw usage_error(cat("--platform is one of ", join(platform_names(), ", "), ", not '",
                          printable(wanted, 80), "'.", suggestion(wanted, platform_names())));
  }
  // A role that runs psrun inherits the signs of a platform, but is not one of its nodes.
  const bool searching = wanted == "auto" && !query.environment.contains("PSRUN_NAME") &&
                         !query.flags.has("local_nodes") && !query.flags.has("hostfile");
  for (const PlatformKind& row : table()) {
    if (wanted == row.name || (searching && row.present(query))) return &row;
  }
  return nullptr;
}

void refuse_contradictions(const PlatformQuery& query, const PlatformKind* row) {
  const auto given = [&](const char* flag) { return query.flags.has(flag); };
  const bool local = given("local_nodes");
  if (given("hostfile") && (local || row != nullptr)) {
    throw usage_error(cat("--hostfile and ", local ? "--local_nodes" : "--platform " + row->name,
                          " both say where the job's nodes are; drop one of them"));
  }
  if (local && row != nullptr && row->rehearse == nullptr) {
    throw usage_error(cat("--local_nodes cannot rehearse ", row->name, "; drop --platform"));
  }
  if (given("ssh") && !given("hostfile")) throw usage_error("--ssh needs --hostfile FILE");
  for (const PlatformKind& kind : table()) {
    for (const Flag& flag : kind.flags) {
      if (flag.trait != Flag::kRehearsalOnly || !query.flags.has(flag.name) ||
          (local && row == &kind))
        continue;
      throw usage_error(
          cat("--", flag.name, " is for a rehearsal; add --local_nodes N --platform ", kind.name));
    }
  }
}

}  // namespace

Platform detect_platform(const PlatformQuery& query) {
  const PlatformKind* row = chosen_row(query);
  refuse_contradictions(query, row);
  if (row != nullptr) return row->describe(query);
  Platform platform = query.flags.has("hostfile") ? ssh::describe(query) : Platform();
  if (query.flags.has("hostfile") || query.flags.has("local_nodes"))
    platform.check = check_fanout_range;
  if (query.flags.has("local_nodes") && !query.flags.boolean(kFanoutNodeFlag))
    FanoutLayout(query, local_addresses(query)).imagine_first_node(platform);
  return platform;
}

std::vector<Flag> platform_flags() {
  std::vector<Flag> flags = {
      {"platform", {join(platform_names(), "|")}, "where the job runs (default auto)"},
      {"local_nodes", {"N"}, "rehearse N nodes on this machine, on 127.0.0.x"},
      {"hostfile", {"FILE"}, "start a node on each host in FILE, through ssh"},
      {"ssh", {"COMMAND"}, "what --hostfile runs in place of `ssh`"},
      {"allow_different_programs",
       {},
       "with --hostfile, only warn if a host has another script or interpreter"},
  };
  for (const PlatformKind& kind : table()) {
    for (const Flag& flag : kind.flags) {
      flags.emplace_back(flag).help.insert(
          0, kind.name + (flag.trait == Flag::kRehearsalOnly ? " rehearsal: " : ": "));
    }
  }
  return flags;
}

std::optional<Fanout> plan_fanout(const PlatformQuery& query,
                                  const std::function<int()>& free_port) {
  const PlatformKind* row = chosen_row(query);
  refuse_contradictions(query, row);
  const bool fans_out = query.flags.has("hostfile") || query.flags.has("local_nodes");
  if (fans_out && query.flags.has("secret_file")) {
    query.warn(
        "--secret_file is not read: psrun starts the nodes itself, and gives them a fresh "
        "secret; drop the flag");
  }
  if (query.flags.has("hostfile")) return ssh::fanout(query, free_port);
  if (query.flags.has("local_nodes")) {
    if (row != nullptr) return row->rehearse(query, free_port);
    return local_fanout(query, local_addresses(query), free_port);
  }
  if (row != nullptr && row->relaunch != nullptr) row->relaunch(query);
  return std::nullopt;
}

}  // namespace psrun
