// Which of a folder's generations to load, and which to keep.
#pragma once

#include <functional>

#include "ps/protocol/file_orders.hpp"

namespace psrun::ps {

// What all servers have found, together. Its tables are those that every server knows.
Survey merge(const std::vector<Survey>& surveys);

struct Choice {
  std::optional<Manifest> save;
  Visit visit;
  std::string warning;  // About what was passed over.
};

// Calls `open` on one generation with a manifest after another, from the newest, until one does not
// throw Damaged. Throws if there are manifests, but none of a whole save.
Choice choose_save(const Survey& survey, const std::function<void(const Generation&)>& open);

// The newest save that looks whole, and then the ones that it builds on. They stay while the next
// is written.
std::vector<const Generation*> chain_to_keep(const Survey& survey);

// Whether an incremental save may go on top of these. If not, it is folded into a full one.
bool may_extend(const std::vector<const Generation*>& chain, size_t server_count);

std::vector<uint64_t> tokens_in(const Survey& survey);

}  // namespace psrun::ps
