#include "platforms/ssh/host_file.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "platforms/query.hpp"

namespace psrun::ssh {
namespace {

constexpr std::size_t kMaxFileBytes = 1 << 20;

std::string in_quotes(std::string_view text) { return cat("'", printable(text, 80), "'"); }

Strings words_of(const std::string& line) {
  std::string text = replace_all(line.substr(0, line.find('#')), "\t", " ");
  text = join(split_list(replace_all(text, "\u00a0", " "), ' '), " ");
  return split_list(replace_all(replace_all(text, " =", "="), "= ", "="), ' ');
}

int read_slots(std::string_view text) {
  const std::int64_t slots = parse_integer(text).value_or(0);
  if (slots < 1 || slots > kMaxProcessesPerNode) {
    throw usage_error(
        cat("slots are a number from 1 to ", kMaxProcessesPerNode, ", not ", in_quotes(text)));
  }
  return static_cast<int>(slots);
}

/// `[user@]name`. Neither part may pass for one of ssh's options.
Host read_login(const std::string& word) {
  const std::size_t at = word.rfind('@');
  Host host{.name = word.substr(at + 1), .user = at == std::string::npos ? "" : word.substr(0, at)};
  if (word.starts_with('-') || host.name.starts_with('-')) {
    throw usage_error(in_quotes(word) +
                      " looks like an option, not a host; give options with --ssh");
  }
  const bool good_user = at == std::string::npos || is_host_name(replace_all(host.user, "@", ""));
  if (!is_host_name(host.name) || !good_user) {
    throw usage_error(in_quotes(word) +
                      " is not a host name or IPv4 address; write one host a line");
  }
  return host;
}

/// Says whether the line gives slots.
bool read_slots_among(const Strings& words, Host& host) {
  std::optional<int> slots, most;
  if (const std::size_t colon = words[0].find(':'); colon != std::string::npos) {
    slots = read_slots(words[0].substr(colon + 1));
  }
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::size_t equals = words[i].find('=');
    const std::string key = equals == std::string::npos ? "" : lower(words[i].substr(0, equals));
    if (has({"slots", "cpu", "count"}, key)) {
      slots = read_slots(words[i].substr(equals + 1));
    } else if (has({"max_slots", "max-slots"}, key)) {
      // To mpirun, 0 is no limit.
      if (words[i].substr(equals) != "=0") most = read_slots(words[i].substr(equals + 1));
    } else {
      throw usage_error(cat(in_quotes(words[i]),
                            " is not understood; a line is `host`, `user@host`, ",
                            "`host slots=4` or `host:4`"));
    }
  }
  host.slots = slots.value_or(most.value_or(host.slots));
  host.max_slots = most.value_or(host.max_slots);
  return slots || most;
}

void add_line(const Strings& words, HostFile& file) {
  if (std::ranges::count(words[0], ':') > 1) {
    throw usage_error(in_quotes(words[0]) +
                      " has several colons; psrun needs names or IPv4 addresses");
  }
  Host host = read_login(words[0].substr(0, words[0].find(':')));
  const bool numbered = read_slots_among(words, host);
  const auto earlier = std::ranges::find(file.hosts, host.name, &Host::name);
  file.gives_slots = file.gives_slots || numbered || earlier != file.hosts.end();
  if (earlier == file.hosts.end()) {
    if (file.hosts.size() == kMaxHosts)
      throw usage_error(cat("over the limit of ", kMaxHosts, " hosts"));
    file.hosts.push_back(host);
  } else if (earlier->user == host.user) {
    earlier->slots = read_slots(cat(earlier->slots + host.slots));
    earlier->max_slots = std::min(earlier->max_slots + host.max_slots, kMaxProcessesPerNode);
  } else {
    throw usage_error(host.name + " was listed before with another user; choose one");
  }
}

}  // namespace

Strings HostFile::names() const {
  Strings result;
  for (const Host& host : hosts) result.push_back(host.name);
  return result;
}

HostFile parse_host_file(std::string_view text, const std::string& path) {
  HostFile file;
  const Strings lines = split(text, '\n');
  for (std::size_t i = 0; i < lines.size(); ++i) {
    try {
      if (const Strings words = words_of(lines[i]); !words.empty()) add_line(words, file);
    } catch (const Error& error) {
      throw usage_error(cat(path, ":", i + 1, ": ", error.what()));
    }
  }
  if (file.hosts.empty()) {
    throw usage_error(cat("the host file ", shell_quote(path), " names no host; write one a line"));
  }
  return file;
}

HostFile read_host_file(const std::string& path) {
  return parse_host_file(read_user_text(path, "host file", kMaxFileBytes), path);
}

}  // namespace psrun::ssh
