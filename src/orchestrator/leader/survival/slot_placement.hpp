#pragma once

// Which servers hold each slot. A slot changes hands in steps that keep one rule: every holder has
// every acknowledged update. So a server becomes a holder only once the primary has copied the slot
// to it, and any holder may become the primary.

#include "orchestrator/protocol/view.hpp"

namespace psrun::placement {

/// Makes the slots of a new attempt, and gives each to its servers at once, since all are empty.
void deal_slots(const JobSpec& spec, const Plan& plan, View& view);

/// Chooses where the slots should be, now that servers have come or gone. It moves few of them.
void balance(const JobSpec& spec, const Plan& plan, View& view);

/// The server's life has ended, and its copies with it. It stays the last holder of a slot, since
/// its next life may restore that from a save.
void drop_copies_of(ProcessId server, View& view);

void add_holder(const Copied& copied, View& view);

/// Takes the next step towards the wanted holders, for each slot.
void move_on(View& view);

/// Whether the slot's saves and loads wait until it is back on its own server. The hosts of a fixed
/// job need not share a disk.
bool awaits_home(const JobSpec& spec, const View& view, const Slot& slot);

}  // namespace psrun::placement
