#include "train/libsvm.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <optional>

#include "ps/hash.hpp"
#include "train/line_reader.hpp"
#include "train/spoiled.hpp"

namespace psrun::train {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Removes the first word from `text`. A comment ends the line.
std::string_view take_word(std::string_view& text) {
  const auto blank = [](char c) { return c == ' ' || c == '\t'; };
  const auto start = std::find_if_not(text.begin(), text.end(), blank);
  const auto end = std::find_if(start, text.end(), [&](char c) { return blank(c) || c == '#'; });
  text = {end, text.end()};
  return {start, end};
}

template <typename T>
std::optional<T> parse(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string quote(std::string_view word) {
  std::string shown(word.substr(0, 40));
  std::ranges::replace_if(
      shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return "'" + shown + (word.size() > shown.size() ? "...'" : "'");
}

class LibsvmReader final : public RowReader {
 public:
  LibsvmReader(std::vector<std::string> files, Share share, std::shared_ptr<FileDigests> digests)
      : files_(std::move(files)), share_(share), digests_(std::move(digests)) {}

  bool next(Row& row) override {
    for (std::string_view line; next_line(line);) {
      if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
      const std::string_view first = take_word(line);
      if (first.empty()) continue;
      row.label = label(first);  // Of every row: a third class may be in another share.
      if (ordinal_++ % share_.count != share_.index) continue;
      digest_ = ps::mix(digest_ + row.label) + std::hash<std::string_view>()(line);
      read_features(line);
      row.features = features_;
      return true;
    }
    return false;
  }

 private:
  bool next_line(std::string_view& line) {
    while (!lines_ || !lines_->next(line)) {
      if (lines_) finish_file();
      if (next_file_ == files_.size()) return false;
      lines_ = std::make_unique<LineReader>(files_[next_file_++]);
    }
    return true;
  }

  void finish_file() {
    lines_.reset();
    digest_ += ordinal_;  // Other shares' rows count too, or the next file would take the blame.
    if (digests_->size() < next_file_) digests_->push_back(digest_);
    if ((*digests_)[next_file_ - 1] != digest_) throw data_change(files_[next_file_ - 1]);
  }

  int label(std::string_view word) {
    const double value = parse<double>(word).value_or(NAN);
    if (value == 1) return 1;
    if (value == 0 || value == -1) {
      if (!negative_) negative_ = static_cast<int>(value);
      if (value == *negative_) return *negative_;
      fail("label " + quote(word) + " makes a third class; use -1 and 1, or 0 and 1");
    }
    if (word.find_first_of(",;") != std::string_view::npos) {
      fail(quote(word) + " looks like CSV; convert the file to LIBSVM: LABEL ID:VALUE ...");
    }
    if (word.find(':') != std::string_view::npos) {
      fail("the line has no label; start it with one, 0 if it is unknown");
    }
    fail("bad label " + quote(word) + "; there are two classes: -1 and 1, or 0 and 1");
  }

  void read_features(std::string_view line) {
    features_.clear();
    for (auto word = take_word(line); !word.empty(); word = take_word(line)) {
      if (!word.starts_with("qid:")) features_.push_back(feature(word));
    }
    if (!std::ranges::is_sorted(features_, {}, &Feature::id)) {
      std::ranges::sort(features_, {}, &Feature::id);
    }
    const auto twice = std::ranges::adjacent_find(features_, {}, &Feature::id);
    if (twice != features_.end()) fail("id " + std::to_string(twice->id) + " appears twice");
    std::erase_if(features_, [](const Feature& each) { return each.value == 0; });
  }

  Feature feature(std::string_view word) const {
    const size_t colon = word.find(':');
    if (colon == std::string_view::npos) fail("expected ID:VALUE but found " + quote(word));
    const auto id = parse<uint64_t>(word.substr(0, colon));
    if (!id) fail("the id in " + quote(word) + " is not a whole number from 0 to 2^64 - 1");
    const std::string_view text = word.substr(colon + 1);
    const auto value = static_cast<float>(text == "1" ? 1 : parse<double>(text).value_or(NAN));
    if (!std::isfinite(value)) fail("the value in " + quote(word) + " is not a finite number");
    return {*id, value};
  }

  [[noreturn]] void fail(const std::string& problem) const { lines_->fail(problem); }

  std::vector<std::string> files_;
  Share share_;
  std::shared_ptr<FileDigests> digests_;
  size_t digest_ = 0;
  size_t next_file_ = 0;
  std::unique_ptr<LineReader> lines_;
  uint64_t ordinal_ = 0;
  std::optional<int> negative_;
  std::vector<Feature> features_;
};

void add_parts(const std::filesystem::path& path, std::vector<std::string>& files) {
  std::error_code error;
  const auto type = std::filesystem::status(path, error).type();
  if (type == std::filesystem::file_type::regular) return files.push_back(path);
  if (!error && type != std::filesystem::file_type::directory) {
    throw std::runtime_error(path.string() + " is not a file or folder; data is read many times");
  }
  const std::filesystem::directory_iterator entries(path, error);
  if (error) throw std::system_error(error, "cannot read " + path.string());
  for (const auto& entry : entries) {
    const char first = entry.path().filename().c_str()[0];
    if (first != '.' && first != '_') add_parts(entry.path(), files);
  }
}

}  // namespace

std::vector<std::string> list_parts(const std::string& path) {
  std::vector<std::string> files;
  add_parts(path, files);
  std::ranges::sort(files, [](auto& a, auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return files;
}

std::unique_ptr<RowReader> read_libsvm(std::vector<std::string> files, Share share,
                                       std::shared_ptr<FileDigests> digests) {
  return std::make_unique<LibsvmReader>(std::move(files), share, std::move(digests));
}

}  // namespace psrun::train
