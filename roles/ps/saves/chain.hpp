#pragma once

#include "ps/saves/saved_rows.hpp"

namespace psrun::ps {

// One server's rows in an incremental save: its own file, laid over those of its parent.
std::unique_ptr<SavedRows> lay_over(std::unique_ptr<SavedRows> file,
                                    std::unique_ptr<SavedRows> parent, const Path& path);

}  // namespace psrun::ps
