// Saving and loading. All trainers wait, so that the tables stand still, and the first one leads
// the servers through the steps.
#pragma once

#include "ps/client/requests.hpp"

namespace psrun::ps {

// `folder` is absolute, since the servers may have another working directory.
void save_tables(Requests& requests, const std::string& folder, std::string_view extra,
                 bool incremental);
std::optional<std::string> load_tables(Requests& requests, const std::string& folder, bool strict);

}  // namespace psrun::ps
