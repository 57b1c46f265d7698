// Admission, eviction and values that overflow.
#include <list>
#include <map>
#include <numeric>
#include <random>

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
    LocalTable table("t", {spec}, {});
    PlainTable plain(spec);
    for (int step = 0; step < 60; ++step) {
      Keys keys(random() % 100);
      for (Key& key : keys) key = random() % (1 + random() % all.size());
      if (step % 3 == 0) {  // A refused push leaves no trace.
        Keys others(keys.size() + 2, 399);
        for (size_t i = 0; i < keys.size(); ++i) others[i] = random() % all.size();
        ASSERT_FALSE(push(table, others, Floats(others.size(), 3e38F)));
      }
      push(table, keys, Floats(keys.size(), 1));
      table.end_step();
      plain.step(keys);
      ASSERT_EQ(pulled(table, all), plain.weights(all.size()))
          << "seed " << seed << ", step " << step;
      ASSERT_EQ(table.rows.size(), plain.size());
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
      push(table, keys, Floats(keys.size(), 1));
      table.end_step();
      bytes.push_back(table.rows.bytes() + table.counts.bytes());
    }
    EXPECT_EQ(table.rows.size(), spec.max_rows ? 1000 : 1500);
    EXPECT_EQ(bytes.back(), bytes[bytes.size() / 2]);
  }
}

TEST(Eviction, ARowThatComesBackStartsAfresh) {
  LocalTable table("t", {{.optimizer = {Rule::kAdam}, .init_range = 1, .max_rows = 1}}, {});
  Floats weights;
  for (const Key key : {1, 2, 1}) {
    push(table, {key}, {5});
    weights.push_back(pulled(table, {key})[0]);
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

TEST(Admission, ARefusedPushIsNotCounted) {
  LocalTable table("t", {{.optimizer = kSubtract, .admit_after = 2}}, {});
  push(table, {1}, {1});
  ASSERT_FALSE(push(table, {1, 1, 2}, Floats(3, 3e38F)));
  push(table, {1, 2}, {1, 1});
  EXPECT_EQ(pulled(table, {1, 2}), (Floats{-1, 0}));
}

// All stored floats of a table, by key.
std::map<Key, Floats> contents(Client& client, const Table& table) {
  std::map<Key, Floats> rows;
  const size_t width = table.spec.stored_width();
  client.scan(table, [&](auto keys, auto floats) {
    for (size_t i = 0; i < keys.size(); ++i) {
      rows[keys[i]].assign(&floats[i * width], &floats[i * width] + width);
    }
  });
  return rows;
}

TEST(Overflow, APushIsAppliedAndLeavesAllFiniteOrChangesNothingOnAnyServer) {
  const Job job(3, 1);
  Client client(job.trainer(0));
  int refused = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto power = [&](int least, int most) {
      return std::pow(10.0F, static_cast<float>(least + int(random() % (most - least + 1))));
    };
    const Optimizer optimizer{Rule{seed % 5}, seed % 3 ? 1 : power(-3, 30), 0,
                              seed % 2 ? 0 : power(-2, 3), power(-10, 0)};
    const Table table = client.table(std::to_string(seed), {2, optimizer, 1});
    for (int step = 0; step < 25; ++step) {
      Keys keys(12);
      for (Key& key : keys) key = random() % 20;
      Floats gradients(2 * keys.size(), 1);
      if (step % 2 == 1) gradients[random() % gradients.size()] = 3 * power(10, 38);
      const auto before = contents(client, table);
      try {
        client.push(table, keys, gradients);
      } catch (const NotFinite&) {
        ++refused;
        ASSERT_TRUE(contents(client, table) == before) << "seed " << seed << ", step " << step;
      }
      for (const auto& [key, row] : contents(client, table)) {
        ASSERT_NE(magnitude_of(row), Magnitude::kNotFinite) << "seed " << seed;
      }
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(Overflow, ALargeGradientThatDoesNoHarmIsApplied) {
  const Job job(2, 1);
  Client client(job.trainer(0));
  const Table block = client.dense("block", 2, kSubtract);
  client.push(block, Floats{3e38F, 1});
  EXPECT_TRUE(throws<NotFinite>("nothing was changed", [&] {
    client.push(block, Floats{3e38F, 1});
  }));
  EXPECT_TRUE(throws<NotFinite>("not all finite", [&] { client.push(block, Floats{NAN, 1}); }));
  EXPECT_TRUE(throws<NotFinite>("not all finite", [&] {
    client.assign(block, Keys{0}, Floats{1, NAN});
  }));
  EXPECT_EQ(pulled(client, block, {0}), (Floats{-3e38F, -1}));
}

TEST(Overflow, ASynchronousStepIsRefusedInAllOfAServersTables) {
  const Job job(1, 1);
  Client client(job.trainer(0), {Mode::kSync});
  const Table calm = client.table("calm", {1, kSubtract});
  const Table wild = client.table("wild", {1, {Rule::kSgd, 2e30F}});
  EXPECT_TRUE(throws<NotFinite>("beyond 1e15", [&] { client.push(calm, Keys{1}, Floats{2e15F}); }));
  client.push(calm, Keys{1}, Floats{1});
  for (int i = 0; i < 2; ++i) client.push(wild, Keys{1}, Floats{1e8F});
  EXPECT_TRUE(throws<NotFinite>("table 'wild'", [&] { client.barrier(); }));
  EXPECT_EQ(client.row_count(calm) + client.row_count(wild), 0);
}

}  // namespace
}  // namespace psrun::ps
