#pragma once

#include <unordered_map>

#include "ps/core/journal.hpp"
#include "ps/protocol/messages.hpp"
#include "ps/table/batch.hpp"

namespace psrun::ps {

// Counts what has been done to the rows.
struct Tally {
  uint64_t row_updates = 0;
  uint64_t changes = 0;  // Also those that only make rows older.
};

// A server's tables, and the requests on them. One that throws has changed nothing.
class Store {
 public:
  Store(Seat seat, Journal& journal, size_t threads)
      : seat_(seat), journal_(journal), threads_(threads) {}

  // Declares the tables of the last life again, without rows.
  void recall();

  Frame read(const Request& request);
  Answer change(const Request& request);

  // A synchronous step: each push is checked as it comes, and then all are added up in this order.
  void check_push(const Request& request);
  void apply_step(const std::vector<Request>& pushes);

  // Each takes the place of the table with its id, if that has not been dropped.
  void replace(LocalTables loaded);
  void track(uint64_t token, std::span<const uint64_t> kept);

  const LocalTables& tables() const { return tables_; }
  const Tally& tally() const { return tally_; }
  void count(uint64_t row_updates);
  void roll_back(const Tally& earlier);
  bool updated() const { return updated_; }

  uint64_t rows() const;
  uint64_t bytes() const;

 private:
  uint64_t declare(const Request& request);
  uint64_t id_of(const std::string& name) const;
  void add_table(const std::string& name, const Declaration& declaration,
                 std::optional<Optimizer> optimizer = std::nullopt);
  void drop(const Request& request);
  void note_table(size_t position);
  Frame pull(const Request& request);
  Frame scan(const Request& request);
  Magnitude push(const Request& request, bool only_try);
  void add_up(const std::vector<const Request*>& pushes, size_t width);
  void assign(const Request& request);
  void set_optimizer(const Request& request, const Optimizer& optimizer);
  size_t position_of(const Request& request) const;
  LocalTable& table(const Request& request) { return *tables_[position_of(request)]; }

  Seat seat_;
  Journal& journal_;
  size_t threads_;
  LocalTables tables_;
  std::unordered_map<uint64_t, size_t> positions_;  // By id.
  std::map<uint64_t, uint64_t> drops_;              // How often, by the hash of the name.
  DistinctKeys step_keys_;  // What add_up() gives. Both are kept for their capacity.
  std::vector<float> step_sums_;
  Tally tally_;
  bool updated_ = false;
};

}  // namespace psrun::ps
