#pragma once

#include <functional>
#include <memory>
#include <string>

#include "train/data/files.hpp"
#include "train/data/interleave.hpp"

namespace psrun::train {

// One trainer's share of some rows, which can be read again and again.
class Dataset {
 public:
  Dataset() = default;

  // Reads the share once, so that a bad line is found before any training. A later reader
  // throws at the end of a file that has changed since.
  static Dataset from_files(const std::string& path, Share share, const Layout& layout = {});
  static Dataset generated(uint64_t rows, uint64_t seed, Share share);

  // Another share of the same rows, which is read once too.
  Dataset other(Share share) const { return {open_, share}; }

  std::unique_ptr<RowReader> read() const { return open_(share_, findings_); }
  // For learning: the classes come mixed, even if the file is sorted by label.
  std::unique_ptr<RowReader> read_mixed() const;
  uint64_t rows() const { return fingerprint_.rows; }
  const Fingerprint& fingerprint() const { return fingerprint_; }
  int negative_label() const { return negative_label_; }
  double weight() const { return weight_; }
  const std::optional<Columns>& columns() const { return findings_->columns; }
  const std::string& doubt() const { return findings_->doubt; }

 private:
  using Open = std::function<std::unique_ptr<RowReader>(Share, std::shared_ptr<Findings>)>;

  Dataset(Open open, Share share);

  Open open_;
  Share share_;
  Fingerprint fingerprint_;
  ClassOrder classes_;
  std::shared_ptr<Findings> findings_ = std::make_shared<Findings>();
  int negative_label_ = -1;
  double weight_ = 0;
};

}  // namespace psrun::train
