#pragma once

#include "cli/psctl/timeline.hpp"

namespace psrun {

/// How every page begins, so that psctl knows its own.
constexpr std::string_view kPageStart = "<!doctype html>\n<!-- psctl report -->\n";

/// One HTML page that loads nothing and runs nothing.
std::string report_page(Json result, const Timeline& timeline);

}  // namespace psrun
