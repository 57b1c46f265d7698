#include "train/data/files.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "train/data/foreign_formats.hpp"
#include "train/data/libsvm.hpp"
#include "train/data/table.hpp"
#include "train/data/words.hpp"
#include "train/model/spoiled.hpp"

namespace psrun::train {
namespace {

// Nothing for an empty file.
std::unique_ptr<Parser> open_file(const std::string& path, const Layout& layout) {
  refuse_parquet(path);
  LineReader lines(path);
  std::string_view first;
  if (!lines.next_with_content(first)) return nullptr;
  if (!layout.format && layout.separator == 0) refuse_vowpal_wabbit(first, lines);
  const bool table = layout.format
                         ? layout.format == Format::kCriteo || layout.format == Format::kCsv
                         : layout.separator != 0 || !looks_like_libsvm(first);
  if (!table && !layout.table_flag().empty()) {
    lines.fail(layout.table_flag() + " is for CSV and Criteo, but this row is LIBSVM or libffm");
  }
  auto parser = table ? open_table(path, layout) : open_libsvm(path, layout.format);
  if (layout.model && layout.model->hashed != table) {
    lines.fail("the model was made " + difference(*layout.model, parser->columns) +
               ", and has no weights for this format");
  }
  return parser;
}

class FilesReader final : public RowReader {
 public:
  FilesReader(std::vector<std::string> files, Layout layout, Share share,
              std::shared_ptr<Findings> findings)
      : files_(std::move(files)),
        layout_(std::move(layout)),
        share_(share),
        findings_(std::move(findings)) {}

  bool next(Row& row) override {
    while (next_of_any_share(row)) {
      if (row.label != 1 && !parser_->unlabelled)
        check_negative(row.label);  // A third class may be in another share.
      if (ordinal_++ % share_.count != share_.index) continue;
      row.features = parser_->read_features();
      digest_ = ps::mix(digest_ + hash_of(row));
      return true;
    }
    return false;
  }

 private:
  bool next_of_any_share(Row& row) {
    for (; file_ < files_.size(); finish_file()) {
      if (!parser_) start_file();
      if (parser_ && parser_->next(row)) return true;
    }
    return false;
  }

  void start_file() {
    parser_ = open_file(files_[file_], layout_);
    if (!parser_) return;
    if (!findings_->columns) findings_->columns = parser_->columns;
    if (file_ < findings_->digests.size()) return;  // A change shows at the file's end.
    if (const auto how = difference(*findings_->columns, parser_->columns); !how.empty()) {
      throw std::runtime_error(files_[file_] +
                               " does not fit the files before it, which are read " + how +
                               "; give all the same columns");
    }
  }

  void finish_file() {
    if (parser_ && findings_->doubt.empty()) findings_->doubt = parser_->doubt;
    parser_.reset();
    digest_ += ordinal_;  // Other shares' rows count too, or the next file would take the blame.
    if (findings_->digests.size() == file_) findings_->digests.push_back(digest_);
    if (findings_->digests[file_] != digest_) throw data_change(files_[file_]);
    ++file_;
  }

  void check_negative(int label) {
    const std::string& word = parser_->negative_word;
    if (negative_word_.empty()) negative_word_ = word;
    if (!word.empty() && word != negative_word_) {
      parser_->lines.fail("neither " + quote(negative_word_) + " nor " + quote(word) + " is " +
                          quote(layout_.positive) +
                          "; there are two classes, and --positive names one");
    }
    if (!negative_) negative_ = label;
    if (label == negative_) return;
    parser_->lines.fail("label '" + std::to_string(label) +
                        "' makes a third class; use -1 and 1, or 0 and 1");
  }

  std::vector<std::string> files_;
  Layout layout_;
  Share share_;
  std::shared_ptr<Findings> findings_;
  size_t file_ = 0;
  std::unique_ptr<Parser> parser_;
  uint64_t digest_ = 0;
  uint64_t ordinal_ = 0;
  std::optional<int> negative_;
  std::string negative_word_;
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

std::unique_ptr<RowReader> read_files(std::vector<std::string> files, Layout layout, Share share,
                                      std::shared_ptr<Findings> findings) {
  return std::make_unique<FilesReader>(std::move(files), std::move(layout), share,
                                       std::move(findings));
}

}  // namespace psrun::train
