#pragma once

#include <map>
#include <set>

#include "orchestrator/events.hpp"

namespace psrun {

/// Answers PMI-1 for one node's MPI ranks. Barriers complete through the coordinator.
/// The PMIx sidecar speaks for its clients here too, with the commands that begin with `pmix_`.
class Pmi1 {
 public:
  /// MPICH names its shared memory after `name`, so no other job may have it.
  Pmi1(const Plan& plan, int rank, std::string name = "psrun");

  /// Adds any reply to `out`. Says so if the rank aborts the job.
  std::optional<reason::Aborted> handle(ProcessId process, std::string_view line, Actions& out);

  /// Every rank of the job has reached the barrier.
  void pass(const Fence& fence, Actions& out);

  /// This node's part of the barrier, once all of its ranks wait in it.
  std::optional<Fence> waiting_fence() const;

  int fences_passed() const { return passed_; }
  bool all_waiting() const {
    return sidecar_waits_ || (!waiting_.empty() && waiting_.size() == local_ranks_);
  }
  bool used() const { return used_; }

  /// What is wrong if the rank has exited now, even with status 0.
  std::optional<reason::Deserted> desertion(ProcessId process) const {
    return finalized_.contains(process) ? std::nullopt
                                        : std::optional(reason::Deserted{"MPI_Finalize"});
  }

 private:
  using Fields = std::map<std::string, std::string>;
  std::string put(Fields& request);
  std::string get(const std::string& key) const;

  std::string name_;
  int size_;
  std::size_t local_ranks_;
  std::size_t fence_limit_;
  bool used_ = false;
  bool sidecar_waits_ = false;
  int passed_ = 0;
  std::map<std::string, std::string> store_;
  std::map<std::string, std::string> unshared_;
  std::size_t unshared_bytes_ = 0;
  std::set<ProcessId> waiting_;
  std::set<ProcessId> finalized_;
};

}  // namespace psrun
