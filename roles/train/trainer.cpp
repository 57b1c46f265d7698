// Trainers work in rounds: one batch each in sync mode, many in async mode. A round ends with a
// barrier that adds up their reports, from which each concludes the same about what comes next.
#include "train/trainer.hpp"

#include <array>
#include <atomic>
#include <bit>
#include <cinttypes>
#include <csignal>
#include <psrun/sdk.hpp>

#include "train/atomic_file.hpp"
#include "train/inputs.hpp"
#include "train/scores.hpp"
#include "train/shuffle.hpp"
#include "train/storage.hpp"

namespace psrun::train {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr uint64_t kAsyncRoundBatches = 1000;  // The most that a restarted trainer repeats.
constexpr std::chrono::microseconds kRestartPause = 250ms;
constexpr auto kRestartPatience = 5min;
constexpr size_t kScoringBatchRows = 4096;
constexpr int kStoppedStatus = 128 + SIGTERM;

std::atomic<bool> stop_requested;

struct Report {
  double epoch = 0;  // Only trainer 0 fills in these three.
  double batch = 0;
  double factors = 0;
  double rows = 0;       // In an epoch.
  double rows_done = 0;  // Of this epoch.
  double loss = 0;       // Summed over `loss_rows`, which leaves out those before a restart.
  double loss_rows = 0;
  double zero_labels = 0;  // Trainers whose negative class is 0 rather than -1.
  double stopping = 0;

  bool ends_epoch() const { return rows > 0 && rows_done == rows; }

  Position next() const {
    if (ends_epoch()) return {static_cast<uint64_t>(epoch) + 1, 0};
    return {static_cast<uint64_t>(epoch), static_cast<uint64_t>(batch)};
  }
};

using PackedReport = std::array<double, sizeof(Report) / sizeof(double)>;

Report unpack(const std::vector<double>& sums) {
  PackedReport packed{};
  std::copy_n(sums.begin(), std::min(sums.size(), packed.size()), packed.begin());
  return std::bit_cast<Report>(packed);
}

class Trainer {
 public:
  Trainer(const Options& options, const Identity& self, const Inputs& inputs, Storage* storage)
      : options_(options),
        self_(self),
        inputs_(inputs),
        storage_(storage),
        client_(self, {.mode = options.mode}) {}

  int run() {
    join();
    ready();
    // In sync mode a checkpoint needs everyone to stop after the same step.
    const bool delays_stop = options_.saves() && (leads() || synchronous());
    if (delays_stop) std::signal(SIGTERM, [](int) { stop_requested = true; });
    while (position_.epoch < options_.epochs && !stopping_) train_epoch();
    if (leads()) storage_->save_model(*model_, position_);
    if (delays_stop) std::signal(SIGTERM, SIG_DFL);
    if (stopping_ || stop_requested) return kStoppedStatus;
    score();
    client_.finish();
    return 0;
  }

 private:
  bool leads() const { return storage_ != nullptr; }
  bool synchronous() const { return options_.mode == ps::Mode::kSync; }

  void open_model(uint32_t factors) {
    model_ = std::make_unique<Model>(client_, factors, options_.optimizer, options_.seed);
  }

  void join() {
    const bool under_way = !client_.barrier_before_joining().empty();
    if (under_way && synchronous()) {
      throw std::runtime_error("a trainer cannot restart alone in sync mode; use --mode async");
    }
    if (leads() && !under_way) {
      open_model(storage_->factors());
      position_ = storage_->restore(*model_);
    }
    const Report all =
        unpack(under_way ? client_.barrier_before_joining() : meet(report(position_)));
    position_ = all.next();
    open_model(static_cast<uint32_t>(all.factors));
    if (all.rows == 0 && options_.epochs > 0) {
      throw std::runtime_error(options_.train.path + " has no rows");
    }
    if (leads() && all.rows > 0) storage_->set_negative_label(all.zero_labels > 0 ? 0 : -1);
    if (under_way) {
      std::printf("rejoined in epoch %" PRIu64 "\n", position_.epoch + 1);
    } else if (leads() && position_.epoch < options_.epochs) {
      std::printf("training %s on %.0f %srows\n",
                  all.factors > 0 ? "a factorization machine" : "logistic regression", all.rows,
                  options_.generates_data() ? "generated " : "");
    }
  }

  void train_epoch() {
    const uint64_t seed = (options_.seed * 1'000'003 + position_.epoch) * 1'000'003 + self_.index;
    const auto rows = shuffle(inputs_.train.read(), seed);
    for (uint64_t i = 0; i < position_.batch && batch_.fill(*rows, options_.batch_size); ++i)
      beat();
    loss_ = loss_rows_ = 0;
    const auto start = Clock::now();
    Report all;
    while (!all.ends_epoch() && !stopping_) {
      all = play_round(*rows);
      position_ = all.next();
      stopping_ = all.stopping > 0;
    }
    if (!leads()) return;
    if (all.ends_epoch()) {
      const std::chrono::duration<double> took = Clock::now() - start;
      std::printf("epoch %" PRIu64 "/%" PRIu64 " loss=%.4f rows/s=%.0f\n", position_.epoch,
                  options_.epochs, all.loss / all.loss_rows, all.loss_rows / took.count());
    }
    storage_->save_checkpoint(*model_, position_);
  }

  Report play_round(RowReader& rows) {
    const Position end{position_.epoch, position_.batch + (synchronous() ? 1 : kAsyncRoundBatches)};
    // The servers add up a synchronous step's gradients; this makes the result a mean.
    const float scale = 1.0F / options_.batch_size / (synchronous() ? self_.trainer_count : 1);
    for (uint64_t i = position_.batch; i < end.batch && batch_.fill(rows, options_.batch_size);
         ++i) {
      if (stops_alone()) return stop_report();
      loss_ += model_->learn(batch_, scale);
      loss_rows_ += batch_.size();
      const uint64_t share = inputs_.train.rows();
      progress(position_.epoch * share + rows_in(i + 1), options_.epochs * share);
    }
    beat();
    Report mine = report(end);
    mine.rows_done = rows_in(end.batch);
    const auto sums = meet(mine);
    return sums.empty() ? stop_report() : unpack(sums);
  }

  // In async mode trainer 0 saves without waiting for the others, and the round is played again.
  bool stops_alone() const { return stop_requested && !synchronous(); }

  Report stop_report() const {
    Report alone = report(position_);
    alone.stopping = 1;
    return alone;
  }

  uint64_t rows_in(uint64_t batches) const {
    return std::min(batches * options_.batch_size, inputs_.train.rows());
  }

  Report report(Position position) const {
    Report mine{.rows = static_cast<double>(inputs_.train.rows()),
                .loss = loss_,
                .loss_rows = loss_rows_,
                .zero_labels = inputs_.train.negative_label() == 0 ? 1.0 : 0.0,
                .stopping = stop_requested && synchronous() ? 1.0 : 0.0};
    if (leads()) {
      mine.epoch = position.epoch;
      mine.batch = position.batch;
      mine.factors = model_->factors();
    }
    return mine;
  }

  // The barrier. In async mode it waits for psrun to restart a lost trainer, and returns nothing
  // if it is told to stop meanwhile.
  std::vector<double> meet(const Report& mine, std::vector<double> extra = {}) {
    const auto packed = std::bit_cast<PackedReport>(mine);
    extra.insert(extra.begin(), packed.begin(), packed.end());
    for (auto waited = 0us; !stops_alone(); waited += kRestartPause) {
      try {
        return client_.barrier(extra);
      } catch (const ps::TrainerLost&) {
        if (synchronous() || waited > kRestartPatience) throw;
        beat();
        if (!stop_requested) usleep(kRestartPause.count());  // A signal cuts it short.
      }
    }
    return {};
  }

  void score() {
    Scores scores;
    if (inputs_.test) score_rows(*inputs_.test->read(), scores);
    if (inputs_.test_per_host) {
      scores.sums = meet(report(position_), scores.sums);
      scores.sums.erase(scores.sums.begin(), scores.sums.begin() + PackedReport().size());
    }
    if (!leads()) return;
    if (scores.rows() == 0) throw std::runtime_error(inputs_.test_path + " has no rows");
    if (options_.test.path.empty() && !options_.generates_data()) {
      std::puts("there is no --test, so these are the training rows' scores");
    }
    std::printf("test %s\n", scores.summary().c_str());
  }

  void score_rows(RowReader& rows, Scores& scores) {
    std::optional<AtomicFile> predictions;
    if (!inputs_.predictions.empty()) predictions.emplace(inputs_.predictions);
    while (batch_.fill(rows, kScoringBatchRows)) {
      const auto logits = model_->predict(batch_);
      for (size_t i = 0; i < logits.size(); ++i) {
        scores.add(logits[i], batch_.positive(i));
        if (predictions) predictions->write_line(sigmoid(logits[i]));
      }
      beat();
    }
    if (predictions) predictions->commit();
  }

  const Options& options_;
  const Identity& self_;
  const Inputs& inputs_;
  Storage* storage_;
  ps::Client client_;
  std::unique_ptr<Model> model_;
  Batch batch_;
  Position position_;
  double loss_ = 0;
  double loss_rows_ = 0;
  bool stopping_ = false;
};

}  // namespace

int run_trainer(const Options& options, const Identity& self) {
  const Inputs inputs(options, self);
  std::unique_ptr<Storage> storage;
  if (self.index == 0) {
    for (const auto& warning : options.warnings)
      std::fprintf(stderr, "warning: %s\n", warning.c_str());
    storage = std::make_unique<Storage>(options, self.trainer_count);
  }
  try {
    return Trainer(options, self, inputs, storage.get()).run();
  } catch (const ps::PeerLost& loss) {
    if (!stop_requested) throw;
    std::printf("stopped without saving: %s\n", loss.what());
    return kStoppedStatus;
  }
}

}  // namespace psrun::train
