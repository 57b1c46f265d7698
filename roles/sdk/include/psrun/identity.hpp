// Who this process is in a psrun job, and where its peers are.
#pragma once

#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

namespace psrun {

struct Identity {
  std::string name;  // "trainer.3"
  std::string role;  // "trainer"
  bool is_server = false;
  int index = 0;        // Among the job's processes of this role.
  int local_index = 0;  // Among this node's processes of this role.
  int local_count = 1;
  int node_rank = 0;
  int node_count = 1;
  int trainer_count = 1;
  int restart_count = 0;
  std::string job_id;
  std::string log_dir;
  std::string endpoint;  // "address:port", like the entries of the two lists.
  std::vector<std::string> servers;
  std::vector<std::string> trainers;
  std::string server_key;  // If not empty, psrun::ps serves only those who have it.
  std::string run_id;      // Unlike the job's id, never the same for two runs.
  int attempt = 0;         // Unlike the restart count, the same for all processes.
};

namespace sdk_detail {

// A value too long for the environment comes in the file that NAME_FILE names.
inline std::string variable(const std::string& name) {
  if (const char* value = std::getenv(name.c_str())) return value;
  std::string value;
  if (const char* path = std::getenv((name + "_FILE").c_str())) std::ifstream(path) >> value;
  return value;
}

inline int number(const std::string& name, int fallback) {
  const std::string text = variable(name);
  return text.empty() ? fallback : static_cast<int>(std::strtol(text.c_str(), nullptr, 10));
}

inline std::vector<std::string> list(const std::string& name) {
  const std::string text = variable(name);
  std::vector<std::string> items;
  for (size_t start = 0; start < text.size(); start += items.back().size() + 1) {
    items.push_back(text.substr(start, text.find(',', start) - start));
  }
  return items;
}

}  // namespace sdk_detail

// Empty outside psrun.
inline std::optional<Identity> identity() {
  using sdk_detail::list, sdk_detail::number, sdk_detail::variable;
  if (variable("PSRUN_NAME").empty()) return std::nullopt;
  return Identity{
      .name = variable("PSRUN_NAME"),
      .role = variable("PSRUN_ROLE"),
      .is_server = variable("TRAINING_ROLE") == "PSERVER",
      .index = number("PSRUN_INDEX", 0),
      .local_index = number("PSRUN_LOCAL_INDEX", 0),
      .local_count = number("PSRUN_LOCAL_COUNT", 1),
      .node_rank = number("PSRUN_NODE_RANK", 0),
      .node_count = number("PSRUN_NODE_COUNT", 1),
      .trainer_count = number("TRAINER_NUM", 1),
      .restart_count = number("PSRUN_RESTART_COUNT", 0),
      .job_id = variable("PSRUN_JOB_ID"),
      .log_dir = variable("PSRUN_LOG_DIR"),
      .endpoint = variable("PSRUN_ENDPOINT"),
      .servers = list("ENDPOINTS"),
      .trainers = list("PSRUN_TRAINER_ENDPOINTS"),
      .server_key = variable("PSRUN_SERVER_KEY"),
      .run_id = variable("PSRUN_RUN_ID"),
      .attempt = number("PSRUN_ATTEMPT", 0),
  };
}

}  // namespace psrun
