#include "planner/settings.hpp"

#include <algorithm>

namespace psrun {

Settings::Settings(const FlagValues& command_line) {
  for (const auto& [name, value] : command_line)
    set(name, value, Source::kCommandLine, "--" + name);
}

void Settings::set(const std::string& name, std::string value, Source source, std::string origin) {
  std::vector<Value>& values = values_[name];
  values.insert(std::ranges::upper_bound(values, source, {}, &Value::source),
                {std::move(value), source, std::move(origin)});
}

bool Settings::has_any(const Strings& names) const {
  return std::ranges::any_of(names, [this](const std::string& name) { return has(name); });
}

bool Settings::spelt(const std::string& name, const std::string& alias) const {
  return has(name) && replace_all(values_.at(name).back().origin, "-", "_").ends_with(alias);
}

Error Settings::error(const std::string& name, const std::string& problem) const {
  return usage_error(cat(has(name) ? values_.at(name).back().origin : "--" + name, ": ", problem));
}

Error Settings::expected(const std::string& name, const std::string& what) const {
  return error(name, cat("expected ", what, ", but got '", printable(text(name), 80), "'"));
}

std::string Settings::strongest(const Strings& names) const {
  Strings given = names;
  std::erase_if(given, [this](const std::string& name) { return !has(name); });
  const auto source = [this](const std::string& name) { return values_.at(name).back().source; };
  std::ranges::stable_sort(given, std::greater(), source);
  if (given.size() > 1 && source(given[0]) == source(given[1])) {
    throw error(given[0], cat("cannot be used together with ", values_.at(given[1]).back().origin,
                              "; give only one of them"));
  }
  return given.empty() ? "" : given.front();
}

std::string Settings::text(const std::string& name, const std::string& fallback) const {
  return has(name) ? values_.at(name).back().text : fallback;
}

int Settings::integer(const std::string& name, int least, int most) const {
  const auto number = parse_integer(text(name));
  if (!number || *number < least || *number > most) {
    throw expected(name, cat("a whole number from ", least, " to ", most));
  }
  return static_cast<int>(*number);
}

Duration Settings::duration(const std::string& name) const {
  if (const auto parsed = parse_duration(text(name))) return *parsed;
  throw expected(name, "a duration such as 30, 0.5, 500ms, 5m, 2h or inf");
}

std::int64_t Settings::bytes(const std::string& name) const {
  const std::string size = upper(trim(text(name)));
  const std::size_t digits = std::min(size.find_first_not_of("0123456789"), size.size());
  const std::int64_t number = parse_integer(size.substr(0, digits)).value_or(0);
  for (int shift = 0; const std::string prefix : {"", "K", "M", "G"}) {
    const bool matches =
        psrun::has({prefix, prefix + "B", prefix + "IB"}, trim(size.substr(digits)));
    if (matches && number < (1LL << (50 - shift)) && number << shift >= 1024)
      return number << shift;
    shift += 10;
  }
  throw expected(name, "a size of 1K or more, such as 64K, 100M or 2G");
}

bool Settings::boolean(const std::string& name) const {
  if (const auto parsed = parse_bool(text(name, "false"))) return *parsed;
  throw expected(name, "true or false");
}

Strings Settings::all(const std::string& name) const {
  Strings texts;
  if (!has(name)) return texts;
  for (const Value& value : values_.at(name)) texts.push_back(value.text);
  return texts;
}

FlagValues Settings::values() const {
  FlagValues flags;
  for (const auto& [name, values] : values_) flags[name] = values.back().text;
  return flags;
}

Strings Settings::words_from(Source source) const {
  Strings words;
  for (const auto& [name, values] : values_) {
    if (values.back().source == source) words.push_back(cat("--", name, "=", values.back().text));
  }
  return words;
}

}  // namespace psrun
