#pragma once

#include "orchestrator/leader/rank_policy.hpp"

namespace psrun {

/// A job of one size. A node keeps its rank, and a lost node's seat stays empty until that node or
/// another takes it. The leader has rank 0, and the job cannot outlive it.
class FixedRanks final : public RankPolicy {
 public:
  explicit FixedRanks(const LeaderView& job);

  std::variant<NodeRecord*, Reason> admit(const Report& report) override;
  bool takes_nodes_back() const override { return job_.attempt.phase == JobPhase::kGathering; }

  void begin_gathering(Time join_by) override { join_by_ = join_by; }
  std::optional<Cause> deal_ranks() override;
  MissingNodes missing() const override;
  Time gathering_ends_at(Time could_start_at) const override {
    return nodes_.all_offered() ? could_start_at : join_by_;
  }

  std::vector<Loss> find_losses() override;
  bool ends_attempt(const Loss& /*loss*/) override { return true; }
  std::optional<Cause> node_wants_end(NodeRecord& node, const Report& report) override;
  bool may_finish() const override { return nodes_.complete(); }

 private:
  NodeRecord* vacancy(const Hello& hello);
  NodeRecord& seat(NodeRecord* vacated, NodeId id, const Hello& hello);

  const LeaderView job_;
  Membership& nodes_ = job_.nodes;
  Time join_by_;
  bool ranked_ = false;
  bool any_lost_ = false;  ///< Or has left. Until then no seat is worth searching for.
};

}  // namespace psrun
