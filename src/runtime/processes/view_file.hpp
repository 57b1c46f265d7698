#pragma once

// The file `membership` in the private folder, from which trainers and servers read the View. It is
// replaced as a whole, so a reader need only notice that it is another file. The SDK's
// psrun/view_file.hpp describes its lines.

#include "orchestrator/events.hpp"

namespace psrun {

std::string view_text(const JobSpec& spec, const action::WriteView& request);

/// Throws Error.
void write_view(const std::string& private_dir, const JobSpec& spec,
                const action::WriteView& request);
void remove_view(const std::string& private_dir);

}  // namespace psrun
