#include "train/storage.hpp"

#include <cinttypes>
#include <filesystem>

#include "train/atomic_file.hpp"
#include "train/liblinear.hpp"

namespace psrun::train {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kDefaultFactors = 8;
constexpr const char* kModelName = "model.bin";
constexpr const char* kLiblinearName = "model.liblinear";

uint32_t choose_factors(const Options& options, const std::optional<Snapshot>& start) {
  const uint32_t saved = start ? start->header().factors : 0;
  uint32_t factors = options.factors.value_or(saved);
  if (options.model == Kind::kLr) factors = 0;
  if (options.model == Kind::kFm && factors == 0) factors = kDefaultFactors;
  if (start && factors != saved) {
    const std::string flags = saved == 0 ? "lr" : "fm --factors " + std::to_string(saved);
    throw std::runtime_error(start->path() + " was made with --model " + flags +
                             "; give the same, or another folder");
  }
  return factors;
}

}  // namespace

Storage::Storage(const Options& options, int trainers) : options_(options) {
  if (!options.model_dir.empty()) prepare_folder(options.model_dir);
  if (!options.checkpoint_dir.empty())
    start_ = checkpoints_.emplace(options.checkpoint_dir).newest();
  resuming_ = start_.has_value();
  if (const fs::path given = options.init_model; !resuming_ && !given.empty()) {
    start_.emplace(fs::is_directory(given) ? given / kModelName : given);
  }
  header_ = {
      .factors = choose_factors(options, start_),
      .rule = options.optimizer.rule,
      .negative_label = start_ ? start_->header().negative_label : -1,
      .trainers = static_cast<uint32_t>(trainers),
      .batch_size = options.batch_size,
  };
}

Position Storage::restore(const Model& model) {
  if (!start_) {
    if (options_.epochs == 0)
      std::fputs("warning: no --init_model, so nothing is learnt\n", stderr);
    return {};
  }
  start_->load_into(model);
  const SnapshotHeader& saved = start_->header();
  if (!resuming_) {
    std::printf("loaded %s\n", start_->path().c_str());
    return {};
  }
  Position position = saved.position;
  std::printf("resumed from %s, after %" PRIu64 " epochs and %" PRIu64 " batches\n",
              start_->path().c_str(), position.epoch, position.batch);
  const bool same_batches =
      saved.trainers == header_.trainers && saved.batch_size == header_.batch_size;
  if (position.batch > 0 && !same_batches) {
    std::puts("the trainer count or batch size has changed, so this epoch starts again");
    position.batch = 0;
  }
  if (saved.rule != header_.rule)
    std::puts("the optimiser has changed, so its state starts afresh");
  return position;
}

void Storage::save_checkpoint(const Model& model, Position position) {
  if (!checkpoints_) return;
  header_.position = position;
  std::printf("saved %s\n", checkpoints_->save(header_, model).c_str());
}

void Storage::save_model(const Model& model, Position position) {
  if (options_.model_dir.empty()) return;
  const fs::path path = fs::path(options_.model_dir) / kModelName;
  const fs::path linear = fs::path(options_.model_dir) / kLiblinearName;
  header_.position = position;
  Snapshot::save(path, header_, model);
  std::printf("saved %s\n", path.c_str());
  fs::remove(linear);  // An earlier model's must not pass for this one's.
  if (save_liblinear(linear, model, header_.negative_label)) {
    std::printf("saved %s\n", linear.c_str());
  } else if (model.factors() == 0) {
    std::printf("no %s: it needs ids from 1 to %" PRIu64 "\n", kLiblinearName, kMaxLiblinearId);
  }
}

}  // namespace psrun::train
