// Admission and eviction.
#include <list>
#include <numeric>
#include <random>

#include "ps/local_table.hpp"
#include "unit/roles/ps_job.hpp"

namespace psrun::ps {
namespace {

// The same rules, written plainly: a list of rows, the one pushed longest ago first.
class PlainTable {
 public:
  explicit PlainTable(const TableSpec& spec) : spec_(spec) {}

  void step(const Keys& keys) {
    for (const Key key : keys) {
      const auto found = std::ranges::find(rows_, key, &Row::key);
      rows_.push_back({key, (found == rows_.end() ? 0 : found->weight) - 1, now_});
      if (found != rows_.end()) rows_.erase(found);
    }
    ++now_;
    while (spec_.max_rows != 0 && rows_.size() > spec_.max_rows) rows_.pop_front();
    rows_.remove_if(
        [&](const Row& row) { return spec_.max_age && now_ - row.step > spec_.max_age; });
  }

  Floats weights(size_t key_count) const {
    Floats weights(key_count);
    for (const Row& row : rows_) weights[row.key] = row.weight;
    return weights;
  }

  size_t size() const { return rows_.size(); }

 private:
  struct Row {
    Key key;
    float weight;
    uint32_t step;
  };

  TableSpec spec_;
  std::list<Row> rows_;
  uint32_t now_ = 0;
};

TEST(Eviction, AgreesWithAPlainListOnRandomStreams) {
  Keys all(400);
  std::iota(all.begin(), all.end(), 0);
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const TableSpec spec{.optimizer = kSubtract, .max_age = seed % 5, .max_rows = seed % 8 * 17};
    Shard shard(spec);
    PlainTable plain(spec);
    for (int step = 0; step < 60; ++step) {
      Keys keys(random() % 100);
      for (Key& key : keys) key = random() % (1 + random() % all.size());
      shard.push(keys, Floats(keys.size(), 1).data());
      shard.end_step();
      plain.step(keys);
      Floats weights(all.size());
      shard.pull(all, weights.data());
      ASSERT_EQ(weights, plain.weights(all.size())) << "seed " << seed << ", step " << step;
      ASSERT_EQ(shard.size(), plain.size());
    }
  }
}

TEST(Eviction, BoundsRowsAndCountsOnAnEndlessStream) {
  for (const TableSpec spec :
       {TableSpec{.admit_after = 2, .max_rows = 1000}, TableSpec{.admit_after = 2, .max_age = 3}}) {
    LocalTable table("t", {spec}, {});
    Keys keys(50'000);
    std::vector<size_t> bytes;
    for (Key first = 0; first < 1'000'000; first += keys.size()) {
      std::iota(keys.begin(), keys.end(), first);
      std::copy_n(keys.begin(), 500, keys.end() - 500);
      table.push(keys, Floats(keys.size(), 1).data());
      table.end_step();
      bytes.push_back(table.rows.bytes() + table.counts.bytes());
    }
    EXPECT_EQ(table.rows.size(), spec.max_rows ? 1000 : 1500);
    EXPECT_EQ(bytes.back(), bytes[bytes.size() / 2]);
  }
}

TEST(Eviction, ARowThatComesBackStartsAfresh) {
  Shard shard({.optimizer = {Rule::kAdam}, .init_range = 1, .max_rows = 1});
  Floats weights;
  for (const Key key : {1, 2, 1}) {
    shard.push({&key, 1}, Floats{5}.data());
    shard.pull({&key, 1}, &weights.emplace_back());
  }
  EXPECT_EQ(weights[0], weights[2]);
}

TEST(Eviction, TheRowLimitIsForAllServersTogether) {
  const Job job(3, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {.max_rows = 100});
  Keys keys(2000);
  std::iota(keys.begin(), keys.end(), 0);
  client.push(table, keys, Floats(keys.size(), 1));
  EXPECT_EQ(client.row_count(table), 100);
  EXPECT_TRUE(throws("number of servers", [&] { client.table("u", {.max_rows = 2}); }));
}

TEST(Eviction, RowsAgeAlsoOnAServerThatGetsNoKey) {
  for (const Mode mode : {Mode::kAsync, Mode::kSync}) {
    const Job job(3, 1);
    Client client(job.trainer(0), {mode});
    const Table table = client.table("t", {.max_age = 2});
    std::vector<uint64_t> counts;
    for (const Keys& keys : {Keys{1, 2, 3, 4, 5, 6, 7, 8, 9}, Keys{1}, Keys{1}}) {
      client.push(table, keys, Floats(keys.size(), 1));
      client.barrier();
      client.barrier();  // Without a push, it is no step.
      counts.push_back(client.row_count(table));
    }
    EXPECT_EQ(counts, (std::vector<uint64_t>{9, 9, 1}));
  }
}

TEST(Admission, AKeyGetsItsRowAtTheChosenPush) {
  const Job job(2, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {.optimizer = kSubtract, .admit_after = 3});
  client.push(table, Keys{1, 2}, Floats{1, 1});
  client.push(table, Keys{1, 2}, Floats{2, 2});
  EXPECT_EQ(pulled(client, table, {1, 2}), (Floats{0, 0}));
  EXPECT_EQ(client.row_count(table), 0);
  client.push(table, Keys{1, 3, 1}, Floats{4, 4, 8});
  EXPECT_EQ(pulled(client, table, {1, 2, 3}), (Floats{-12, 0, 0}));
  EXPECT_EQ(client.row_count(table), 1);
}

}  // namespace
}  // namespace psrun::ps
