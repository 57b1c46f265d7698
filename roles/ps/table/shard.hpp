#pragma once

#include <functional>
#include <memory>
#include <span>

#include "ps/table/changes.hpp"
#include "ps/table/frozen_rows.hpp"
#include "ps/table/index.hpp"
#include "ps/table/optimizer.hpp"
#include "ps/table/packing.hpp"
#include "ps/table/recency.hpp"

namespace psrun::ps {

// One server's rows of one table. A key costs 8 bytes in its record, 8 to 11 in the index, and 12
// more if rows are evicted.
class Shard {
 public:
  using Keys = std::span<const Key>;
  using Admit = std::function<bool(Key)>;

  // What updates of up to `count` rows have overwritten. It ends in keep() or revert().
  struct Undo {
    Undo(const Shard& shard, size_t count);

    size_t size_before;
    bool keys_repeat = true;  // If not, 16-bit rows are rounded alike in whatever order they come.
    std::vector<uint32_t> numbers;  // 0 for a key that was not admitted.
    std::unique_ptr<float[]> rows;
  };

  // `spec.max_rows` is this shard's own limit.
  explicit Shard(const TableSpec& spec);

  const TableSpec& spec() const { return spec_; }
  const Records& records() const { return records_; }
  const Recency& recency() const { return recency_; }
  ChangeLog& changes() { return changes_; }
  const ChangeLog& changes() const { return changes_; }
  size_t size() const { return records_.size(); }
  size_t bytes() const;
  bool evicts() const { return spec_.max_rows != 0 || spec_.max_age != 0; }

  // The key's record, or null.
  const float* find(Key key) const {
    const uint32_t number = index_.find(key);
    return number != 0 ? records_[number] : nullptr;
  }

  // A key without a row gives zeros or, if `foresee`, the weights that its row would start from.
  void pull(Keys keys, float* weights, bool foresee = false, size_t threads = 1) const;

  // Judges the new rows. `admit` says whether a key without a row gets one. The result does not
  // depend on the number of threads.
  Magnitude update(Keys keys, const float* values, Undo& undo, const Admit& admit = nullptr,
                   size_t threads = 1);
  void keep(const Undo& undo);
  void revert(const Undo& undo);

  void assign(Keys keys, const float* stored_rows);
  void erase(Key key);
  void evict();
  void end_step();
  // The rule must stay.
  void set_optimizer(const Optimizer& optimizer) { spec_.optimizer = optimizer; }

  // Copies out the rows from the `first`, as many as `keys` holds.
  void read(size_t first, std::span<Key> keys, float* stored_rows) const;

  // Loading. After append(), only more of it or finish_appending() may follow.
  // The record is as a shard with `its_spec` packs it. The state of another rule is dropped.
  void begin_appending(uint32_t steps) { recency_.set_steps(steps); }
  void append(const float* record, const TableSpec& its_spec, Stamp stamp);
  void finish_appending();

  // Copying. An empty shard that restores all that is frozen behaves exactly like this one now.
  // The shard must outlive the result, and serves only the latest.
  std::shared_ptr<FrozenRows> freeze();
  void restore(std::span<const float> records);
  void restore(size_t first, std::span<const Recency::Entry> part) {
    recency_.restore(first, part);
  }

 private:
  void pull_part(Keys keys, float* weights, bool foresee) const;
  template <typename Wanted, typename Create>
  Magnitude update_some(Keys keys, Wanted wanted, const Gradients& gradients,
                        std::span<uint32_t> numbers, Create create_row);
  uint32_t create(Key key, const Admit& admit);
  void touch(uint32_t number);
  void preserve(uint32_t number);

  TableSpec spec_;
  Records records_;
  Index index_{records_};
  ChangeLog changes_;
  std::weak_ptr<FrozenRows> frozen_;
  std::vector<float> scratch_;  // A row that is not packed.
  Recency recency_;             // Used only if evicts().
};

}  // namespace psrun::ps
