#include "runtime/cluster/program_versions.hpp"

#include <boost/crc.hpp>
#include <filesystem>

#include "base/files.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMaxScriptBytes = 4 << 20;

using Versions = std::map<std::string, std::string>;

void add_script(const std::string& path, Versions& versions) {
  const auto content = is_regular_file(path) ? read_file(path, kMaxScriptBytes) : std::nullopt;
  if (!content || content->starts_with("\177ELF")) return;
  boost::crc_32_type crc;
  crc.process_bytes(content->data(), content->size());
  versions.emplace(printable(base_name(path), 200),
                   cat(content->size(), " bytes (CRC ", crc.checksum(), ")"));
}

/// The folder tells the environment, and the file behind the links the version: python3.11.
std::string python_version(const std::string& path) {
  std::error_code ignored;
  const auto folder = std::filesystem::canonical(parent_folder(absolute_path(path)), ignored);
  return printable((folder / std::filesystem::canonical(path, ignored).filename()).string(), 300);
}

void add_command(const Strings& command, Versions& versions) {
  const std::string name = base_name(command.front());
  const bool python = name.starts_with("python");
  if (!python && name != "sh" && name != "bash") return add_script(command.front(), versions);
  auto script = command.begin() + 1;
  // Past the options, and the values of those that take one.
  while (script != command.end() &&
         (script->starts_with('-') || has({"-X", "-W", "-o"}, script[-1])))
    ++script;
  if (script == command.end() || script[-1] == "-c") return;
  if (script[-1] == "-m") {
    const std::string module = replace_all(*script, ".", "/");
    add_script(is_regular_file(module + ".py") ? module + ".py" : module + "/__main__.py",
               versions);
  } else {
    add_script(*script, versions);
  }
  if (python) {
    versions.emplace("the interpreter of " + printable(base_name(*script), 200),
                     python_version(command.front()));
  }
}

}  // namespace

Programs survey_programs(const LaunchConfig& launch) {
  if (launch.spec.cluster.alone() || launch.trouble) return {};
  Versions versions;
  for (const RoleSpec& role : launch.spec.roles) {
    if (!role.command.empty()) add_command(role.command, versions);
  }
  for (const std::string& path : launch.platform.compared_files) add_script(path, versions);
  return {{versions.begin(), versions.end()}, launch.platform.programs_must_match};
}

}  // namespace psrun
