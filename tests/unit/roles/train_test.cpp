#include <gtest/gtest.h>
#include <zlib.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "ps/table/hash.hpp"
#include "train/checkpoint/continuity.hpp"
#include "train/checkpoint/folder_lock.hpp"
#include "train/checkpoint/snapshot.hpp"
#include "train/data/clicks.hpp"
#include "train/data/dataset.hpp"
#include "train/data/portion.hpp"
#include "train/data/shuffle.hpp"
#include "train/model/divergence.hpp"
#include "train/model/fm.hpp"
#include "train/model/scales.hpp"
#include "train/model/scores.hpp"
#include "train/options.hpp"
#include "train_files.hpp"

namespace psrun::train {
namespace {

using namespace std::string_literals;

std::string slurp(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

TEST_F(Files, EverySpellingGivesTheCleanRows) {
  for (const char* text : {
           "+1 0:1 18446744073709551615:0.5\n-1 3:-2\n1\n",
           "1 0:1 18446744073709551615:0.5\r\n0 3:-2\r\n1\r\n",
           "1 0:1 18446744073709551615:0.5\r0 3:-2\r1",
           "1.0 18446744073709551615:.5 0:+1.0\n-1.0 3:-2e0 4:0 5:1e-60\n1e0 \n",
           "\uFEFF1\t0:1\t18446744073709551615:0.5\n\n \t\n  0.0  3:-2 \n1\n\n",
           "# title\n1 qid:7 0:1 18446744073709551615:0.5 # note\n-1 qid:x 3:-2#4:4\n1# 1:1\n#",
           "1 0:0.25 18446744073709551615:0.5 0:0.75\n0 3:-1 3:-1 4:1 4:-1\n1\n",
           "1 7:0:0.5 2:18446744073709551615:0.5 8:0:0.5\r\n0 0:3:-2 0:4:0\r\n1\r\n",
       }) {
    EXPECT_EQ(read(write("plain", text)), clean_) << text;
    EXPECT_EQ(read(pack("packed", text)), clean_) << text;
    EXPECT_EQ(read(write("plain", text), {1, 2}), Rows{clean_[1]}) << text;
  }
}

TEST_F(Files, AFolderIsItsPartsInNaturalOrder) {
  write("part-10/deeper", "1");
  pack("part-2.gz", "-1 3:-2\n");
  write("part-1", "1 0:1 18446744073709551615:0.5");
  write("part-3", "");
  for (const char* name : {"_SUCCESS", ".part-1.crc", "_temporary/part-0"}) write(name, "junk");
  EXPECT_EQ(read(folder_), clean_);
  EXPECT_EQ(read(folder_, {0, 2}), (Rows{clean_[0], clean_[2]}));
}

TEST_F(Files, LinesAreCountedRightAcrossBufferEdges) {
  for (size_t padding = 0; padding < 7; ++padding) {
    std::string text = "#" + std::string(padding, '-') + "\r\n";
    for (int i = 0; i < 20'000; ++i) text += "1 2:3\r\n";
    EXPECT_TRUE(says(error_of([&] { read(write("f", text + "oops")); }), "f:20002: bad label"));
  }
}

TEST_F(Files, EveryShareNamesTheFileAndTheFirstBadLine) {
  const std::pair<std::string, const char*> cases[] = {
      {"2 1:1", "bad label '2'"},
      {"0 1:1", "third class"},
      {"nan 1:1", "bad label"},
      {"1,0.5,3", "bad label '1,0.5,3'"},
      {"1 1:2:1", "expected ID:VALUE"},
      {"1:1 2:1", "no label"},
      {"1 0.5 3", "expected ID:VALUE"},
      {"1 1:nan", "not a finite number"},
      {"1 1:inf", "not a finite number"},
      {"1 1:1e60", "not a finite number"},
      {"1 1:0,5", "not a finite number"},
      {"1 1:", "not a finite number"},
      {"1 -1:1", "not a whole number"},
      {"1 18446744073709551616:1", "not a whole number"},
      {"1 2:3e38 1:1 2:3e38", "id 2 overflow"},
      {"1\0 \0"s, "not text"},
      {std::string(17 << 20, '1'), "longer than 16 MiB"},
  };
  for (const auto& [line, problem] : cases) {
    const std::string path = write("bad.svm", "-1 1:1\n\n" + line + "\n1 later:1\n");
    for (const uint64_t index : {0, 1}) {
      const std::string error = error_of([&] { read(path, {index, 2}); });
      EXPECT_TRUE(says(error, path + ":3: "));
      EXPECT_TRUE(says(error, problem));
    }
  }
}

TEST_F(Files, UnreadableDataIsNamed) {
  const std::string path = pack("cut.gz", "1 1:1\n0 2:1\n");
  fs::resize_file(path, fs::file_size(path) - 5);
  EXPECT_TRUE(says(error_of([&] { read(path); }), "cut.gz:1: the gzip data is damaged"));
  EXPECT_TRUE(says(error_of([&] { read(folder_ + "/absent"); }), "absent: No such file"));
  EXPECT_TRUE(says(error_of([&] { read("/dev/null"); }), "not a file or folder"));
}

TEST_F(Files, AFingerprintFollowsTheRowsAndNotTheirStorage) {
  const auto of = [&](const std::string& text, Share share = {}) {
    return Dataset::from_files(write("rows", text), share).fingerprint();
  };
  const std::string text = "1 1:1 2:3\n0 2:1\n1 4:1\n";
  const Fingerprint whole = of(text);
  EXPECT_EQ(of("+1 2:3.0 1:1 # note\r\n\r\n-1 2:1 7:0\r\n1 4:1"), whole);

  const Fingerprint even = of(text, {0, 2});
  const Fingerprint odd = of(text, {1, 2});
  EXPECT_EQ(whole, (Fingerprint{3, even.content + odd.content, even.order + odd.order}));

  for (const char* other : {"0 1:1 2:3\n1 2:1\n1 4:1\n", "1 1:3 2:1\n0 2:1\n1 4:1\n",
                            "1 1:1 2:3\n0 2:1\n1 5:1\n", "1 1:1\n0 2:1\n1 2:3 4:1\n"}) {
    EXPECT_NE(of(other).content, whole.content) << other;
  }
  const Fingerprint reordered = of("1 4:1\n0 2:1\n1 1:1 2:3\n");
  EXPECT_EQ(reordered.content, whole.content);
  EXPECT_NE(reordered.order, whole.order);
}

TEST_F(Files, OnlyThePartThatChangedIsNamed) {
  for (const char* text : {"1 1:1\n0 2:1\n", "1 1:1\n0 2:1\n1 3:1\n1 3:1\n", "",
                           "0 1:1\n1 2:1\n0 3:1\n", "1 1:2\n0 2:2\n1 3:1\n"}) {
    for (const uint64_t index : {0, 1}) {
      for (const char* name : {"a", "b", "c"}) write(name, "1 1:1\n0 2:1\n1 3:1\n");
      const Dataset data = Dataset::from_files(folder_, {index, 2});
      pack("a", "1 1:1\n0 2:1\n1 3:1\n");
      EXPECT_EQ(drain(*data.read()).size(), data.rows());
      const std::string changed = write("b", text);
      EXPECT_TRUE(says(error_of([&] { drain(*data.read()); }), changed + " changed")) << text;
    }
  }
}

TEST_F(Files, AFolderHasOneHolderAtATimeAndKeepsNoTrace) {
  {
    const FolderLock first(folder_);
    EXPECT_TRUE(says(error_of([&] { const FolderLock second(folder_); }), "is in use"));
    EXPECT_TRUE(says(error_of([&] { const FolderLock third(folder_ + "/."); }), "is in use"));
  }
  EXPECT_TRUE(fs::is_empty(folder_));
  EXPECT_NO_THROW(FolderLock{folder_});
}

TEST(Divergence, TheLimitGrowsWithTheValuesButNotForEver) {
  EXPECT_NO_THROW(check_loss(15, 2, "rows"));
  EXPECT_NO_THROW(check_loss(5e4, 1e6, "rows"));
  EXPECT_THROW(check_loss(5e4, 8, "rows"), Spoiled);
  EXPECT_THROW(check_loss(1e12, 1e15, "rows"), Spoiled);
  EXPECT_THROW(check_loss(NAN, 8, "rows"), Spoiled);
}

TEST_F(Files, AnyDamageToASnapshotIsNoticed) {
  std::string sound;
  for (const char* name :
       {"format3/model.bin", "format2/checkpoints/checkpoint-000002.bin", "format1/model.bin"}) {
    sound = slurp(PSRUN_SOURCE_DIR "/tests/fixtures/train/"s + name);
    EXPECT_EQ(Snapshot(write("model", sound)).header().factors, 2U);
    for (size_t i = 0; i < sound.size(); ++i) {
      std::string flipped = sound;
      flipped[i] ^= 1;
      EXPECT_THROW(Snapshot(write("model", flipped)), DamagedFile) << i;
      EXPECT_THROW(Snapshot(write("model", sound.substr(0, i))), DamagedFile) << i;
    }
  }

  std::string newer = sound.substr(0, sound.size() - 4);
  newer[8] = 4;
  const uint32_t checksum = crc32(0, reinterpret_cast<const Bytef*>(newer.data()), newer.size());
  newer.append(reinterpret_cast<const char*>(&checksum), 4);
  EXPECT_TRUE(says(error_of([&] { Snapshot(write("model", newer)); }), "needs a newer psrun"));
}

TEST(Shuffle, PermutesTheRowsAsTheSeedSays) {
  const auto clicks = [] { return generate_clicks(20'000, 1, {}); };
  const auto fingerprints = [](std::unique_ptr<RowReader> reader) {
    std::vector<uint64_t> prints;
    for (Row row; reader->next(row);) {
      prints.push_back(row.label);
      for (const Feature& feature : row.features)
        prints.back() = ps::mix(prints.back() + feature.id);
    }
    return prints;
  };
  auto plain = fingerprints(clicks());
  auto shuffled = fingerprints(shuffle(clicks(), 1));
  EXPECT_TRUE(shuffled == fingerprints(shuffle(clicks(), 1)));
  EXPECT_FALSE(shuffled == fingerprints(shuffle(clicks(), 2)));
  std::ranges::sort(plain);
  std::ranges::sort(shuffled);
  EXPECT_TRUE(shuffled == plain);
}

// The hashes of each step's rows, when so many trainers go on from `start`.
std::vector<std::multiset<uint64_t>> steps_of(uint64_t rows, uint64_t trainers, Position start) {
  std::vector<std::multiset<uint64_t>> steps;
  for (uint64_t index = 0; index < trainers; ++index) {
    const Share trainer{index, trainers};
    Portion portion(Dataset::generated(rows, 1, trainer), trainer, start, 1);
    Row row;
    for (size_t step = 0; portion.done_after(start.batch + step) < 1; ++step) {
      steps.resize(std::max(steps.size(), step + 1));
      for (size_t i = 0; i < portion.batch_size() && portion.next(row); ++i) {
        steps[step].insert(hash_of(row));
      }
    }
    EXPECT_FALSE(portion.next(row));
  }
  return steps;
}

TEST(Portion, AStepHasTheSameRowsWhateverTheNumberOfTrainers) {
  for (const uint64_t rows : {2, 60, 61, 103}) {
    for (const auto& [shares, size] : {std::pair{1U, 1U}, {1, 7}, {3, 4}, {4, 1}, {6, 5}}) {
      const auto unbroken = steps_of(rows, shares, {0, 0, shares, size});
      std::set<uint64_t> visited;
      for (const auto& step : unbroken) visited.insert(step.begin(), step.end());
      ASSERT_EQ(visited.size(), rows);
      for (uint64_t trainers = 1; trainers < 9; ++trainers) {
        for (uint64_t batch = 0; batch < unbroken.size(); batch += 2) {
          ASSERT_EQ(steps_of(rows, trainers, {0, batch, shares, size}),
                    std::vector(unbroken.begin() + batch, unbroken.end()));
        }
      }
    }
  }
}

TEST(Portion, TrainersGetEqualPartsOfAStep) {
  for (uint64_t index = 0; index < 6; ++index) {
    const Share trainer{index, 6};
    EXPECT_EQ(Portion(Dataset::generated(99, 1, trainer), trainer, {0, 1, 4, 3}, 1).batch_size(),
              2);
  }
}

TEST_F(Files, AFolderKeepsTheMarkOfTheAttemptThatFirstUsedIt) {
  EXPECT_EQ(mark_folder(folder_, {.restart_count = 2, .job_id = "a"}), 2);
  EXPECT_EQ(mark_folder(folder_, {.restart_count = 3, .job_id = "a"}), 2);
  EXPECT_EQ(folder_mark(folder_, {.job_id = "b"}), std::nullopt);
  EXPECT_EQ(mark_folder(folder_, {.restart_count = 4, .job_id = "b"}), 4);
}

TEST_F(Files, TheFactorizationMachineMatchesItsDefinitionAndItsSlopes) {
  Batch batch;
  batch.fill(*Dataset::from_files(write("f", "1:0.5 5:2 6:-1 9:0.5\n0:2 6:3 9:1\n"), {}).read(),
             10);
  ASSERT_EQ(batch.keys().size(), 3U);
  Parameters weights{2, 0.25, {0.1, 0.2, 0.3, -0.4, 0.5, 0.1, 0.7, -0.2, 0.3}};
  const double linear = 0.25 + 0.1 * 2 + 0.4 + 0.7 * 0.5;
  EXPECT_NEAR(logits(batch, weights)[0], linear + 0.13 * -2 + 0.05 * 1 + -0.07 * -0.5, 1e-6);

  Parameters gradients;
  backpropagate(batch, weights, 0.5, gradients);
  const auto slope = [&](float& weight) {
    Parameters unused;
    weight += 0.01F;
    const double above = backpropagate(batch, weights, 1, unused);
    weight -= 0.02F;
    const double below = backpropagate(batch, weights, 1, unused);
    weight += 0.01F;
    return (above - below) / 0.02;
  };
  EXPECT_NEAR(gradients.bias, 0.5 * slope(weights.bias), 1e-3);
  for (size_t i = 0; i < weights.rows.size(); ++i) {
    EXPECT_NEAR(gradients.rows[i], 0.5 * slope(weights.rows[i]), 1e-3) << i;
  }
}

TEST(Scores, CountTiesAsHalfAndOrderLargeLogits) {
  Scores scores;
  scores.add(50, true);
  EXPECT_EQ(scores.summary(), "auc=nan logloss=0.0000 accuracy=1.0000");
  scores.add(40, false);
  scores.add(0, true);
  scores.add(0, false);
  EXPECT_EQ(scores.summary(), "auc=0.6250 logloss=10.3466 accuracy=0.5000");
}

TEST(Scores, AWeightCountsAsThatManyRows) {
  Scores weighted;
  Scores repeated;
  for (uint64_t i = 0; i < 200; ++i) {
    const float logit = ps::signed_unit(ps::mix(i % 50));
    const bool positive = ps::mix(i) % 2 == 0;
    weighted.add(logit, positive, i % 7);
    for (uint64_t copy = 0; copy < i % 7; ++copy) repeated.add(logit, positive);
  }
  EXPECT_EQ(weighted.summary(), repeated.summary());
}

TEST_F(Files, AFeatureOutOfScaleIsBlamedOnlyForABadLoss) {
  const auto verdict = [&](const std::string& text, double loss) {
    Batch rows;
    rows.fill(*Dataset::from_files(write("f", text), {}).read(), 10);
    return error_of([&] { check_scales(rows, loss); });
  };
  EXPECT_TRUE(
      says(verdict("1 1:1 7:-1e6 8:1e5\n0 2:1 7:1e6\n", 0.7), "feature 7 has values near 1e+06"));
  EXPECT_EQ(verdict("1 1:1 7:1e6\n", 0.6), "no error");
  EXPECT_EQ(verdict("1 1:1e5 7:1e6\n", 9), "no error");
  EXPECT_EQ(verdict("1 1:1e-6 7:1\n", 9), "no error");
}

Options parse(const std::vector<std::string>& arguments) { return parse_options(arguments, 4); }

TEST(Options, TakeTheSpellingsOfPeopleAndTools) {
  const Options options = parse({"--batch-size", "64.0", "--lr=1e-05", "--epochs", "", "--seed",
                                 "18446744073709551615", "--rows", "1e+3", "--train", "a=b"});
  EXPECT_EQ(options.batch_size, 64U);
  EXPECT_EQ(options.optimizer.learning_rate, 1e-5F);
  EXPECT_EQ(options.epochs, Options().epochs);
  EXPECT_EQ(options.seed, UINT64_MAX);
  EXPECT_EQ(options.rows, 1000U);
  EXPECT_EQ(options.train.path, "a=b");
  EXPECT_EQ(parse({}).batch_size, 128U);

  const Layout layout = parse({"--train=f", "--label=Click", "--separator=tab",
                               "--ignore=ID, b [s]", "--ignore", "['c', \"d\"]", "--numeric=[]"})
                            .layout;
  EXPECT_EQ(layout.label, "click");
  EXPECT_EQ(layout.separator, '\t');
  EXPECT_EQ(layout.ignore, (std::set<std::string>{"id", "b [s]", "c", "d"}));
  EXPECT_TRUE(layout.numeric.empty());
}

TEST(Options, NameTheBadFlag) {
  for (const std::string flag : {"--epochs=-1",
                                 "--epochs=2.5",
                                 "--epochs=True",
                                 "--batch_size=0",
                                 "--lr=0",
                                 "--lr=nan",
                                 "--l2=-1",
                                 "--l1=1",
                                 "--mode=fast",
                                 "--factors=1e9",
                                 "--lr",
                                 "--epoch=1",
                                 "stray",
                                 "--test=only",
                                 "--train=s3://bucket",
                                 "--seed=18446744073709551616",
                                 "--format=json",
                                 "--format=csv",
                                 "--label=y",
                                 "--weight=w",
                                 "--ignore=id",
                                 "--numeric=n",
                                 "--separator=;",
                                 "--separator=::"}) {
    EXPECT_TRUE(says(error_of([&] { parse({flag}); }), flag.substr(0, flag.find('='))));
  }
  EXPECT_TRUE(says(error_of([] {
                     parse({"--train=f", "--label=a", "--ignore=A"});
                   }),
                   "only one of"));
}

}  // namespace
}  // namespace psrun::train
