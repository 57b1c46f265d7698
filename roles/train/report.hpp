#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "train/checkpoint/snapshot.hpp"

namespace psrun::train {

constexpr double kAnyOrder = -1;

// What a trainer brings to a barrier. It gets back the sum of everyone's.
struct Report {
  double epoch = 0;  // Only trainer 0 fills in these seven. The first four are a Position.
  double batch = 0;
  double shares = 0;
  double batch_size = 0;
  double factors = 0;
  double mark = 0;            // See continuity.hpp.
  double position_order = 0;  // The `order` of the rows that the position counts, or kAnyOrder.
  double witnesses = 0;       // Trainers whose node remembers a mark.
  double remembered_marks = 0;
  double rows = 0;  // In an epoch. With the next two, a Fingerprint.
  double content = 0;
  double order = 0;
  double weight = 0;     // Of those rows.
  double readers = 0;    // Trainers that have a file to learn from.
  double columns = 0;    // A hash of its columns, or 0 if it has ids.
  double players = 0;    // Trainers that have played a round.
  double finishers = 0;  // Those of them that have no row left in this epoch.
  double loss = 0;       // Summed over `loss_rows`, which leaves out those before a restart.
  double loss_rows = 0;
  double loss_weight = 0;  // These two are of those rows.
  double magnitude = 0;
  double zero_labels = 0;  // Trainers whose negative class is 0 rather than -1.
  double stopping = 0;

  bool ends_epoch() const { return players > 0 && finishers == players; }

  Fingerprint data() const {
    const auto wrap = [](double sum) { return static_cast<uint32_t>(static_cast<uint64_t>(sum)); };
    return {static_cast<uint64_t>(rows), wrap(content), wrap(order)};
  }

  Position next() const {
    if (ends_epoch()) return {static_cast<uint64_t>(epoch) + 1, 0};
    return {static_cast<uint64_t>(epoch), static_cast<uint64_t>(batch),
            static_cast<uint32_t>(shares), static_cast<uint32_t>(batch_size)};
  }
};

using PackedReport = std::array<double, sizeof(Report) / sizeof(double)>;

inline Report unpack(const std::vector<double>& sums) {
  PackedReport packed{};
  std::copy_n(sums.begin(), std::min(sums.size(), packed.size()), packed.begin());
  return std::bit_cast<Report>(packed);
}

}  // namespace psrun::train
