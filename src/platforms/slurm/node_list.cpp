#include "platforms/slurm/node_list.hpp"

#include <algorithm>

#include "platforms/query.hpp"

namespace psrun::slurm {
namespace {

constexpr std::size_t kMaxDigits = 18;

void require(bool condition) {
  if (!condition) throw usage_error("it is not a list such as n[01-03,07]");
}

void check_size(std::size_t count) {
  if (count > kMaxNodes) throw usage_error(cat("it is over the limit of ", kMaxNodes, " nodes"));
}

std::int64_t number(const std::string& digits) {
  require(!digits.empty() && digits.size() <= kMaxDigits &&
          digits.find_first_not_of("0123456789") == std::string::npos);
  return std::stoll(digits);
}

/// `08-10,5` as 08, 09, 10, 5.
Strings expand_ranges(std::string_view ranges) {
  Strings numbers;
  for (const std::string& range : split(ranges, ',')) {
    const Strings ends = split(range, '-');
    const std::int64_t first = number(ends.front());
    const std::int64_t last = number(ends.back());
    require(ends.size() <= 2 && first <= last);
    check_size(numbers.size() + (last - first + 1));
    for (std::int64_t next = first; next <= last; ++next) {
      std::string digits = cat(next);
      digits.insert(0, std::max(ends.front().size(), digits.size()) - digits.size(), '0');
      numbers.push_back(digits);
    }
  }
  return numbers;
}

Strings combined(const Strings& starts, const Strings& ends) {
  check_size(starts.size() * ends.size());
  Strings names;
  for (const std::string& start : starts) {
    for (const std::string& end : ends) names.push_back(start + end);
  }
  return names;
}

/// Expands the entry that starts `rest`, up to the next comma outside brackets, and removes it.
Strings take_entry(std::string_view& rest) {
  Strings names = {""};
  while (!rest.empty() && rest[0] != ',') {
    const bool bracket = rest[0] == '[';
    const std::size_t end = rest.find_first_of(bracket ? "]" : "[,");
    require(!bracket || end != std::string_view::npos);
    names = combined(names, bracket ? expand_ranges(rest.substr(1, end - 1))
                                    : Strings{std::string(rest.substr(0, end))});
    rest.remove_prefix(bracket ? end + 1 : std::min(end, rest.size()));
    require(is_host_name(names.back()));
  }
  require(!names.front().empty());
  return names;
}

}  // namespace

Strings expand_node_list(std::string_view list) {
  try {
    Strings nodes;
    for (std::string_view rest = trim(list);; rest.remove_prefix(1)) {
      for (const std::string& name : take_entry(rest)) nodes.push_back(name);
      check_size(nodes.size());
      if (rest.empty()) return nodes;
    }
  } catch (const Error& error) {
    throw usage_error(cat("cannot use Slurm's node list '", printable(list, 80),
                          "': ", error.what(), "; with --platform none, psrun ignores Slurm"));
  }
}

}  // namespace psrun::slurm
