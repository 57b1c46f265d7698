#include "spawner/wrappers.hpp"

#include <algorithm>
#include <span>

#include "base/files.hpp"

namespace psrun {
namespace {

using Words = std::span<const std::string>;

bool is_option(const std::string& word) { return word.starts_with('-') && word != "-m"; }

/// The wrapper may have looked the first word up.
bool ends_with(Words outer, Words end) {
  if (end.empty() || end.size() >= outer.size()) return false;
  const Words last = outer.last(end.size());
  return base_name(last[0]) == base_name(end[0]) &&
         std::ranges::equal(last.subspan(1), end.subspan(1));
}

}  // namespace

bool is_wrapped_in(const Strings& inner, const Strings& outer) {
  if (ends_with(outer, inner)) return true;
  if (inner.empty()) return false;
  // The wrapper, or a #! line, may have put an interpreter first. `zcat FILE` is no such case.
  const Words script(std::find_if_not(inner.begin() + 1, inner.end(), is_option), inner.end());
  if (!ends_with(outer, script)) return false;
  if (script[0] != "-m" && !script[0].ends_with(".py") && !is_executable(script[0])) return false;
  // A script that starts copies of itself has nothing but its interpreter before it.
  const Words before = Words(outer).first(outer.size() - script.size());
  return !base_name(before[0]).starts_with("python") ||
         !std::ranges::all_of(before.subspan(1), is_option);
}

}  // namespace psrun
