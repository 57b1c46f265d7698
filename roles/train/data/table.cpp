#include "train/data/table.hpp"

#include <cmath>
#include <utility>

#include "train/data/cells.hpp"
#include "train/data/hashing.hpp"
#include "train/data/header.hpp"
#include "train/data/labels.hpp"
#include "train/data/words.hpp"

namespace psrun::train {
namespace {

using Strings = std::vector<std::string>;

constexpr size_t kCriteoCounts = 13;
constexpr size_t kCriteoCategories = 26;
constexpr size_t kCriteoFeatures = kCriteoCounts + kCriteoCategories;
constexpr uint64_t kRowsToDoubt = 1000;

// Criteo's test rows lack the label, and a separator at the end of each row adds a cell.
bool is_as_wide_as_criteo(const Strings& cells) {
  return cells.size() == kCriteoFeatures || cells.size() == kCriteoFeatures + 1 ||
         (cells.size() == kCriteoFeatures + 2 && cells.back().empty());
}

// By a majority, so that a mistake in the first row is reported as one.
bool looks_like_criteo(const Strings& cells) {
  if (!is_as_wide_as_criteo(cells)) return false;
  const auto mostly_not = [](CellKind kind, std::span<const std::string> some) {
    std::vector<Feature> unused;
    const auto is = [&](auto& cell) { return add_cell(cell, 0, false, unused) == kind; };
    return 2 * std::ranges::count_if(some, is) < std::ssize(some);
  };
  return mostly_not(CellKind::kText, std::span(cells).first(kCriteoCounts)) &&
         mostly_not(CellKind::kNumber, std::span(cells).last(kCriteoCategories));
}

// Names the columns as Criteo does, and makes the counts numeric.
Strings criteo_header(size_t width, Layout& layout) {
  Strings names;
  if (width > kCriteoFeatures) names.emplace_back("label");
  for (size_t i = 1; i <= kCriteoCounts; ++i) {
    layout.numeric.insert(names.emplace_back("i" + std::to_string(i)));
  }
  for (size_t i = 1; i <= kCriteoCategories; ++i) names.push_back("c" + std::to_string(i));
  names.resize(width);
  return names;
}

// As 1,5 or 1 000, or a negative number as (1), 1- or with the typographic minus.
bool is_formatted_number(std::string cell) {
  constexpr std::string_view kMarks = ", ()\u00A0\u202F\u2212";
  if (parse_number<double>(cell)) return false;
  if (cell.ends_with('-')) cell.pop_back();
  if (cell.find(',') != std::string::npos) std::erase(cell, '.');
  std::erase_if(cell, [&](char c) { return kMarks.find(c) != std::string_view::npos; });
  return parse_number<double>(cell).has_value();
}

bool has_thousands_point(std::string_view cell) {
  const double size = std::abs(parse_number<double>(cell).value_or(0));
  return cell.size() > 4 && cell[cell.size() - 4] == '.' && size >= 1 && size < 1000;
}

class TableParser final : public Parser {
 public:
  TableParser(const std::string& path, Layout layout)
      : Parser(path), positive_(layout.positive), scoring_(layout.scoring) {
    read_first_row(layout.separator);
    const bool criteo =
        layout.format ? layout.format == Format::kCriteo : looks_like_criteo(cells_);
    doubts_points_ = criteo || separator_ == ';';
    if (criteo && !is_as_wide_as_criteo(cells_)) {
      lines.fail("Criteo's rows have 40 cells, but this has " + std::to_string(cells_.size()));
    }
    if (criteo && cells_.size() == kCriteoFeatures && !layout.scoring) {
      lines.fail("the row has 39 cells, not Criteo's 40; rows without a label can only be scored");
    }
    if (criteo) {
      names_ = criteo_header(cells_.size(), layout);
    } else {
      std::ranges::transform(cells_, std::back_inserter(names_), lowercase);
    }
    columns = choose_columns(names_, layout, lines);
    find_places();
  }

  bool next(Row& row) override {
    if (!next_cells()) return false;
    if (cells_.size() != names_.size()) {
      lines.fail("the row has " + std::to_string(cells_.size()) + " cells, not " +
                 std::to_string(names_.size()) +
                 "; keep empty cells, and put quotes around any that holds the separator");
    }
    unlabelled = !label_ || is_empty();
    row = {.label = unlabelled ? 0 : class_of(cells_[*label_]), .weight = unlabelled ? 0 : 1.0F};
    if (!unlabelled && weight_) row.weight = read_weight(cells_[*weight_], lines);
    return true;
  }

  std::span<const Feature> read_features() override {
    for (const size_t place : unnamed_) {
      if (cells_[place].empty()) continue;
      lines.fail(quote(cells_[place]) + " is in column " + std::to_string(place + 1) +
                 ", which has no name in the header");
    }
    features_.clear();
    for (const Source& source : sources_) {
      const std::string& cell = cells_[source.place];
      const bool text = add_cell(cell, source.hash, source.numeric, features_) == CellKind::kText;
      if (text && source.numeric) lines.fail(about(source) + " is not a number such as -1234.5");
      if (rows_read_ < kRowsToDoubt) look_for_doubt(source, text);
    }
    ++rows_read_;
    return features_;
  }

 private:
  struct Source {
    size_t place;
    uint64_t hash;
    bool numeric;
  };

  int class_of(const std::string& cell) {
    if (positive_.empty() || cell.empty()) return read_label(cell, lines);
    if (lowercase(cell) == positive_) return 1;
    negative_word = lowercase(cell);
    return 0;
  }

  // One point that cannot be a mark between thousands shows that none in the file is.
  void look_for_doubt(const Source& source, bool text) {
    const std::string& cell = cells_[source.place];
    const bool has_point = !text && cell.find('.') != std::string::npos;
    if (has_point && !has_thousands_point(cell) && std::exchange(doubts_points_, false) &&
        doubt_is_of_a_point_) {
      doubt.clear();
    }
    if (!doubt.empty() || !(text ? is_formatted_number(cell) : has_point && doubts_points_)) return;
    doubt_is_of_a_point_ = !text;
    doubt = lines.where() + about(source) +
            " may be misread; write numbers as -1234.5, with no mark between thousands";
  }

  void read_first_row(char separator) {
    std::string_view line;
    const auto blank = [&] { return line.find_first_not_of(" \t") == std::string_view::npos; };
    while (lines.next(line) && (blank() || line.starts_with("sep="))) {  // The latter is for Excel.
    }
    separator_ = separator != 0 ? separator : guess_separator(line, lines);
    if (separator_ == 0) {
      lines.fail("cannot tell the format from " + quote(line) +
                 "; remove any title or comment above the data, or give --format or --separator");
    }
    split_cells(line, separator_, lines, cells_);
  }

  void find_places() {
    std::map<std::string_view, size_t> places;
    for (size_t i = 0; i < names_.size(); ++i) {
      places[names_[i]] = i;
      // pandas and R put row numbers in a first column without a name.
      if (names_[i].empty() && i > 0) unnamed_.push_back(i);
    }
    if (!columns.label.empty()) label_ = places[columns.label];
    if (!columns.weight.empty()) weight_ = places[columns.weight];
    for (const auto& [name, numeric] : columns.features) {
      sources_.push_back({places[name], hash_text(name), numeric});
    }
  }

  bool is_empty() const { return std::ranges::all_of(cells_, &std::string::empty); }

  // Passes over empty rows, and over the header, which joined files have more than once. But
  // predictions are matched to their rows by position, so a row of empty cells gets one.
  bool next_cells() {
    if (std::exchange(started_, true)) cells_.clear();
    while (is_empty() || std::ranges::equal(cells_, names_, {}, lowercase)) {
      std::string_view line;
      if (!lines.next(line)) return false;
      const bool blank = line.find_first_not_of(' ') == std::string_view::npos;
      split_cells(line, separator_, lines, cells_);
      if (scoring_ && !blank && is_empty() && cells_.size() == names_.size()) break;
    }
    return true;
  }

  std::string about(const Source& source) const {
    return quote(cells_[source.place]) + " in the column " + quote(names_[source.place]);
  }

  std::string positive_;
  bool scoring_;
  char separator_ = 0;
  bool doubt_is_of_a_point_ = false;
  bool doubts_points_ = false;  // Counts are whole, and semicolons go with decimal commas.
  Strings names_;
  std::optional<size_t> label_;
  std::optional<size_t> weight_;
  std::vector<size_t> unnamed_;
  std::vector<Source> sources_;
  Strings cells_;
  bool started_ = false;  // Until then, `cells_` has the first row.
  uint64_t rows_read_ = 0;
  std::vector<Feature> features_;
};

}  // namespace

std::unique_ptr<Parser> open_table(const std::string& path, Layout layout) {
  return std::make_unique<TableParser>(path, std::move(layout));
}

}  // namespace psrun::train
