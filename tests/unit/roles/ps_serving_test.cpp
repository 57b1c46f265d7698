// Incremental saves, look-ups in a save, warm starts, dropped tables and 16-bit rows.
#include <numeric>
#include <random>
#include <set>

#include "ps/saves/offline.hpp"
#include "ps/saves/posix_disk.hpp"
#include "unit/roles/ps_job.hpp"
#include "unit/support.hpp"

namespace psrun::ps {
namespace {

namespace fs = std::filesystem;

Keys first_keys(size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), 0);
  return keys;
}

class Serving : public InFolder {
 protected:
  std::unique_ptr<OpenSave> open(const fs::path& folder) {
    return open_newest(disk, folder, std::nullopt, [](const std::string& text) { FAIL() << text; });
  }

  Floats looked_up(const std::string& name, const Table& table, const Keys& keys) {
    Floats weights(keys.size() * table.spec.width, NAN);
    open(state)->look_up(name, table.spec.width, keys, weights.data());
    return weights;
  }

  static std::set<fs::path> generations(const fs::path& folder) {
    return {fs::directory_iterator(folder), {}};
  }

  static size_t bytes_of_newest(const fs::path& folder) {
    size_t sum = 0;
    for (const auto& file : fs::directory_iterator(*generations(folder).rbegin()))
      sum += file.file_size();
    return sum;
  }

  PosixDisk disk;
  fs::path state = fs::path(folder_) / "state";
};

// One job saves after each step and is replaced now and then, and another is never interrupted.
TEST_F(Serving, IncrementalSavesGiveWhatTheTablesHeldAndTrainingGoesOnFromThem) {
  const Keys all = first_keys(3000);
  for (unsigned seed = 0; seed < 6; ++seed) {
    std::mt19937 random(seed);
    fs::remove_all(state);
    const TableSpec spec{.width = 3,
                         .optimizer = {Rule::kAdam},
                         .init_range = 1,
                         .admit_after = 1 + seed % 2,
                         .max_age = seed < 4 ? 12U : 0,
                         .precision = Precision{seed % 3}};
    const Job steady_job(1, 1);
    Client steady(steady_job.trainer(0), {Mode::kSync});
    const Table expected = steady.table("t", spec);
    size_t longest_chain = 0;
    for (const int servers : {2, 2, 3}) {
      const Job job(servers, 1);
      Client client(job.trainer(0), {Mode::kSync});
      const Table table = client.table("t", spec);
      const Table ballast = client.table("ballast", {20, kSubtract});
      if (!client.load(state)) client.assign(ballast, all, Floats(all.size() * 20, 1));
      for (int step = 0; step < 15; ++step) {
        Keys keys(100);
        for (Key& key : keys) key = random() % (1 + random() % all.size());
        const Floats gradients(keys.size() * 3, step - 3.5F);
        steady.push(expected, keys, gradients);
        steady.barrier();
        client.push(table, keys, gradients);
        client.save(state, "", true);
        ASSERT_TRUE(looked_up("t", table, all) == pulled(steady, expected, all))
            << seed << ", " << step;
        longest_chain = std::max(longest_chain, generations(state).size());
      }
      EXPECT_EQ(client.row_count(ballast), all.size());
    }
    EXPECT_GT(longest_chain, 15);
  }
}

TEST_F(Serving, AnIncrementIsSmallInEachFolderAndAChainIsFolded) {
  const Job job(2, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {16, kSubtract});
  const fs::path other = fs::path(folder_) / "other";
  client.push(table, first_keys(20'000), Floats(20'000 * 16, 1));
  for (const fs::path& folder : {state, other}) client.save(folder, "", true);
  const size_t full = bytes_of_newest(state);
  const auto reader = open(state);
  int full_saves = 0;
  for (Key key = 0; key < kLongestChain + 4; ++key) {
    client.push(table, Keys{key}, Floats(16, 1));
    for (const fs::path& folder : {state, other}) {
      client.save(folder, "", true);
      full_saves += bytes_of_newest(folder) > full / 100;
      ASSERT_LE(generations(folder).size(), kLongestChain + 1);
    }
  }
  EXPECT_EQ(full_saves, 2);
  EXPECT_EQ(generations(state).size(), 5);
  Floats row(16);
  reader->look_up("t", 16, Keys{0}, row.data());
  EXPECT_EQ(row, Floats(16, -1)) << "from files that have been removed";
  EXPECT_EQ(looked_up("t", table, {0}), Floats(16, -2));
}

TEST_F(Serving, ADamagedBlockOrParentIsNamed) {
  const Job job(1, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {1, kSubtract});
  const Keys keys = first_keys(5000);
  client.push(table, keys, Floats(keys.size(), 1));
  for (int i = 0; i < 2; ++i) client.save(state, "", true);
  const fs::path base = *generations(state).begin() / "0.rows";
  std::fstream(base, std::ios::in | std::ios::out).seekp(30'000) << "damage";
  EXPECT_TRUE(throws(base.c_str(), [&] { looked_up("t", table, keys); }));
  EXPECT_TRUE(throws(base.c_str(), [&] { EXPECT_FALSE(client.load(state)); }));
}

TEST_F(Serving, ADroppedTableIsGoneFromTheNextSaveAndItsHandleReachesNoOther) {
  const Job job(2, 1);
  Client client(job.trainer(0));
  const Keys keys = first_keys(50);
  const Table old = client.table("t", {1, kSubtract});
  const Table gone = client.table("gone", old.spec);
  client.push(old, keys, Floats(50, 1));
  client.save(state);
  for (const Table& table : {old, gone}) client.drop(table);
  const Table fresh = client.table("t", old.spec);
  client.push(fresh, Keys{1}, Floats{5});
  client.drop(old);
  EXPECT_TRUE(throws("dropped", [&] { pulled(client, old, {1}); }));
  client.save(state, "", true);
  EXPECT_EQ(open(state)->widths().size(), 1);
  ASSERT_TRUE(client.load(state));
  EXPECT_EQ(pulled(client, fresh, {0, 1}), (Floats{0, -5}));
}

TEST_F(Serving, AWarmStartLoadsTheTablesThatBothHaveInTheirNewPrecision) {
  {
    const Job job(2, 1);
    Client client(job.trainer(0));
    for (const char* name : {"kept", "gone"})
      client.push(client.table(name, {1, kSubtract}), Keys{1}, Floats{1.001F});
    client.save(state);
  }
  const Job job(3, 1);
  Client client(job.trainer(0));
  const Table kept =
      client.table("kept", {.optimizer = kSubtract, .precision = Precision::kBfloat16});
  const Table added = client.table("new", {1, kSubtract});
  client.push(added, Keys{1}, Floats{7});
  ASSERT_TRUE(client.load(state, false));
  EXPECT_EQ(pulled(client, kept, {1}), Floats{-1});
  EXPECT_EQ(pulled(client, added, {1}), Floats{-7});
}

TEST_F(Serving, AnOpenRuleKeepsTheWeightsAndIsTakenFromASave) {
  const TableSpec spec{.optimizer = kSubtract, .any_rule = 1};
  const Optimizer momentum{.rule = Rule::kMomentum, .learning_rate = 1, .beta1 = 0.5};
  for (const float expected : {-3.0F, -6.0F}) {
    const Job job(2, 1);
    Client client(job.trainer(0));
    const Table table = client.table("t", spec);
    if (!client.load(state)) client.push(table, Keys{1}, Floats{1});
    client.start_set_optimizer(table, momentum);
    client.push(table, Keys{1}, Floats{2});
    EXPECT_EQ(pulled(client, table, {1}), Floats{expected});
    EXPECT_EQ(client.as_it_is_now(table).spec.stored_width(), 2);
    client.save(state);
  }
}

TEST(Precision, EveryValueSurvivesPackingAndOthersGoToTheNearest) {
  for (const Precision precision : {Precision::kFloat16, Precision::kBfloat16}) {
    const TableSpec spec{.optimizer = kSubtract, .precision = precision};
    const auto bits_of = [&](float value) {
      float packed = 0;
      pack_row(spec, &value, &packed);
      return std::bit_cast<uint32_t>(packed);
    };
    const auto value_of = [&](uint32_t bits) {
      float value = 0;
      const auto packed = std::bit_cast<float>(bits);
      unpack_weights(spec, &packed, &value);
      return value;
    };
    EXPECT_EQ(value_of(precision == Precision::kFloat16 ? 0x3e00 : 0x3fc0), 1.5F);
    for (uint32_t bits = 0; std::isfinite(value_of(bits + 1)); ++bits) {
      const float gap = value_of(bits + 1) - value_of(bits);
      ASSERT_EQ(bits_of(-value_of(bits)), bits | 0x8000);
      ASSERT_EQ(bits_of(value_of(bits) + 0.4F * gap), bits);
      ASSERT_EQ(bits_of(value_of(bits) + 0.6F * gap), bits + 1);
    }
  }
}

TEST(Precision, UpdatesFarBelowTheLastPlaceAddUpAndARowTakesHalfTheRoom) {
  for (const Precision precision : {Precision::kFloat16, Precision::kBfloat16}) {
    LocalTable table("t", {{.width = 1001, .optimizer = kSubtract, .precision = precision}}, {});
    push(table, {1}, Floats(1001, -1));
    for (int step = 0; step < 500; ++step) {
      push(table, {1, 1}, Floats(2002, -1e-4F));
      table.end_step();
    }
    const Floats row = pulled(table, {1});
    EXPECT_NEAR(std::reduce(row.begin(), row.end()) / 1001, 1.1, 0.004);
    EXPECT_LT(table.rows.bytes(), 2100);
  }
}

TEST(Precision, WhatFloat16CannotHoldIsRefusedOnAllServers) {
  const Job job(2, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {.optimizer = kSubtract, .precision = Precision::kFloat16});
  Floats values(20, 1);
  values[3] = 7e4;
  EXPECT_TRUE(throws<NotFinite>("nothing was changed",
                                [&] { client.push(table, first_keys(20), values); }));
  EXPECT_TRUE(throws<NotFinite>("nothing was changed",
                                [&] { client.assign(table, first_keys(20), values); }));
  EXPECT_EQ(client.row_count(table), 0);
}

TEST(FirstValues, AreForeseenExactlyAndMayBeNormal) {
  const Job job(2, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {.width = 1000,
                                         .optimizer = kSubtract,
                                         .init_range = 2,
                                         .precision = Precision::kBfloat16,
                                         .normal_init = 1});
  Floats foreseen(10'000);
  client.start_foreseeing(table, first_keys(10), foreseen);
  client.push(table, first_keys(10), Floats(10'000));
  EXPECT_TRUE(pulled(client, table, first_keys(10)) == foreseen);
  EXPECT_NEAR(std::reduce(foreseen.begin(), foreseen.end()) / 1e4, 0, 0.06);
  EXPECT_NEAR(std::inner_product(foreseen.begin(), foreseen.end(), foreseen.begin(), 0.0) / 1e4, 4,
              0.2);
}

}  // namespace
}  // namespace psrun::ps
