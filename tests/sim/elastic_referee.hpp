#pragma once

#include "sim/facts.hpp"

namespace psrun::sim {

/// Checks who leads, and which nodes take part when they may come and go.
class ElasticReferee {
 public:
  explicit ElasticReferee(Facts& seen) : seen_(seen) {}

  int leader() const { return leader_; }
  int term() const { return term_; }
  bool quorum_lost() const { return quorum_lost_; }

  /// Says whether a new term has begun. Once the job `is_over`, any node may repeat its outcome.
  bool check_term(int host, const Directive& directive, bool is_over);
  void check_roster(const Plan& plan);
  void lost_touch(int host, const reason::LeaderLost& loss);
  void check_restarts(const Outcome& outcome);
  void check_survival(const Outcome& outcome);

  /// Whether the job must outlive its faults.
  bool must_go_on() const {
    return seen_.scenario.story > Scenario::Story::kChaos && !quorum_lost_;
  }

 private:
  Facts& seen_;
  int leader_ = 0;
  int term_ = 1;
  bool quorum_lost_ = false;
};

}  // namespace psrun::sim
