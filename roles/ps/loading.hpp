#pragma once

#include "ps/save_folder.hpp"

namespace psrun::ps {

// New tables, declared as `declared` are, with the saved rows that belong on this server.
LocalTables load_tables(const SaveFolder& folder, SaveId save, Seat seat,
                        const LocalTables& declared);

}  // namespace psrun::ps
