#pragma once

#include <map>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/time.hpp"

namespace psrun {

/// Values as they would be typed, by the flag's main name.
using FlagValues = std::map<std::string, std::string>;

/// Flag values from every source, by the flag's main name. A getter throws a usage error that says
/// where a bad value was written.
class Settings {
 public:
  /// Lowest first.
  enum class Source : std::uint8_t {
    kPlatformDefault,
    kVariable,
    kJobFile,
    kCommandLine,
    kPlatformOverride
  };

  Settings(const FlagValues& command_line = {});

  /// `origin` is how errors name it: "--grace", "job.yaml:3: grace".
  void set(const std::string& name, std::string value, Source source, std::string origin);

  /// For a flag that is another launcher's way to say one of psrun's.
  void copy(const std::string& from, const std::string& to) { values_[to] = values_.at(from); }
  void respell(const std::string& name, std::string text) {
    values_.at(name).back().text = std::move(text);
  }
  void drop(const std::string& name) { values_.erase(name); }

  bool has(const std::string& name) const { return values_.contains(name); }
  bool has_any(const Strings& names) const;

  /// Whether the value was given under this alias of the flag.
  bool spelt(const std::string& name, const std::string& alias) const;

  /// Of flags that say the same thing in different ways, the one from the highest source, or "".
  /// Two from one source are an error.
  std::string strongest(const Strings& names) const;

  std::string text(const std::string& name, const std::string& fallback = "") const;

  // These need a flag that was given.
  int integer(const std::string& name, int least, int most) const;
  Duration duration(const std::string& name) const;
  std::int64_t bytes(const std::string& name) const;

  bool boolean(const std::string& name) const;
  Strings list(const std::string& name) const { return split_list(text(name)); }

  /// Every value given, lowest source first.
  Strings all(const std::string& name) const;
  FlagValues values() const;

  /// Those that count and came from `source`, as `--name=value`.
  Strings words_from(Source source) const;

  Error error(const std::string& name, const std::string& problem) const;
  Error expected(const std::string& name, const std::string& what) const;

 private:
  struct Value {
    std::string text;
    Source source;
    std::string origin;
  };

  std::map<std::string, std::vector<Value>> values_;  ///< The last one counts.
};

}  // namespace psrun
