#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <psrun/identity.hpp>
#include <psrun/ps/types.hpp>

namespace psrun::ps {

enum class Mode {
  kAsync,  // A push takes effect as it arrives.
  kSync,   // Pushes are summed, in the order of the trainers, and take effect at the next barrier.
};

struct ClientOptions {
  Mode mode = Mode::kAsync;
  std::chrono::milliseconds connect_timeout = std::chrono::minutes(2);
  // Also true of any client of another role, and of a process whose trainer has a client elsewhere.
  bool read_only = false;
};

// A handle that Client::table() or Client::dense() returns.
struct Table {
  uint64_t id = 0;
  TableSpec spec;
  size_t dense_size = 0;  // Floats in a dense block; 0 for a table of keyed rows.
  uint32_t first_server = 0;
};

// What Client::form_team() gives.
struct Team {
  uint64_t number = 0;
  uint64_t steps = 0;  // As Client::steps() counts them.
  uint64_t other_barriers = 0;
};

class Driver;

// A connection to all of the job's servers, for one thread at a time. The clients of one process
// are one trainer to the servers. Calls throw Error.
// Keys may come in any order and repeat; `spec.width` floats belong to each.
class Client {
 public:
  using Keys = std::span<const Key>;
  using Floats = std::span<const float>;

  explicit Client(const Identity& self, const ClientOptions& options = {});
  explicit Client(std::shared_ptr<Driver> driver);  // For the simulator.
  ~Client();

  // Each creates what it names, or opens it if a trainer has declared the same before.
  Table table(std::string_view name, const TableSpec& spec);
  Table dense(std::string_view name, size_t size, const Optimizer& optimizer);

  // These only send, so that requests overlap. `weights` and `gradients` must live until wait().
  void start_pull(const Table& table, Keys keys, std::span<float> weights);
  void start_push(const Table& table, Keys keys, Floats gradients);
  void start_pull(const Table& dense, std::span<float> weights);
  void start_push(const Table& dense, Floats gradients);
  void wait();

  // The same, followed by wait().
  void pull(const Table& table, Keys keys, std::span<float> weights);
  void push(const Table& table, Keys keys, Floats gradients);
  void pull(const Table& dense, std::span<float> weights);
  void push(const Table& dense, Floats gradients);

  // Waits for every trainer that has not finished, and returns the element-wise sum of their
  // values.
  std::vector<double> barrier(std::span<const double> values = {});

  // Takes this trainer's place at a barrier, and drops the pushes that were held for it. The
  // barrier throws an Error with `reason` for every trainer, this one too.
  [[noreturn]] void veto(std::string_view reason);

  // What the job's latest barrier had returned when this client connected, so that a restarted
  // trainer can find its place.
  const std::vector<double>& barrier_before_joining() const;

  // Reads every stored row, in pieces, and writes such rows back. A stored row has
  // `spec.stored_width()` floats. The number of servers may differ between the two.
  void scan(const Table& table, const std::function<void(Keys, Floats)>& visit);
  void assign(const Table& table, Keys keys, Floats rows);

  uint64_t row_count(const Table& table);

  // For all trainers' updates from now on. A save holds it, and a load restores it.
  void set_learning_rate(const Table& table, float rate);

  // Every trainer calls these, and the first one's arguments count. The servers write all tables
  // into `folder`, which keeps the two newest saves. `extra` is for the trainers' own state.
  void save(const std::string& folder, std::string_view extra = {}, bool incremental = false);

  // Replaces the rows of all tables and returns `extra`, or nothing if `folder` holds no save.
  // The first load of a trainer that was restarted alone leaves tables that are in use as they are.
  [[nodiscard]] std::optional<std::string> load(const std::string& folder, bool strict = true);

  // Removes the table and its rows, for all trainers. Its name can then be declared again.
  void drop(const Table& table);

  // For frameworks, such as psrun.torch.

  // What is started from now on stays back until wait(), and then goes as one message to each
  // server.
  void bundle();
  // A pull in which a key without a row gives the weights that its row would start from.
  void start_foreseeing(const Table& table, Keys keys, std::span<float> weights);
  // A new rule needs `any_rule`, and starts the state afresh.
  void start_set_optimizer(const Table& table, const Optimizer& optimizer);
  // With the rule that it has now, which scan() and assign() need.
  Table as_it_is_now(Table table);
  // A barrier that meets only others of its kind.
  void end_step();
  // All trainers must do so before their next barrier.
  void set_mode(Mode mode);

  // A team is the trainers that take synchronous steps together, while others may come and go. Its
  // step takes effect on all servers or on none. Once a member is gone, or has called leave_team(),
  // its barriers throw TrainerLost. Then one trainer forms the next, while no member makes a call.
  Team form_team(std::span<const TeamMember> members);
  // The pushes of its first steps are dropped, if they repeat some that have taken effect.
  void join_team(const Team& team, uint64_t repeated_steps);
  void leave_team();
  // The synchronous barriers of this attempt, as far as this trainer has taken part.
  uint64_t steps();

  // This trainer is done. The servers end once all are.
  void finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace psrun::ps
