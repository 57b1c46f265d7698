#pragma once

// A flag is one row of a table. --help, completion, the job file's key, the value's check and the
// comparison between nodes all follow from it.

#include <functional>

#include "planner/job_spec.hpp"
#include "planner/settings.hpp"

namespace psrun {

struct FlagType {
  std::string placeholder;  ///< Empty: a switch. Completion offers its small words, as in `N|gpu`.
  char separator = 0;       ///< Between the items of a list.
  bool repeatable = false;

  /// Checks the value, puts it into its field, and says what the field then holds. A flag that
  /// means nothing by itself has no field, and is read together with its relatives.
  std::function<std::string(const Settings&, const std::string& name, JobSpec&)> store;

  bool is_boolean() const { return placeholder.empty() || placeholder == "true|false"; }
};

struct Flag {
  enum Trait : std::uint8_t {
    kPlain,
    kCommandLineOnly,
    kNodesMustAgree,
    kNamesHosts,
    kNamesLeader,
    kRehearsalOnly
  };

  std::string name;  ///< Without dashes, and with `_` between words.
  FlagType type;
  std::string help;
  Strings aliases;
  Trait trait = kPlain;
  std::string role_key;  ///< Its other spelling, under `roles:` in a job file: "trainer.count".
};

/// Flags of another launcher that psrun refuses, and what to do instead.
struct ForeignFlags {
  Strings names;
  std::string_view advice;
};

namespace flag {

template <typename Part, typename Field>
FlagType stored(const std::string& placeholder, Field Part::*field, auto read, auto show) {
  const auto store = [=](const Settings& settings, const std::string& name, JobSpec& spec) {
    Field& value =
        std::get<Part&>(std::tie(spec, spec.cluster, spec.timeouts, spec.recovery, spec.output)).*
        field;
    if (settings.has(name)) value = std::invoke(read, settings, name);
    return cat(show(value));
  };
  return {.placeholder = placeholder, .store = store};
}

FlagType text(const std::string& placeholder, auto field) {
  return stored(
      placeholder, field, [](auto& settings, auto& name) { return settings.text(name); },
      std::identity());
}

FlagType number(auto field, int least, int most, const std::string& placeholder = "N") {
  const auto read = [=](auto& settings, auto& name) { return settings.integer(name, least, most); };
  return stored(placeholder, field, read, [](std::optional<int> n) { return n ? cat(*n) : ""; });
}

FlagType port(auto field) { return number(field, 1, 65535, "PORT"); }
FlagType size(auto field) { return stored("SIZE", field, &Settings::bytes, format_bytes); }

FlagType time(auto field, Duration least = 0s) {
  const auto read = [least](const Settings& settings, const std::string& name) {
    if (settings.duration(name) >= least) return settings.duration(name);
    throw settings.error(name,
                         cat("must be ", format_duration(least), " or more; inf means no limit"));
  };
  return stored("TIME", field, read, format_duration);
}

FlagType on_off(auto field, const std::string& placeholder = "") {
  return stored(placeholder, field, &Settings::boolean, [](bool on) { return on ? "on" : "off"; });
}

FlagType one_of(const Strings& words, auto field) {
  const auto read = [=](const Settings& settings, const std::string& name) {
    if (has(words, settings.text(name))) return settings.text(name);
    throw settings.expected(
        name, cat(join({words.begin(), words.end() - 1}, ", "), " or ", words.back()));
  };
  return stored(join(words, "|"), field, read, std::identity());
}

inline FlagType list(const std::string& placeholder, char separator = ',') {
  return {placeholder, separator};
}
inline FlagType repeated(const std::string& placeholder) { return {placeholder, 0, true}; }

}  // namespace flag
}  // namespace psrun
