#pragma once

#include <map>
#include <optional>

#include "base/error.hpp"
#include "base/flag.hpp"
#include "base/time.hpp"

namespace psrun {

/// Flag values from every source, by the flag's main name. A getter throws a usage error that says
/// where a bad value was written.
class Settings {
 public:
  /// Lowest first.
  enum class Source : std::uint8_t { kPlatformDefault, kJobFile, kCommandLine, kPlatformOverride };

  /// `origin` is how errors name it: "--grace", "job.yaml:3: grace".
  void set(const std::string& name, std::string value, Source source, std::string origin);

  bool has(const std::string& name) const { return values_.contains(name); }

  /// Of flags that say the same thing in different ways, the one from the highest source, or "".
  /// Two from one source are an error.
  std::string strongest(const Strings& names) const;

  std::optional<std::string> text(const std::string& name) const;
  std::optional<int> integer(const std::string& name, int least, int most) const;
  std::optional<int> port(const std::string& name) const { return integer(name, 1, 65535); }
  std::optional<Duration> duration(const std::string& name) const;
  std::optional<std::int64_t> bytes(const std::string& name) const;
  std::optional<std::string> choice(const std::string& name, const Strings& choices) const;
  bool boolean(const std::string& name, bool fallback = false) const;
  Strings list(const std::string& name) const { return split_list(text(name).value_or("")); }

  /// Every value given, lowest source first.
  Strings all(const std::string& name) const;
  FlagValues flags() const;

  Error error(const std::string& name, const std::string& problem) const;

 private:
  struct Value {
    std::string text;
    Source source;
    std::string origin;
  };
  Error expected(const std::string& name, const std::string& what) const;

  std::map<std::string, std::vector<Value>> values_;  ///< The last one counts.
};

}  // namespace psrun
