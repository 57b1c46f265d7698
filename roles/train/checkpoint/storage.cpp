#include "train/checkpoint/storage.hpp"

#include <cinttypes>
#include <filesystem>
#include <psrun/sdk.hpp>
#include <utility>

#include "train/checkpoint/atomic_file.hpp"
#include "train/model/liblinear.hpp"

namespace psrun::train {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kDefaultFactors = 8;
constexpr const char* kModelName = "model.bin";
constexpr const char* kLiblinearName = "model.liblinear";
constexpr const char* kRuleNames[] = {"sgd", "adagrad", "ftrl"};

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

Storage::Storage(const Options& options, const Identity& self)
    : options_(options), self_(self), origin_(origin_of(options)) {
  if (!options.model_dir.empty()) prepare_folder(options.model_dir);
  if (!options.checkpoint_dir.empty()) {
    checkpoints_.emplace(options.checkpoint_dir);
    // Scoring alone may read a running job's folder.
    if (options.epochs > 0) mark_ = checkpoints_->claim(self);
    start_ = checkpoints_->newest();
  }
  resuming_ = start_.has_value();
  if (resuming_ && start_->origin()) origin_.initial_weights = start_->origin()->initial_weights;
  if (!options.init_model.empty()) open_initial_model();
  columns_ = saved_columns().value_or(Columns());
  header_ = {
      .factors = choose_factors(options, start_),
      .rule = options.optimizer.rule,
      .negative_label = start_ ? start_->header().negative_label : -1,
  };
}

void Storage::open_initial_model() {
  fs::path path = options_.init_model;
  if (fs::is_directory(path)) path /= kModelName;
  // A resumed job needs no such file, and may have saved its own model over it.
  std::error_code ignored;
  const bool replaced = !options_.model_dir.empty() &&
                        fs::equivalent(path, fs::path(options_.model_dir) / kModelName, ignored);
  if (resuming_ && (replaced || !fs::exists(path))) return;
  const Snapshot initial(path);
  origin_.initial_weights = initial.weights_checksum();
  if (!resuming_) start_ = initial;
}

std::optional<Columns> Storage::saved_columns() const {
  return start_ ? std::optional(start_->columns()) : std::nullopt;
}

Position Storage::restore(const Model& model) const {
  if (start_) start_->load_into(model);
  if (!resuming_) return {};
  const Position saved = start_->header().position;
  // No trainer can take over a share that lies on another host.
  const bool stranded =
      options_.train.per_host && std::cmp_not_equal(saved.shares, self_.trainer_count);
  return stranded ? Position{saved.epoch} : saved;
}

std::optional<uint32_t> Storage::saved_order() const {
  if (!resuming_ || !start_->origin()) return std::nullopt;
  return start_->origin()->data.order;
}

void Storage::accept(const Fingerprint& data) {
  origin_.data = data;
  if (resuming_ && options_.epochs > 0) refuse_if(objection());
}

void Storage::accept(const Columns& columns) {
  if (resuming_ && !(columns_.nameless() && columns.hashed))
    refuse_if(difference(columns_, columns));
  columns_ = columns;
}

void Storage::refuse_if(const std::string& how) const {
  if (how.empty()) return;
  throw std::runtime_error(start_->path() + " was made " + how +
                           "; give the same, or another --checkpoint_dir (--init_model " +
                           start_->path() + " keeps its weights)");
}

std::string Storage::objection() const {
  const SnapshotHeader& saved = start_->header();
  const std::optional<Origin>& origin = start_->origin();
  if (saved.rule != header_.rule && (origin || finished())) {
    return std::string("with --optimizer ") + kRuleNames[static_cast<size_t>(saved.rule)];
  }
  // The batch size and the mode may change on the way, but with no step left they would be ignored.
  if (finished() && std::cmp_equal(saved.position.shares, self_.trainer_count) &&
      saved.position.batch == 0 && saved.position.batch_size != options_.batch_size) {
    return "with --batch_size " + std::to_string(saved.position.batch_size);
  }
  if (!origin) return {};
  if (finished() && origin->asynchronous != origin_.asynchronous) {
    return origin->asynchronous ? "with --mode async" : "with --mode sync";
  }
  if (origin_.initial_weights != origin->initial_weights &&
      origin_.initial_weights != start_->weights_checksum()) {
    return "without the weights now in --init_model " + options_.init_model;
  }
  return difference(*origin, origin_);
}

void Storage::describe_fresh_start() const {
  if (start_) {
    std::printf("loaded %s\n", start_->path().c_str());
  } else if (options_.epochs == 0) {
    std::fputs("warning: no --init_model, so nothing is learnt\n", stderr);
  }
  if (self_.restart_count == 0 || options_.epochs == 0) return;
  const std::string cause = checkpoints_ ? options_.checkpoint_dir + " holds no checkpoint"
                                         : "there is no --checkpoint_dir";
  const std::string news = "starts again from the first epoch, since " + cause;
  std::fprintf(stderr, "warning: training %s\n", news.c_str());
  sdk_detail::Health::instance().warn(news);
}

void Storage::describe_start(const Position& position) const {
  if (start_ && columns_.nameless()) {
    std::fputs("warning: its columns are not recorded, so give the flags that it had\n", stderr);
  }
  if (!resuming_) return describe_fresh_start();
  const SnapshotHeader& saved = start_->header();
  std::printf("resumed from %s, after %" PRIu64 " epochs and %" PRIu64 " batches\n",
              start_->path().c_str(), saved.position.epoch, saved.position.batch);
  if (options_.epochs == 0) return;
  if (!start_->origin()) {
    std::fputs("warning: it has format 1, so its data and settings cannot be checked\n", stderr);
  }
  if (finished()) {
    std::printf("nothing left to train: --epochs %" PRIu64
                " counts the checkpoint's too; raise it to go on\n",
                options_.epochs);
  } else if (position.batch < saved.position.batch) {
    std::puts("the trainers have other shards than before, so this epoch starts again");
  }
  if (saved.rule != header_.rule)
    std::puts("the optimiser has changed, so its state starts afresh");
}

void Storage::save_checkpoint(Model& model, Position position) {
  if (!checkpoints_) return;
  header_.position = position;
  std::printf("saved %s\n", checkpoints_->save(header_, origin_, columns_, model).c_str());
}

void Storage::save_model(Model& model, Position position) {
  if (options_.model_dir.empty()) return;
  const fs::path path = fs::path(options_.model_dir) / kModelName;
  const fs::path linear = fs::path(options_.model_dir) / kLiblinearName;
  header_.position = position;
  Snapshot::save(path, header_, std::nullopt, columns_, model);
  std::printf("saved %s\n", path.c_str());
  fs::remove(linear);  // An earlier model's must not pass for this one's.
  if (columns_.hashed) return;
  if (save_liblinear(linear, model, header_.negative_label)) {
    std::printf("saved %s\n", linear.c_str());
  } else if (model.factors() == 0) {
    std::printf("no %s: it needs ids from 1 to %" PRIu64 "\n", kLiblinearName, kMaxLiblinearId);
  }
}

}  // namespace psrun::train
