#include "cli/job_file.hpp"

#include <algorithm>

#include "base/command_words.hpp"
#include "base/files.hpp"
#include "cli/flags.hpp"
#include "cli/yaml_tree.hpp"
#include "planner/frameworks/framework.hpp"

namespace psrun {
namespace {

using Kind = YamlNode::Kind;

constexpr int kFormat = 1;
constexpr std::size_t kMaxFileBytes = 256 << 10;
constexpr std::size_t kMaxRoles = 64;
constexpr std::size_t kMaxRoleNameBytes = 32;

/// People write the names that their framework uses.
std::string usual_role_name(const std::string& name) {
  if (has({"server", "servers", "ps", "pservers"}, name)) return "pserver";
  if (has({"worker", "workers", "trainers"}, name)) return "trainer";
  for (const Framework& framework : frameworks()) {
    if (framework.role_aliases.contains(name)) return framework.role_aliases.at(name);
  }
  return name;
}

/// It becomes part of a file's name, and an entry of --console.
bool is_role_name(const std::string& name) {
  return !name.empty() && name.size() <= kMaxRoleNameBytes && name[0] >= 'a' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos &&
         !has({"all", "none"}, name);
}

/// 0 if the setting takes no list.
char separator_of(const std::string& setting) {
  if (const Flag* flag = find_flag(setting)) return flag->type.separator;
  return setting.ends_with(".count") || setting.ends_with(".per_node") ? 0 : ',';
}

class Reader {
 public:
  Reader(std::string path, Settings& settings) : path_(std::move(path)), settings_(settings) {}

  JobFile read(const YamlNode& root) {
    if (root.kind != Kind::kMap) {
      throw error_at(path_, root.kind == Kind::kNothing ? 1 : root.line,
                     "expected lines of the form `key: value`, such as `worker_num: 4`");
    }
    // First, since a newer format explains any key that is unknown.
    const auto format = std::ranges::find(root.children, "format", &YamlNode::key);
    if (format != root.children.end()) check_format(*format);
    for (const YamlNode& entry : root.children) {
      if (entry.key == "command") {
        file_.command = command(entry);
      } else if (entry.key == "roles") {
        for (const YamlNode& role : entries(entry)) read_role(role);
      } else if (entry.key == "env") {
        read_job_variables(entry);
      } else if (entry.key != "format") {
        read_flag(entry);
      }
    }
    return std::move(file_);
  }

 private:
  std::string origin(const YamlNode& node) const {
    const std::string key = node.key.empty() ? "" : ": " + printable(node.key, 80);
    return cat(printable(path_), ":", node.line, key);
  }
  Error error(const YamlNode& node, const std::string& problem) const {
    return usage_error(cat(origin(node), ": ", problem));
  }
  Error unknown_key(const YamlNode& entry, const std::string& advice) const {
    return error_at(path_, entry.line, cat("the key ", printable(entry.key, 80), " ", advice));
  }

  const std::vector<YamlNode>& entries(const YamlNode& node) const {
    if (node.kind == Kind::kMap || node.kind == Kind::kNothing) return node.children;
    throw error(node, "expected indented lines of the form `key: value` below it");
  }

  const std::string& text(const YamlNode& node) const {
    if (node.kind == Kind::kText) return node.text;
    if (node.kind == Kind::kNothing) throw error(node, "has no value; give one, or drop the line");
    throw error(node, node.kind == Kind::kList
                          ? "expected one value, but got a list; quote a value that begins with ["
                          : "expected a value, but got a map; quote a value that holds : or {");
  }

  Strings texts(const YamlNode& node) const {
    if (node.kind != Kind::kList) return {text(node)};
    Strings items;
    for (const YamlNode& item : node.children) items.push_back(text(item));
    return items;
  }

  bool boolean(const YamlNode& node) const {
    if (const auto value = parse_bool(text(node))) return *value;
    throw error(node, cat("expected true or false, but got '", printable(node.text, 80), "'"));
  }

  void check_format(const YamlNode& entry) const {
    const std::int64_t format = parse_integer(text(entry)).value_or(0);
    if (format < 1) throw error(entry, cat("expected ", kFormat));
    if (format > kFormat) {
      throw error(entry, cat(format, " is newer than the format that this psrun reads (", kFormat,
                             "); upgrade psrun"));
    }
  }

  void check_framework(const YamlNode& entry) const {
    const std::string& name = text(entry);
    try {
      find_framework(name);
    } catch (const Error& unknown) {
      throw error_at(path_, entry.line, unknown.what());
    }
  }

  Strings command(const YamlNode& entry) const {
    Strings words =
        entry.kind == Kind::kList ? texts(entry) : split_command(text(entry), origin(entry));
    if (words.empty() || words.front().empty() || words == Strings{"-m"}) {
      throw error(entry, "expected a program and its arguments");
    }
    return words;
  }

  /// From a map, or from a list of NAME=VALUE. Errors never echo a value: it may be a secret.
  Environment variables(const YamlNode& entry) const {
    Environment found;
    const auto add = [&](const YamlNode& node, const std::string& name, const std::string& value) {
      if (name.empty() || name.find_first_of("= \t\n") != std::string::npos) {
        throw error_at(path_, node.line, "expected a variable, as in `NAME: value`");
      }
      if (name == "PSRUN_SECRET") {
        throw error(node, "the job's secret is never given to roles; use secret_file");
      }
      if (!found.emplace(name, value).second) {
        throw error(node, printable(name, 80) + " is given twice; keep one");
      }
    };
    for (const YamlNode& item : entry.kind == Kind::kText ? std::vector{entry} : entry.children) {
      if (entry.kind == Kind::kMap) {
        add(item, item.key, item.kind == Kind::kNothing ? "" : text(item));
      } else if (const std::size_t equals = item.text.find('='); equals != std::string::npos) {
        add(item, item.text.substr(0, equals), item.text.substr(equals + 1));
      } else {
        add(item, "", "");
      }
    }
    return found;
  }

  void read_job_variables(const YamlNode& entry) {
    for (const auto& [name, value] : variables(entry)) {
      file_.assignments.push_back(cat(name, "=", value));
      settings_.set("env", file_.assignments.back(), Settings::Source::kJobFile, origin(entry));
    }
  }

  /// One setting has several spellings: a flag's aliases, and a key of its role.
  void claim(const std::string& setting, const YamlNode& entry) {
    if (const auto [first, fresh] = claimed_.emplace(setting, &entry); !fresh) {
      throw error(entry, cat("is given twice, first as ", first->second->key, " on line ",
                             first->second->line, "; keep one"));
    }
  }

  void set(const std::string& setting, const YamlNode& entry) {
    claim(setting, entry);
    const Flag* flag = find_flag(setting);
    if (flag != nullptr && flag->type.placeholder == "COMMAND" && entry.kind == Kind::kList) {
      Strings words = texts(entry);
      std::ranges::transform(words, words.begin(), shell_quote);
      return settings_.set(setting, join(words, " "), Settings::Source::kJobFile, origin(entry));
    }
    const char separator = separator_of(setting);
    settings_.set(setting, separator != 0 ? join(texts(entry), cat(separator)) : text(entry),
                  Settings::Source::kJobFile, origin(entry));
  }

  void read_flag(const YamlNode& entry) {
    const Flag* flag = find_flag(entry.key);
    if (flag == nullptr) {
      const std::string bare = entry.key.substr(
          std::min<std::size_t>(entry.key.find_first_not_of('-'), entry.key.size()));
      throw unknown_key(entry, advice_on_unknown_flag(bare, "", {"command", "roles", "format"}));
    }
    if (flag->trait == Flag::kCommandLineOnly) {
      throw error(entry, "works only on the command line; drop this line");
    }
    if (flag->type.is_boolean()) boolean(entry);
    if (flag->name == "framework") check_framework(entry);
    if (!flag->type.repeatable) return set(flag->name, entry);
    claim(flag->name, entry);
    for (const std::string& item : texts(entry)) {
      settings_.set(flag->name, item, Settings::Source::kJobFile, origin(entry));
    }
  }

  void read_role(const YamlNode& node) {
    if (!is_role_name(node.key)) {
      throw error(node, cat("a role's name is a small letter and up to ", kMaxRoleNameBytes - 1,
                            " more of a-z, 0-9, _ and -, and is not all or none"));
    }
    if (file_.roles.size() == kMaxRoles) {
      throw error(node, cat("a job has at most ", kMaxRoles, " roles"));
    }
    RoleEntry role{.name = usual_role_name(node.key), .origin = origin(node)};
    claim("roles." + role.name, node);
    for (const YamlNode& entry : entries(node)) read_role_key(entry, role);
    if (role.command.empty()) refuse_misspelling(node, role.name);
    file_.roles.push_back(std::move(role));
  }

  void read_role_key(const YamlNode& entry, RoleEntry& role) {
    const Strings keys = {"command", "count", "per_node", "endpoints", "nodes",
                          "gpus",    "env",   "wait",     "after"};
    std::string key = replace_all(entry.key, "-", "_");
    if (key == "devices") key = "gpus";
    if (!has(keys, key)) {
      throw unknown_key(
          entry, cat("is unknown; a role takes ", join(keys, ", "), ".", suggestion(key, keys)));
    }
    if (key == "command") {
      role.command = command(entry);
    } else if (key == "env") {
      role.variables = variables(entry);
    } else if (key == "wait") {
      role.wait = boolean(entry);
    } else if (key == "after") {
      role.after = split_list(join(texts(entry), ","));
    } else {
      role.gives_gpus |= key == "gpus";
      set(role_setting(role.name, key), entry);
    }
  }

  /// It would otherwise run the job's program as one more role, in silence.
  void refuse_misspelling(const YamlNode& node, const std::string& name) const {
    Strings known = {"pserver", "trainer", "worker"};
    for (const Framework& framework : frameworks()) {
      for (const RoleSpec& role : framework.roles) known.push_back(role.name);
    }
    const std::string near = suggestion(name, known);
    if (has(known, name) || near.empty()) return;
    throw error(node, "a role of your own by this name needs its own command." + near);
  }

  std::string path_;
  Settings& settings_;
  JobFile file_;
  std::map<std::string, const YamlNode*> claimed_;
};

}  // namespace

JobFile parse_job_file(const std::string& text, const std::string& path, Settings& settings) {
  return Reader(path, settings).read(parse_yaml(text, path));
}

JobFile read_job_file(const std::string& path, Settings& settings) {
  return parse_job_file(read_user_text(path, "job file", kMaxFileBytes), path, settings);
}

}  // namespace psrun
