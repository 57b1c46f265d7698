// Tells whether an attempt can reach what the job's earlier attempts have learnt. A mark stands for
// the place where that is kept: trainer 0 finds it, and every node remembers the one it trained
// with.
#pragma once

#include <optional>
#include <psrun/identity.hpp>
#include <string>

namespace psrun::train {

// Nothing unless this job has marked the folder.
std::optional<int> folder_mark(const std::string& folder, const Identity& self);

// Gives the folder a mark that no other folder of this job has, unless it has one.
int mark_folder(const std::string& folder, const Identity& self);

std::optional<int> remembered_mark(const Identity& self);
void remember_mark(int mark, const Identity& self);

// The cause and the remedy, for an attempt whose mark is not the remembered one.
std::string out_of_reach(const std::string& checkpoint_dir, const Identity& self);

}  // namespace psrun::train
