#pragma once

#include "ps/protocol/disk_work.hpp"
#include "ps/saves/disk.hpp"

namespace psrun::ps {

// Does one server's part of a step. Any step may be done again after it was cut short.
DiskResult perform(Disk& disk, const DiskWork& work);

}  // namespace psrun::ps
