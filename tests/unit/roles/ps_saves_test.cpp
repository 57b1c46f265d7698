#include <filesystem>
#include <fstream>
#include <numeric>
#include <set>
#include <sstream>

#include "ps/saves/checksum.hpp"
#include "ps/saves/manifest.hpp"
#include "ps/saves/posix_disk.hpp"
#include "ps/saves/save_folder.hpp"
#include "unit/roles/ps_job.hpp"
#include "unit/support.hpp"

namespace psrun::ps {
namespace {

namespace fs = std::filesystem;

class Saves : public InFolder {
 protected:
  Saves() { std::iota(keys.begin(), keys.end(), 0); }

  static std::set<fs::path> entries(const fs::path& folder) {
    return {fs::directory_iterator(folder), {}};
  }

  static std::string content(const fs::path& file) {
    return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
  }

  fs::path root = folder_;
  fs::path state = root / "state";
  Keys keys = Keys(60);
};

// One trainer with every kind of table.
struct Model {
  explicit Model(int servers) : job(servers, 1), client(job.trainer(0)) {
    for (const Rule rule :
         {Rule::kSgd, Rule::kAdaGrad, Rule::kFtrl, Rule::kAdam, Rule::kRowWiseAdaGrad}) {
      tables.push_back(client.table("rule " + std::to_string(tables.size()), {3, {rule}, 0.5}));
    }
    tables.push_back(client.table("picky", {.width = 3, .admit_after = 3, .max_age = 4}));
    tables.push_back(client.table("wide", {5000}));
    block = client.dense("block", 70'000, {});
  }

  void train(Key first_step, Key end_step) {
    for (Key step = first_step; step < end_step; ++step) {
      Keys keys;
      for (Key key = step % 3; key < 150; key += 1 + step % 4) keys.push_back(key);
      for (const Table& table : tables) {
        client.push(table, keys, Floats(keys.size() * table.spec.width, step - 2.5F));
      }
      Floats gradients(block.dense_size);
      std::iota(gradients.begin(), gradients.end(), step);
      client.push(block, gradients);
    }
  }

  Floats weights() {
    Keys keys(150);
    std::iota(keys.begin(), keys.end(), 0);
    Floats all(block.dense_size);
    client.pull(block, all);
    for (const Table& table : tables)
      std::ranges::copy(pulled(client, table, keys), back_inserter(all));
    return all;
  }

  Job job;
  Client client;
  std::vector<Table> tables;
  Table block;
};

TEST_F(Saves, TrainingGoesOnAsIfUninterruptedOnAnyNumberOfServers) {
  Model whole(1);
  whole.train(0, 10);
  Key step = 0;
  for (const int servers : {2, 2, 5, 3, 1}) {
    Model part(servers);
    part.train(7, 8);  // Loading replaces this.
    const auto extra = part.client.load(state);
    ASSERT_EQ(extra.has_value(), step > 0);
    if (step == 0) {
      Model(servers).client.save(state);
      ASSERT_EQ(part.client.load(state), "");
    } else {
      ASSERT_EQ(extra, std::string(10'000 / step, '\xff'));
    }
    part.train(step, step + 2);
    step += 2;
    part.client.save(state, std::string(10'000 / step, '\xff'));
    EXPECT_EQ(entries(state).size(), 2) << "the two newest saves stay";
    if (step == 10) {
      EXPECT_TRUE(part.weights() == whole.weights());
    }
  }
  EXPECT_EQ(entries(root), std::set{state});
}

TEST_F(Saves, ALowerRowLimitKeepsTheLatestRows) {
  {
    const Job job(3, 1);
    Client client(job.trainer(0));
    const Table table = client.table("t", {.optimizer = kSubtract, .max_rows = 1000});
    for (const Key key : keys) client.push(table, Keys{key}, Floats{1});
    client.save(state);
  }
  const Job job(1, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {.optimizer = kSubtract, .max_rows = 3});
  ASSERT_TRUE(client.load(state));
  EXPECT_EQ(pulled(client, table, {56, 57, 58, 59}), (Floats{0, -1, -1, -1}));
}

TEST_F(Saves, ACutHasAllOfEachTrainersPushesAndNoneAfter) {
  const auto train = [&](const Job& job, int index) {
    Client client(job.trainer(index));
    const Table table = client.table("t", {1, kSubtract});
    const Floats ones(keys.size(), 1);
    for (int i = 0; i < 1 + 50 * index; ++i) client.start_push(table, keys, ones);
    client.save(state, "from " + std::to_string(index));
    for (int i = 0; i < 20; ++i) client.push(table, keys, ones);
    EXPECT_EQ(client.load(state), "from 0");
    EXPECT_EQ(pulled(client, table, keys), Floats(keys.size(), -52));
    client.finish();
  };
  Job job(3, 2);
  auto other = meanwhile([&] { train(job, 1); });
  train(job, 0);
  job.wait_for_the_servers_to_end();
}

TEST_F(Saves, EveryTrainerLearnsWhyOneFailedOrWasNotJoined) {
  const Job job(2, 2);
  Client a(job.trainer(0));
  Client b(job.trainer(1));
  const auto both = [&](const char* text, const auto& first, const auto& second) {
    auto other = meanwhile([&] { return throws(text, second); });
    EXPECT_TRUE(throws(text, first));
    EXPECT_TRUE(other.get());
  };
  std::ofstream(root / "file") << "mine";
  both(
      "is a file", [&] { a.save(root / "file"); }, [&] { b.save(root / "file"); });
  both(
      "Not a directory", [&] { a.save(root / "file/x"); }, [&] { b.save(root / "file/x"); });
  both(
      "0 called save() but trainer 1 called barrier", [&] { a.save(state); }, [&] { b.barrier(); });
  EXPECT_EQ(entries(root), std::set{root / "file"});
  a.finish();
  b.save(state, "the last one leads");
  EXPECT_EQ(b.load(state), "the last one leads");
}

TEST_F(Saves, WhatAKilledSaveLeftIsIgnoredThenRemovedAndOtherFilesStay) {
  const Job job(1, 1);
  Client client(job.trainer(0));
  const fs::path unfinished = root / ".state.unfinished-0123456789abcdef";
  fs::create_directories(unfinished / "part");
  fs::create_directory(state);
  for (const char* name : {"0123456789abcdef.0.rows", "my.rows", "dense.pt"})
    std::ofstream(state / name) << "x";
  EXPECT_FALSE(client.load(state));
  client.save(state.string() + "/");
  EXPECT_TRUE(client.load(state));
  EXPECT_EQ(entries(root), std::set{state});
  EXPECT_EQ(entries(state).size(), 3);
  EXPECT_TRUE(fs::exists(state / "my.rows") && fs::exists(state / "dense.pt"));
}

TEST_F(Saves, TablesThatDoNotMatchAreNamed) {
  const auto load_with = [&](const std::vector<std::pair<const char*, TableSpec>>& tables) {
    const Job job(2, 1);
    Client client(job.trainer(0));
    for (const auto& [name, spec] : tables) client.table(name, spec);
    if (!client.load(state)) client.save(state);
  };
  load_with({{"t", {2}}});
  load_with({{"t", {.width = 2, .optimizer = {.learning_rate = 9}, .max_age = 5}}});
  EXPECT_TRUE(throws("has a table 't'", [&] { load_with({}); }));
  EXPECT_TRUE(throws("has no table 'u'", [&] { load_with({{"t", {2}}, {"u", {}}}); }));
  EXPECT_TRUE(throws("declared with width 3", [&] { load_with({{"t", {3}}}); }));
  EXPECT_TRUE(throws("2 and AdaGrad, but", [&] { load_with({{"t", {2, kSubtract}}}); }));
}

TEST_F(Saves, AnyDamageIsRefusedAndChangesNoServer) {
  const Job job(2, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {.optimizer = kSubtract, .max_age = 9});
  client.push(table, keys, Floats(keys.size(), 1));
  client.save(state, "extra");
  client.push(table, keys, Floats(keys.size(), 1));
  const auto load = [&] { EXPECT_TRUE(client.load(state)); };
  const fs::path generation = *entries(state).begin();
  ASSERT_EQ(entries(generation).size(), 4);
  for (const fs::path& file : entries(generation)) {
    const std::string whole = content(file);
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string damaged = whole;
      damaged[at] ^= 1 << at % 8;
      std::ofstream(file) << damaged;
      ASSERT_TRUE(throws(file.c_str(), load)) << "byte " << at;
      std::ofstream(file) << whole.substr(0, at);
      ASSERT_TRUE(throws("cut short", load)) << at << " bytes";
    }
    fs::remove(file);
    if (file.filename() == kManifestFile) {
      EXPECT_FALSE(client.load(state));
    } else {
      EXPECT_TRUE(throws("is missing; use a folder that all hosts share", load));
    }
    std::ofstream(file) << whole;
  }
  const std::string later = "format 3\n";
  std::ofstream(generation / kManifestFile)
      << later << "checksum " << token_text(checksum_at(text_bytes(later), 0)) << "\n";
  EXPECT_TRUE(throws("needs a newer psrun", load));
  EXPECT_TRUE(throws("needs a newer psrun", [&] { client.save(state); }));
  EXPECT_EQ(pulled(client, table, keys), Floats(keys.size(), -2));
}

TEST_F(Saves, OneOfFormat1IsCheckedAndStaysUntilTwoNewerExist) {
  fs::copy(fs::path(PSRUN_SOURCE_DIR) / "tests/fixtures/ps/format-1", state);
  const Job job(2, 1);
  Client client(job.trainer(0));
  client.table("items", {2, {Rule::kAdam}});
  client.table("users", {1, kSubtract});
  const fs::path second = state / "6a62d3cd358ba79c.1.rows";
  const std::string whole = content(second);
  std::ofstream(second) << content(state / "6a62d3cd358ba79c.0.rows");
  EXPECT_TRUE(throws("1.rows is damaged", [&] { EXPECT_FALSE(client.load(state)); }));
  std::ofstream(second) << whole;

  client.save(state, "newer");
  EXPECT_EQ(client.load(state), "newer");
  fs::remove(*entries(state).begin() / "0.rows");
  EXPECT_EQ(client.load(state), "step 3");
  client.save(state);
  EXPECT_TRUE(fs::exists(second));
  client.save(state);
  EXPECT_EQ(entries(state).size(), 2);
}

TEST_F(Saves, TheEarlierGenerationLoadsByItsOwnFolder) {
  const Job job(2, 1);
  Client client(job.trainer(0));
  const std::string large(2 * kExtraPieceBytes + 1, 'x');
  client.save(state, large);
  client.save(state, "newer");
  EXPECT_TRUE(client.load(*entries(state).begin()) == large);
}

TEST_F(Saves, ARateThatWasSetComesBackAndADeclaredOneMayChange) {
  for (const float declared : {1.0F, 2.0F}) {
    const Job job(declared, 1);
    Client client(job.trainer(0));
    const Table set = client.table("set", {1, {Rule::kSgd, declared}});
    const Table unset = client.table("unset", set.spec);
    if (!client.load(state)) client.set_learning_rate(set, 0.25F);
    client.save(state);
    for (const Table& table : {set, unset}) client.push(table, keys, Floats(keys.size(), 1));
    EXPECT_EQ(pulled(client, set, keys), Floats(keys.size(), -0.25F));
    EXPECT_EQ(pulled(client, unset, keys), Floats(keys.size(), -declared));
  }
}

TEST_F(Saves, RowsOfOneStepKeepTheirOrderOfEviction) {
  const Job job(1, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {.optimizer = kSubtract, .max_rows = keys.size()});
  client.push(table, keys, Floats(keys.size(), 1));
  client.save(state);
  ASSERT_TRUE(client.load(state));
  client.push(table, Keys{100, 101, 102}, Floats(3, 1));
  EXPECT_EQ(pulled(client, table, {0, 1, 2, 3}), (Floats{0, 0, 0, -1}));
}

// So that a key can be found in a file without reading it all.
TEST_F(Saves, RecordsAreSortedByTheirKeysHashes) {
  const Job job(1, 1);
  Client client(job.trainer(0));
  keys.resize(300'000);  // Some hashes then agree in their high halves.
  std::iota(keys.begin(), keys.end(), 0);
  client.push(client.table("t", {1, kSubtract}), keys, Floats(keys.size(), 1));
  client.save(state);
  PosixDisk disk;
  const Manifest save = SaveFolder(disk, state).survey().generations.at(0).manifest.value();
  Keys hashes;
  open_rows(disk, state / save.name, save, 0)->read(0, [&](auto records, auto) {
    for (size_t at = 0; at < records.size(); at += 3) hashes.push_back(mix(key_of(&records[at])));
  });
  EXPECT_EQ(hashes.size(), keys.size());
  EXPECT_TRUE(std::ranges::is_sorted(hashes));
}

TEST_F(Saves, TheMostTablesOfTheLongestNamesAndTheWidestRowCanBeSavedAndLoaded) {
  for (const int servers : {1, 2}) {
    const Job job(servers, 1);
    Client client(job.trainer(0), {Mode::kSync});
    std::vector<Table> tables;
    while (tables.size() < kMaxTables) {
      std::string name = std::to_string(tables.size());
      name.resize(kMaxNameBytes, '.');
      tables.push_back(client.table(name, {.width = tables.empty() ? kMaxWidth : 1,
                                           .optimizer = {Rule::kAdam},
                                           .admit_after = 2,
                                           .max_age = 1'000'000'000}));
    }
    EXPECT_TRUE(throws("4096 tables at most", [&] { client.table("more", {}); }));
    EXPECT_EQ(client.load(state).has_value(), servers == 2);
    for (const Table& table : tables) client.push(table, Keys{1}, Floats(table.spec.width, 1));
    client.save(state, "extra");
    EXPECT_EQ(client.load(state), "extra");
    EXPECT_EQ(client.row_count(tables.front()) + client.row_count(tables.back()),
              2 * (servers - 1));
    EXPECT_TRUE(client.barrier(Doubles(1 << 20, 2)) == Doubles(1 << 20, 2));
  }
}

}  // namespace
}  // namespace psrun::ps
