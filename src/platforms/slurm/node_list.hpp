#pragma once

#include "base/text.hpp"

namespace psrun::slurm {

/// `n[01-03,07],gpu1` as n01, n02, n03, n07, gpu1. Throws a usage error.
Strings expand_node_list(std::string_view list);

}  // namespace psrun::slurm
