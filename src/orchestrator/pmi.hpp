#pragma once

#include <map>
#include <set>

#include "orchestrator/node_events.hpp"

namespace psrun {

/// Answers PMI-1 for one node's MPI ranks. Barriers complete through the coordinator.
class Pmi {
 public:
  Pmi(const JobSpec& spec, const Plan& plan, int rank);

  /// Adds any reply to `out`. Returns the exit code if the rank aborts the job.
  std::optional<int> handle(ProcessId process, std::string_view line, NodeActions& out);

  /// Every rank of the job has reached the barrier.
  void pass(const Fence& fence, NodeActions& out);

  /// This node's part of the barrier, once all of its ranks wait in it.
  std::optional<Fence> waiting_fence() const;

  int fences_passed() const { return passed_; }
  bool all_waiting() const { return !waiting_.empty() && waiting_.size() == local_ranks_; }
  bool used() const { return used_; }
  bool owes_finalize(ProcessId process) const {
    return process < size_ && !finalized_.contains(process);
  }

 private:
  using Fields = std::map<std::string, std::string>;
  std::string put(Fields& request);
  std::string get(const std::string& key) const;

  int size_;
  std::size_t local_ranks_ = 0;
  bool used_ = false;
  int passed_ = 0;
  std::map<std::string, std::string> store_;
  std::map<std::string, std::string> unshared_;
  std::size_t unshared_bytes_ = 0;
  std::set<ProcessId> waiting_;
  std::set<ProcessId> finalized_;
};

}  // namespace psrun
