#pragma once

#include "sim/facts.hpp"

namespace psrun::sim {

/// Checks the lines that nodes write into their files of departures.
class DepartureReferee {
 public:
  /// Every node's file has a line for every process, which is too much to read in a large job.
  static constexpr int kHostsWatched = 16;

  explicit DepartureReferee(Facts& seen) : seen_(seen) {}

  void begin_file(int host) { files_.erase(host); }
  void wrote(int host, const Departure& line);
  /// That life ended a few messages ago.
  void departure_is_due(int attempt, ProcessId id, int restart_count);

 private:
  bool may_lose_nodes() const;

  Facts& seen_;
  std::map<int, std::map<ProcessId, Departure>> files_;  ///< By host: the last line about each.
};

}  // namespace psrun::sim
