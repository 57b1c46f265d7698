#include "cli/job_file.hpp"

#include <yaml-cpp/yaml.h>

#include <set>

#include "base/files.hpp"
#include "cli/flags.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMaxFileBytes = 256 << 10;

class Reader {
 public:
  Reader(std::string path, Settings& settings) : path_(std::move(path)), settings_(settings) {}

  JobFile read(const YAML::Node& root) {
    JobFile file;
    for_each_entry(root, "the file", [&](const YAML::Node& key, const YAML::Node& value) {
      if (key.Scalar() == "command") {
        file.command = words(value);
      } else if (key.Scalar() == "roles") {
        for_each_entry(value, "roles", [&](const YAML::Node& name, const YAML::Node& entry) {
          file.roles.push_back(role(name, entry));
        });
      } else {
        flag(key, value);
      }
    });
    return file;
  }

 private:
  std::string origin(const YAML::Node& node) const { return cat(path_, ":", node.Mark().line + 1); }
  Error error(const YAML::Node& node, const std::string& problem) const {
    return usage_error(cat(origin(node), ": ", problem));
  }

  template <typename Visit>
  void for_each_entry(const YAML::Node& map, const std::string& what, const Visit& visit) const {
    if (!map.IsMap()) throw error(map, what + " must hold lines of the form `key: value`");
    std::set<std::string> seen;
    for (const auto& entry : map) {
      if (!seen.insert(scalar(entry.first)).second) {
        throw error(entry.first, entry.first.Scalar() + " is given twice; keep one");
      }
      visit(entry.first, entry.second);
    }
  }

  std::string scalar(const YAML::Node& node) const {
    if (!node.IsScalar()) throw error(node, "expected a single value");
    return node.Scalar();
  }

  Strings words(const YAML::Node& node) const {
    if (!node.IsSequence()) return {scalar(node)};
    Strings items;
    for (const YAML::Node& item : node) items.push_back(scalar(item));
    return items;
  }

  void set(const std::string& name, const YAML::Node& key, const std::string& value) {
    settings_.set(name, value, Settings::Source::kJobFile, cat(origin(key), ": ", key.Scalar()));
  }

  void flag(const YAML::Node& key, const YAML::Node& value) {
    const Flag* known = find_flag(key.Scalar());
    if (known == nullptr) {
      throw error(key,
                  cat("the key ", key.Scalar(), " ", advice_on_unknown_flag(key.Scalar(), "")));
    }
    if (!known->repeatable) return set(known->name, key, join(words(value), ","));
    for (const std::string& item : words(value)) set(known->name, key, item);
  }

  RoleEntry role(const YAML::Node& name, const YAML::Node& entry) {
    RoleEntry role{.name = name.Scalar(), .origin = origin(name)};
    for_each_entry(entry, role.name, [&](const YAML::Node& key, const YAML::Node& value) {
      if (key.Scalar() == "command") {
        role.command = words(value);
      } else if (has({"count", "per_node", "endpoints", "nodes", "gpus"}, key.Scalar())) {
        set(role_setting(role.name, key.Scalar()), key, join(words(value), ","));
      } else {
        throw error(key, cat("a role has no key ", key.Scalar()));
      }
    });
    return role;
  }

  std::string path_;
  Settings& settings_;
};

}  // namespace

std::string role_setting(const std::string& role, const std::string& key) {
  static const std::map<std::string, std::string> flags = {
      {"pserver.count", "server_num"},
      {"pserver.per_node", "servers_per_node"},
      {"pserver.endpoints", "servers"},
      {"pserver.nodes", "server_nodes"},
      {"trainer.count", "worker_num"},
      {"trainer.per_node", "workers_per_node"},
      {"trainer.endpoints", "workers"},
      {"trainer.nodes", "worker_nodes"},
      {"trainer.gpus", "gpus"},
      {"coordinator.count", "coordinator_num"},
      {"coordinator.endpoints", "coordinators"},
      {"heter_trainer.endpoints", "heter_workers"},
  };
  const std::string name = cat(role, ".", key);
  return value_or(flags, name, name);
}

JobFile read_job_file(const std::string& path, Settings& settings) {
  const std::string text = read_user_text(path, "job file", kMaxFileBytes);
  try {
    return Reader(path, settings).read(YAML::Load(text));
  } catch (const YAML::Exception& error) {
    throw usage_error(cat(path, ":", error.mark.line + 1, ": ", error.msg));
  }
}

}  // namespace psrun
