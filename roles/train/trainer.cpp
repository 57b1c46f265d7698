// Trainers work in rounds: one batch each in sync mode, many in async mode. A round ends with a
// barrier that adds up their reports, from which each concludes the same about what comes next.
#include "train/trainer.hpp"

#include <atomic>
#include <bit>
#include <cinttypes>
#include <cmath>
#include <csignal>
#include <psrun/sdk.hpp>

#include "train/checkpoint/continuity.hpp"
#include "train/checkpoint/storage.hpp"
#include "train/data/portion.hpp"
#include "train/inputs.hpp"
#include "train/model/divergence.hpp"
#include "train/report.hpp"
#include "train/scoring.hpp"

namespace psrun::train {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr uint64_t kAsyncRoundBatches = 1000;  // The most that a restarted trainer repeats.
constexpr std::chrono::microseconds kRestartPause = 250ms;
constexpr auto kRestartPatience = 5min;
constexpr int kStoppedStatus = 128 + SIGTERM;

// Most of a click log's categories are rare, and AdaGrad's full first step would learn each by
// heart. With this much added to its divisor, steps stay small until many rows agree.
constexpr float kPriorErrors = 16;

std::atomic<bool> stop_requested;

class Trainer {
 public:
  Trainer(const Options& options, const Identity& self, const Inputs& inputs, Storage* storage)
      : options_(options),
        self_(self),
        inputs_(inputs),
        storage_(storage),
        client_(self, {.mode = options.mode}) {}

  int run() {
    try {
      try {
        return train_and_score();
      } catch (const ps::NotFinite&) {
        throw divergence("a step overflowed");
      }
    } catch (const Spoiled& fault) {
      if (model_) model_->condemn(fault.what());
      if (!stop_requested) fail(fault.what());
      throw;
    } catch (const ps::PeerLost&) {
      throw;
    } catch (const std::exception& error) {
      fail(error.what());  // Before its exit, which makes the other trainers fail.
      throw;
    }
  }

 private:
  int train_and_score() {
    join();
    ready();
    if (!done()) open_epoch();  // It may take long, and until then a stop has nothing to save.
    // In sync mode a checkpoint needs everyone to stop after the same step.
    const bool delays_stop = options_.saves() && (leads() || synchronous());
    if (delays_stop) std::signal(SIGTERM, [](int) { stop_requested = true; });
    const bool trains = position_.epoch < options_.epochs || (rejoined_ && learns());
    while (!done()) train_epoch();

    // Scoring may still show divergence, so the last checkpoint and the model wait for it.
    Scores scores;
    if (learns() && !stopping_) scores = vet();
    if (leads() && trains) storage_->save_checkpoint(*model_, position_);
    if (leads()) storage_->save_model(*model_, position_);
    if (delays_stop) std::signal(SIGTERM, SIG_DFL);
    if (stopping_ || stop_requested) return kStoppedStatus;

    if (!learns()) {
      scores = add_other_hosts(score(*model_, inputs_, inputs_.predictions, stop_requested));
    } else if (!inputs_.predictions.empty()) {
      score(*model_, inputs_, inputs_.predictions, stop_requested);
    }
    if (leads()) print_scores(scores, options_, inputs_);
    client_.finish();
    return 0;
  }

  bool learns() const { return options_.epochs > 0; }
  bool done() const { return position_.epoch >= options_.epochs || stopping_; }
  bool leads() const { return storage_ != nullptr; }
  bool synchronous() const { return options_.mode == ps::Mode::kSync; }

  // The servers add up a synchronous step's gradients; this makes the result a mean.
  float gradient_scale(const Position& at) const {
    return 1.0F / at.batch_size / at.shares * (synchronous() ? 1 : self_.trainer_count);
  }

  Position start_of(uint64_t epoch) const {
    return {epoch, 0, static_cast<uint32_t>(self_.trainer_count), options_.batch_size};
  }

  void move_to(const Position& next) { position_ = next.batch > 0 ? next : start_of(next.epoch); }

  void open_model(uint32_t factors, bool hashed) {
    ps::Optimizer optimizer = options_.optimizer;
    if (hashed && learns()) optimizer.epsilon = kPriorErrors * gradient_scale(start_of(0));
    model_ = std::make_unique<Model>(client_, factors, optimizer, options_.seed);
  }

  void join() {
    rejoined_ = !client_.barrier_before_joining().empty();
    if (rejoined_ && synchronous()) {
      throw std::runtime_error("a trainer cannot restart alone in sync mode; use --mode async");
    }
    if (const auto saved = leads() && !rejoined_ ? storage_->saved_columns() : std::nullopt) {
      open_model(storage_->factors(), saved->hashed);
      position_ = storage_->restore(*model_);
      if (const auto order = storage_->saved_order()) position_order_ = *order;
    }
    const Report all =
        unpack(rejoined_ ? client_.barrier_before_joining() : meet(report(position_)));
    if (learns()) check_continuity(all);
    data_ = all.data();
    const bool same_shares = all.position_order == kAnyOrder || all.position_order == data_.order;
    move_to(same_shares || !learns() ? all.next() : Position{all.next().epoch});
    position_order_ = kAnyOrder;
    agree_on_columns(all);
    open_model(static_cast<uint32_t>(all.factors), all.columns > 0);
    if (rejoined_) model_->throw_if_condemned();
    if (learns()) mean_weight_ = mean_weight_of(all);
    if (leads()) prepare_to_save(all);
    announce(all);
  }

  float mean_weight_of(const Report& all) const {
    if (all.rows == 0) throw std::runtime_error(options_.train.path + " has no rows");
    if (all.weight == 0) {
      throw std::runtime_error("every row of " + options_.train.path + " has the weight 0");
    }
    return all.weight / all.rows;
  }

  void prepare_to_save(const Report& all) {
    storage_->accept(data_);
    if (!rejoined_) storage_->describe_start(position_);
    if (!learns()) return;
    storage_->set_negative_label(all.zero_labels > 0 ? 0 : -1);
    model_->keep_sample(*inputs_.train.read_mixed());
  }

  void announce(const Report& all) const {
    if (rejoined_) {
      std::printf("rejoined in epoch %" PRIu64 "\n", position_.epoch + 1);
    } else if (leads() && position_.epoch < options_.epochs) {
      std::printf("training %s on %.0f %srows\n",
                  all.factors > 0 ? "a factorization machine" : "logistic regression", all.rows,
                  options_.generates_data() ? "generated " : "");
    }
  }

  void check_continuity(const Report& all) const {
    if (all.remembered_marks != all.witnesses * all.mark) {
      throw std::runtime_error(out_of_reach(options_.checkpoint_dir, self_));
    }
    if (self_.local_index == 0) remember_mark(static_cast<int>(all.mark), self_);
  }

  // Each host may have other files, or none.
  void agree_on_columns(const Report& all) {
    if (inputs_.train.columns()) {
      if (all.columns == all.readers * columns_hash_) return;
      throw std::runtime_error(options_.train.path + " has other columns on another host");
    }
    if (!leads() || all.readers == 0) return;
    const auto saved = storage_->saved_columns();
    const Columns nameless{.hashed = all.columns > 0};
    if (!saved || saved->hashed != nameless.hashed) storage_->accept(nameless);
  }

  void open_epoch() {
    const Share trainer{static_cast<uint64_t>(self_.index),
                        static_cast<uint64_t>(self_.trainer_count)};
    portion_ = std::make_unique<Portion>(inputs_.train, trainer, position_, options_.seed);
  }

  void train_epoch() {
    loss_ = loss_rows_ = loss_weight_ = magnitude_ = 0;
    const auto start = Clock::now();
    Report all;
    while (!all.ends_epoch() && !stopping_) {
      all = play_round(*portion_);
      move_to(all.next());
      stopping_ = all.stopping > 0;
    }
    if (!done()) open_epoch();
    if (!leads()) return;
    if (all.ends_epoch()) {
      const std::chrono::duration<double> took = Clock::now() - start;
      std::printf("epoch %" PRIu64 "/%" PRIu64 " loss=%.4f rows/s=%.0f\n", position_.epoch,
                  options_.epochs, all.loss / all.loss_weight, all.loss_rows / took.count());
    }
    if (!done()) storage_->save_checkpoint(*model_, position_);
  }

  Report play_round(Portion& rows) {
    Position end = position_;
    end.batch += synchronous() ? 1 : kAsyncRoundBatches;
    for (uint64_t i = position_.batch; i < end.batch && batch_.fill(rows, rows.batch_size()); ++i) {
      if (stops_alone()) return stop_report();
      loss_ += model_->learn(batch_, gradient_scale(position_) / mean_weight_);
      loss_rows_ += batch_.size();
      loss_weight_ += batch_.total_weight();
      magnitude_ += batch_.magnitude();
      const uint64_t share = inputs_.train.rows();
      progress(position_.epoch * share + std::llround(rows.done_after(i + 1) * share),
               options_.epochs * share);
    }
    beat();
    Report mine = report(end);
    mine.players = 1;
    mine.finishers = rows.done_after(end.batch) == 1 ? 1 : 0;
    // Only at its end does a file show that it has changed.
    while (mine.finishers > 0 && batch_.fill(rows, kScoringBatchRows)) beat();
    const auto sums = meet(mine);
    return sums.empty() ? stop_report() : checked(unpack(sums));
  }

  Report checked(const Report& all) const {
    if (all.data() != data_) throw data_change(options_.train.path);  // While a trainer restarted.
    // The rows to come count as no loss, so that a rough start is not taken for divergence.
    if (all.loss_rows > 0) {
      check_loss(all.loss / all.weight, all.magnitude / all.loss_rows, "the training rows");
    }
    return all;
  }

  // In async mode trainer 0 saves without waiting for the others, and the round is played again.
  bool stops_alone() const { return stop_requested && !synchronous(); }

  Report stop_report() const {
    Report alone = report(position_);
    alone.stopping = 1;
    return alone;
  }

  // Shards may be dealt to the hosts anew, so theirs also tells which trainer has them.
  uint32_t order() const {
    return inputs_.train.fingerprint().order *
           (options_.train.per_host ? 2U * self_.index + 1 : 1U);
  }

  Report report(Position position) const {
    Report mine{.witnesses = remembered_mark_ ? 1.0 : 0.0,
                .remembered_marks = static_cast<double>(remembered_mark_.value_or(0)),
                .rows = static_cast<double>(inputs_.train.rows()),
                .content = static_cast<double>(inputs_.train.fingerprint().content),
                .order = static_cast<double>(order()),
                .weight = inputs_.train.weight(),
                .readers = inputs_.train.columns() ? 1.0 : 0.0,
                .columns = columns_hash_,
                .loss = loss_,
                .loss_rows = loss_rows_,
                .loss_weight = loss_weight_,
                .magnitude = magnitude_,
                .zero_labels = inputs_.train.negative_label() == 0 ? 1.0 : 0.0,
                .stopping = stop_requested && synchronous() ? 1.0 : 0.0};
    if (leads()) {
      mine.epoch = position.epoch;
      mine.batch = position.batch;
      mine.shares = position.shares;
      mine.batch_size = position.batch_size;
      mine.factors = storage_->factors();
      mine.mark = storage_->mark();
      mine.position_order = position_order_;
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

  Scores vet() {
    if (leads()) model_->check();
    Scores scores = add_other_hosts(score(*model_, inputs_, {}, stop_requested));
    if (stopping_ || stop_requested) return scores;
    scores.check("the scored rows");
    if (leads()) model_->check_sample_scales();
    return scores;
  }

  Scores add_other_hosts(Scores scores) {
    if (!inputs_.test_per_host) return scores;
    constexpr size_t kReportSize = PackedReport().size();
    // A trainer may have been restarted after this barrier, which the others do not repeat.
    std::vector<double> sums = client_.barrier_before_joining();
    if (sums.size() <= kReportSize) sums = meet(report(position_), scores.sums);
    stopping_ = sums.empty() || unpack(sums).stopping > 0;
    if (!stopping_) scores.sums.assign(sums.begin() + kReportSize, sums.end());
    return scores;
  }

  const Options& options_;
  const Identity& self_;
  const Inputs& inputs_;
  Storage* storage_;
  ps::Client client_;
  const double columns_hash_ = hash_of(inputs_.train.columns().value_or(Columns()));
  const std::optional<int> remembered_mark_ = remembered_mark(self_);
  std::unique_ptr<Model> model_;
  std::unique_ptr<Portion> portion_;
  Batch batch_;
  Position position_;
  double position_order_ = kAnyOrder;
  double loss_ = 0;
  double loss_rows_ = 0;
  double loss_weight_ = 0;
  double magnitude_ = 0;
  Fingerprint data_;       // Of all shares.
  float mean_weight_ = 1;  // Dividing by it makes the unit of the weights irrelevant.
  bool rejoined_ = false;
  bool stopping_ = false;
};

int stop_without_saving(const std::exception& reason) {
  std::printf("stopped without saving: %s\n", reason.what());
  return kStoppedStatus;
}

}  // namespace

int run_trainer(const Options& options, const Identity& self) {
  std::unique_ptr<Storage> storage;
  if (self.index == 0) {
    for (const auto& warning : options.warnings)
      std::fprintf(stderr, "warning: %s\n", warning.c_str());
    storage = std::make_unique<Storage>(options, self);
  }
  const Inputs inputs(options, self, storage.get());
  if (self.index == 0) inputs.describe();
  try {
    return Trainer(options, self, inputs, storage.get()).run();
  } catch (const ps::PeerLost& loss) {
    if (!stop_requested) throw;
    return stop_without_saving(loss);
  } catch (const Spoiled& fault) {
    if (!stop_requested) throw;
    return stop_without_saving(fault);
  }
}

}  // namespace psrun::train
