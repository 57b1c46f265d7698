#include "train/data/libsvm.hpp"

#include <cmath>
#include <utility>
#include <vector>

#include "train/data/labels.hpp"
#include "train/data/words.hpp"

namespace psrun::train {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr int kRowsToShowWeights = 1000;

// Removes the first word from `text`. A comment ends the line.
std::string_view take_word(std::string_view& text) {
  const auto blank = [](char c) { return c == ' ' || c == '\t'; };
  const auto start = std::find_if_not(text.begin(), text.end(), blank);
  const auto end = std::find_if(start, text.end(), [&](char c) { return blank(c) || c == '#'; });
  text = {end, text.end()};
  return {start, end};
}

bool has_field(std::string_view word) { return std::ranges::count(word, ':') >= 2; }

// A row that starts with 1:0.5 may also have lost its label. Then its neighbours would all start
// with the same id, or all with the value 1.
bool weights_may_be_features(const std::string& path) {
  LineReader lines(path);
  std::set<char> labels;
  bool all_one = true;
  std::string_view line;
  for (int i = 0; i < kRowsToShowWeights && lines.next_with_content(line); ++i) {
    const std::string_view word = take_word(line);
    if (!(word.starts_with("0:") || word.starts_with("1:")) || has_field(take_word(line))) {
      return false;
    }
    labels.insert(word[0]);
    all_one = all_one && word.substr(2) == "1";
  }
  return labels.size() == 1 || all_one;
}

class LibsvmParser final : public Parser {
 public:
  LibsvmParser(const std::string& path, std::optional<Format> format) : Parser(path) {
    if (format) fielded_ = format == Format::kLibffm;
    doubts_weights_ = !format && weights_may_be_features(path);
  }

  bool next(Row& row) override {
    if (!lines.next_with_content(rest_)) return false;
    const std::string_view word = take_word(rest_);
    const size_t colon = word.find(':');
    check_start(word, colon != kNowhere);
    row.label = read_label(word.substr(0, colon), lines);
    row.weight = colon == kNowhere ? 1 : read_weight(word.substr(colon + 1), lines);
    if (!fielded_) look_for_fields(rest_);  // In any share's row, so that all trainers agree.
    return true;
  }

  std::span<const Feature> read_features() override {
    features_.clear();
    for (auto word = take_word(rest_); !word.empty(); word = take_word(rest_)) {
      if (!word.starts_with("qid:")) features_.push_back(feature(word));
    }
    if (std::ranges::adjacent_find(features_, std::greater_equal(), &Feature::id) !=
        features_.end()) {
      sort_and_add_up();
    }
    std::erase_if(features_, [](const Feature& each) { return each.value == 0; });
    return features_;
  }

 private:
  void check_start(std::string_view word, bool weighted) {
    if (!weighted_) weighted_ = weighted;
    if (!weighted && *weighted_) {
      lines.fail("expected LABEL:WEIGHT, as in the first row, but found " + quote(word));
    }
    if (weighted && (!*weighted_ || doubts_weights_ || has_field(word))) {
      lines.fail("the line has no label; start it with one, 0 if it is unknown. If " + quote(word) +
                 " is LABEL:WEIGHT, give every row a weight, and name the --format");
    }
  }

  void look_for_fields(std::string_view text) {
    std::string_view word = take_word(text);
    if (word.starts_with("qid:")) word = take_word(text);
    if (!word.empty()) fielded_ = has_field(word);
  }

  Feature feature(std::string_view word) const {
    const bool fielded = fielded_ == true;
    const size_t start = fielded ? word.find(':') + 1 : 0;
    const size_t colon = word.find(':', start);
    if (colon == kNowhere) unexpected(word);
    if (fielded && !parse_number<uint64_t>(word.substr(0, start - 1))) unexpected(word);
    const auto id = parse_number<uint64_t>(word.substr(start, colon - start));
    if (!id) lines.fail("the id in " + quote(word) + " is not a whole number from 0 to 2^64 - 1");
    const std::string_view text = word.substr(colon + 1);
    const auto value =
        static_cast<float>(text == "1" ? 1 : parse_number<double>(text).value_or(NAN));
    if (std::isfinite(value)) return {*id, value};
    if (text.find(':') != kNowhere) unexpected(word);
    lines.fail("the value in " + quote(word) + " is not a finite number");
  }

  [[noreturn]] void unexpected(std::string_view word) const {
    const std::string form =
        fielded_ == true ? "FIELD:ID:VALUE, as in libffm," : "ID:VALUE, as in LIBSVM,";
    lines.fail("expected " + form + " but found " + quote(word));
  }

  // Hashing makes an id repeat within a row, and the row then has the sum.
  void sort_and_add_up() {
    std::ranges::sort(features_, {}, [](Feature each) { return std::pair(each.id, each.value); });
    for (size_t i = 1; i < features_.size(); ++i) {
      if (features_[i].id != features_[i - 1].id) continue;
      features_[i].value += std::exchange(features_[i - 1].value, 0);
      if (!std::isfinite(features_[i].value)) {
        lines.fail("the values of id " + std::to_string(features_[i].id) + " overflow in sum");
      }
    }
  }

  std::optional<bool> fielded_;
  std::optional<bool> weighted_;
  bool doubts_weights_ = false;
  std::string_view rest_;
  std::vector<Feature> features_;
};

}  // namespace

bool looks_like_libsvm(std::string_view line) {
  const std::string_view first = take_word(line);
  const std::string_view second = take_word(line);
  if (first.find_first_of(",;|") != kNowhere) return false;
  if (second.empty()) return parse_number<double>(first.substr(0, first.find(':'))).has_value();
  const size_t colon = second.find(':');
  return colon != kNowhere &&
         (second.starts_with("qid:") || parse_number<double>(second.substr(0, colon)));
}

std::unique_ptr<Parser> open_libsvm(const std::string& path, std::optional<Format> format) {
  return std::make_unique<LibsvmParser>(path, format);
}

}  // namespace psrun::train
