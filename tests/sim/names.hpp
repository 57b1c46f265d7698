#pragma once

#include "orchestrator/addresses.hpp"
#include "sim/stage.hpp"

namespace psrun::sim {

/// One psrun's view of the hosts' names. If the scenario has stale names, each gives the address
/// of an earlier pod until it is looked up again.
class Names final : public NameBook {
 public:
  explicit Names(const Stage& stage) : stage_(stage) {}

  std::string address_of(const std::string& host) const override;
  void look_again(const std::string& host) override {
    answered_at_.try_emplace(host, stage_.now + 100ms);
  }

 private:
  const Stage& stage_;
  std::map<std::string, Time> answered_at_;
};

/// Nobody is at a stale address.
inline bool is_stale(const std::string& address) { return address.starts_with("10.99."); }

}  // namespace psrun::sim
