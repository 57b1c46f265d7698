#pragma once

#include <map>
#include <random>

#include "report/json.hpp"
#include "runtime/questions/py_spy.hpp"

namespace psrun {

/// Samples what this node's trainers are doing, for `psctl profile`. It costs nothing until asked.
class Profiler {
 public:
  explicit Profiler(PySpy& spy) : spy_(spy) {}

  /// Replaces an earlier profile of that process.
  void start(const LocalProcess& process, Duration length);
  json::Value result(const std::string& name) const;

  /// Takes a sample if one is due, and says when to call it again.
  Time attend();

 private:
  struct Profile {
    pid_t pid = 0;
    Time until{};
    std::map<std::string, int> samples;  ///< By activity.
    std::optional<std::string> stacks;   ///< Once py-spy has ended.
  };

  PySpy& spy_;
  std::map<std::string, std::shared_ptr<Profile>> profiles_;
  Time sample_at_ = kNever;
  std::minstd_rand dice_;
};

}  // namespace psrun
