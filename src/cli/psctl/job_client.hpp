#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "base/error.hpp"
#include "health/channel.hpp"

namespace psrun {

using Json = nlohmann::json;

constexpr int kExitNoJob = 1;

/// Asks the running job of a log folder, through one of its nodes on this machine.
class JobClient {
 public:
  /// Null if no job is running there. Throws Error if one is, but this user cannot reach it.
  static std::unique_ptr<JobClient> connect(const std::string& log_dir);

  explicit JobClient(const std::string& address) : address_(address), channel_(address) {}

  /// Asks all at once. A question goes to the rank in its "node", or else to the local node. The
  /// answer is null where none came in time.
  std::vector<Json> ask_all(const std::vector<Json>& questions);

  /// Null if no answer comes.
  Json try_to_ask(const Json& question);

  /// Throws Error if no answer comes.
  Json ask(const Json& question);

  bool job_is_running() const;

 private:
  std::string address_;
  ChannelClient channel_;
  std::int64_t next_ticket_ = 0;
};

/// Throws Error if no job is running there.
std::unique_ptr<JobClient> running_job(const std::string& log_dir);

/// The job's processes that `name` stands for: one, a role's, or all if it is empty. Throws Error.
std::vector<Json> select(const Json& job, const std::string& name);

Json select_one(JobClient& client, const std::string& name);

/// Throws Error if the file has more bytes than that.
void check_size(const std::string& path, std::int64_t limit, const char* remedy);

/// What a file of the log folder holds; no object if it is damaged.
Json parse_record(std::string_view text);

/// The folder's result.json. Throws Error if there is none.
Json read_result(const std::string& log_dir);

}  // namespace psrun
