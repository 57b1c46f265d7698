// What roles and psctl send to their node: the public format of PSRUN_HEALTH.
#pragma once

#include <string_view>

#include "orchestrator/node_events.hpp"

namespace psrun {

struct RoleWord {
  std::string name;
  std::optional<int> restart_count;
  bool wants_answer = false;
  event::Spoke spoke;  ///< Without its process and output, which only the node knows.
};

/// From psctl.
struct Question {
  std::string what;
  std::int64_t ticket = 0;
  std::optional<int> node;  ///< Absent: the one that is asked.
  std::string name;
  std::int64_t offset = 0;
  int signal = 0;
};

/// Whatever is malformed or over 8 KiB gives no message: nothing that a role sends ends the job.
std::variant<std::monostate, RoleWord, Question> decode_from_role(std::string_view bytes);

}  // namespace psrun
