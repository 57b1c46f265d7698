#include "train/options.hpp"

#include <algorithm>
#include <boost/algorithm/string.hpp>
#include <cmath>

#include "train/data/words.hpp"
#include "train/model/fm.hpp"
#include "train/sagemaker.hpp"

namespace psrun::train {

const char* const kUsage = R"(Usage: psrun [psrun's flags] train [flags]

Trains a two-class model on a parameter server. psrun starts this one program as both roles.

Data: a file, plain or gzipped, or a folder of them
  --train PATH           rows to learn from (default: generated click data)
  --test PATH            rows to score at the end (default: the training rows)
  --rows N               how many rows to generate (50000)
  --format NAME          libsvm, libffm, criteo or csv (default: from the first row)

Columns of csv, which has a header, and of criteo: label, I1 to I13, C1 to C26
  --label COLUMN         the class (the one named label, click, clicked, is_click, target or y)
  --positive TEXT        the positive one of two labels that are words
  --weight COLUMN        how much each row counts
  --ignore COLUMN,...    not to be learnt from, such as a row's id
  --numeric COLUMN,...   counts and amounts; elsewhere a whole number is also a category
  --separator C          a character, or tab (default: tab , ; or |, from the first row)

Training
  --model lr|fm          logistic regression or a factorization machine (lr)
  --factors K            the factorization machine's size (8)
  --mode sync|async      sync is reproducible; async survives a trainer's restart (sync)
  --epochs N             in total, with those of a checkpoint (5)
  --batch_size N         rows a step for each trainer (512 / trainers, at least 8)
  --optimizer NAME       sgd, adagrad or ftrl (adagrad)
  --lr X                 learning rate (0.1)
  --l2 X, --l1 X         penalties; --l1 needs ftrl (0.0001, 0)
  --seed N               for shuffling, first factors and generated rows (1)

Files, all read and written by trainer 0
  --model_dir DIR        save the model there
  --checkpoint_dir DIR   resume from there; save each epoch and on SIGTERM
  --init_model DIR       start from a saved model
  --predictions FILE     write each test row's probability of class 1

Examples
  psrun --server_num 2 --worker_num 4 train
  psrun train --train clicks/ --test held_out.svm --model_dir model
  psrun train --train log.csv --label click --ignore id
  psrun train --init_model model --epochs 0 --test new.svm --predictions scores.txt
)";

namespace {

constexpr uint32_t kMaxBatchSize = 1'000'000;
constexpr uint64_t kMaxCount = 1'000'000'000'000;

struct Flag {
  std::string spelling;
  std::string value;

  std::string name() const {
    std::string name = spelling.substr(2);
    std::ranges::replace(name, '-', '_');
    return name;
  }

  [[noreturn]] void reject(const std::string& expected) const {
    throw UsageError(spelling + " must be " + expected + ", not '" + value + "'");
  }

  // Takes 5.0 and 1e3 too, which is how tuning tools write whole numbers.
  uint64_t whole(uint64_t lowest, uint64_t highest) const {
    const long double x = number();
    if (x >= lowest && x <= highest && x == std::floor(x)) return static_cast<uint64_t>(x);
    reject("a whole number from " + std::to_string(lowest) + " to " + std::to_string(highest));
  }

  float real(bool may_be_zero) const {
    const auto x = static_cast<float>(number());
    if (std::isfinite(x) && (x > 0 || (may_be_zero && x == 0))) return x;
    reject(may_be_zero ? "a number, 0 or more" : "a number above 0");
  }

  template <typename T>
  T choice(std::initializer_list<std::pair<const char*, T>> choices) const {
    std::string names;
    for (const auto& [word, meaning] : choices) {
      if (value == word) return meaning;
      names += (names.empty() ? "" : " or ") + std::string(word);
    }
    reject(names);
  }

  char character() const {
    if (value == "tab" || value == "\\t") return '\t';
    if (value.size() == 1 && value.find_first_of("\"\r\n") == std::string::npos) return value[0];
    reject("tab, or one character that is not a quote");
  }

  // Takes ['a', 'b'] too, which is how a list arrives as a hyperparameter.
  std::set<std::string> columns() const {
    std::vector<std::string> parts;
    boost::split(parts, lowercase(value), boost::is_any_of(","));
    std::set<std::string> names;
    for (const std::string& part : parts) {
      names.insert(boost::trim_copy_if(part, boost::is_any_of(value[0] == '[' ? " []'\"" : " ")));
    }
    names.erase("");
    return names;
  }

  long double number() const {
    char* end = nullptr;
    const long double x = std::strtold(value.c_str(), &end);
    return *end == '\0' ? x : NAN;
  }
};

using Setter = void (*)(Options&, const Flag&);
using enum ps::Rule;
using enum ps::Mode;
using enum Format;

// clang-format off
constexpr std::pair<std::string_view, Setter> kSetters[] = {
  {"train",          [](auto& o, auto& f) { o.train.path = f.value; }},
  {"test",           [](auto& o, auto& f) { o.test.path = f.value; }},
  {"rows",           [](auto& o, auto& f) { o.rows = f.whole(1, kMaxCount); o.rows_given = true; }},
  {"format",         [](Options& o, const Flag& f) {
                       o.layout.format = f.choice<Format>({{"libsvm", kLibsvm}, {"libffm", kLibffm},
                                                           {"criteo", kCriteo}, {"csv", kCsv}}); }},
  {"positive",       [](auto& o, auto& f) { o.layout.positive = lowercase(f.value); }},
  {"label",          [](auto& o, auto& f) { o.layout.label = lowercase(f.value); }},
  {"weight",         [](auto& o, auto& f) { o.layout.weight = lowercase(f.value); }},
  {"ignore",         [](auto& o, auto& f) { o.layout.ignore.merge(f.columns()); }},
  {"numeric",        [](auto& o, auto& f) { o.layout.numeric.merge(f.columns()); }},
  {"separator",      [](auto& o, auto& f) { o.layout.separator = f.character(); }},
  {"model",          [](Options& o, const Flag& f) {
                       o.model = f.choice<Kind>({{"lr", Kind::kLr}, {"fm", Kind::kFm}}); }},
  {"factors",        [](auto& o, auto& f) { o.factors = f.whole(1, kMaxFactors); }},
  {"mode",           [](Options& o, const Flag& f) {
                       o.mode = f.choice<ps::Mode>({{"sync", kSync}, {"async", kAsync}}); }},
  {"epochs",         [](auto& o, auto& f) { o.epochs = f.whole(0, kMaxCount); }},
  {"batch_size",     [](auto& o, auto& f) { o.batch_size = f.whole(1, kMaxBatchSize); }},
  {"optimizer",      [](Options& o, const Flag& f) {
                       o.optimizer.rule = f.choice<ps::Rule>(
                           {{"sgd", kSgd}, {"adagrad", kAdaGrad}, {"ftrl", kFtrl}}); }},
  {"lr",             [](auto& o, auto& f) { o.optimizer.learning_rate = f.real(false); }},
  {"l1",             [](auto& o, auto& f) { o.optimizer.l1 = f.real(true); }},
  {"l2",             [](auto& o, auto& f) { o.optimizer.l2 = f.real(true); }},
  {"seed",           [](auto& o, auto& f) { o.seed = f.whole(0, UINT64_MAX); }},
  {"model_dir",      [](auto& o, auto& f) { o.model_dir = f.value; }},
  {"checkpoint_dir", [](auto& o, auto& f) { o.checkpoint_dir = f.value; }},
  {"init_model",     [](auto& o, auto& f) { o.init_model = f.value; }},
  {"predictions",    [](auto& o, auto& f) { o.predictions = f.value; }},
};
// clang-format on

Setter setter_for(const Flag& flag) {
  if (!flag.spelling.starts_with("--")) return nullptr;
  for (const auto& [name, setter] : kSetters) {
    if (name == flag.name()) return setter;
  }
  return nullptr;
}

// Removes `--flag value` or `--flag=value` from the front of the arguments and applies it.
void take_flag(std::span<const std::string>& arguments, Options& options) {
  const std::string& word = arguments.front();
  const size_t equals = word.find('=');
  const bool joined = equals != std::string::npos;
  const bool has_value = joined || arguments.size() > 1;
  Flag flag{word.substr(0, equals)};
  if (has_value) flag.value = joined ? word.substr(equals + 1) : arguments[1];
  arguments = arguments.subspan(has_value && !joined ? 2 : 1);

  const Setter set = setter_for(flag);
  if (set == nullptr) {
    if (!on_sagemaker()) throw UsageError("unknown flag '" + flag.spelling + "'; see train --help");
    options.warnings.push_back("ignoring the unknown hyperparameter '" + flag.spelling + "'");
  } else if (!has_value) {
    throw UsageError(flag.spelling + " needs a value");
  } else if (flag.value.starts_with("s3://")) {
    // SageMaker's TensorFlow estimator adds such a model_dir by itself.
    if (!on_sagemaker() || flag.name() != "model_dir") flag.reject("a local path");
    options.warnings.push_back("ignoring " + flag.spelling + " " + flag.value);
  } else if (!flag.value.empty()) {
    set(options, flag);
  }
}

void check_layout(const Options& options) {
  const Layout& layout = options.layout;
  const std::string flag = layout.format ? "--format" : layout.table_flag();
  if (options.generates_data() && !flag.empty())
    throw UsageError(flag + " needs --train or --test");
  std::set<std::string> named = layout.ignore;
  std::vector<std::string> others(layout.numeric.begin(), layout.numeric.end());
  others.insert(others.end(), {layout.label, layout.weight});
  for (const std::string& name : others) {
    if (name.empty() || named.insert(name).second) continue;
    throw UsageError("give " + quote(name) +
                     " to only one of --label, --weight, --ignore and --numeric");
  }
}

void check(const Options& options) {
  check_layout(options);
  if (const std::string channel = some_data_channel();
      options.generates_data() && !options.rows_given && !channel.empty()) {
    throw UsageError(
        "the channel " + quote(channel) +
        " would go unused; name it train, or give --train, or --rows to generate data");
  }
  if (options.optimizer.l1 > 0 && options.optimizer.rule != kFtrl) {
    throw UsageError("--l1 needs --optimizer ftrl");
  }
  if (options.train.path.empty() && !options.test.path.empty() && options.epochs > 0) {
    throw UsageError("--test needs --train, or --epochs 0 to score with a saved model");
  }
}

}  // namespace

Options parse_options(std::span<const std::string> arguments, int trainers) {
  Options options;
  // A step of constant size learns alike whatever the number of trainers.
  options.batch_size = std::max(512 / std::max(trainers, 1), 8);
  use_sagemaker_defaults(options);
  while (!arguments.empty()) {
    // The toolkit spells a hyperparameter named h as -h, with a value.
    const bool short_help = arguments.front() == "-h" && !on_sagemaker();
    if (short_help || arguments.front() == "--help") return {.help = true};
    take_flag(arguments, options);
  }
  for (DataPath* data : {&options.train, &options.test}) data->per_host = is_sharded(data->path);
  check(options);
  return options;
}

}  // namespace psrun::train
