#pragma once

#include <cstdint>
#include <vector>

#include "planner/job_spec.hpp"

namespace psrun::sim {

/// SplitMix64. The standard distributions differ between libraries, and a seed must not.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }
  int below(int bound) { return static_cast<int>(next() % bound); }
  bool chance(int percent) { return below(100) < percent; }
  Duration up_to(Duration most) { return Duration(next() % (most.count() + 1)); }

 private:
  std::uint64_t state_;
};

/// How long psrun can stand still when it starts a process, as from a slow disk.
constexpr Duration kSlowExec = 400ms;

struct Fault {
  enum class Kind : std::uint8_t {
    kCrash,
    kGuardianKilled,
    kPartition,
    kFreeze,
    kReset,
    kStopRequest,
    kCtrlZ,
    kQuestion,  ///< psctl asks another node.
    kUserSignal,
    kDeaf,    ///< What it is sent is lost.
    kMute,    ///< What it sends is lost.
    kNotice,  ///< SIGTERM, and psrun is started there again after `lasts`.
    kSupervisorKilled,
    kSplit,        ///< It and its `side` are cut off from the rest.
    kOneWaySplit,  ///< They still hear the rest.
  };
  static constexpr int kLeader = -1;  ///< As a host: whichever leads by then.

  Kind kind;
  int host;
  Time at;
  Duration lasts = kNever;  ///< For a crash: until psrun is started there again.
  unsigned side = 0;        ///< A bit for each host.
};

/// A job, and all that will go wrong with it.
struct Scenario {
  /// What the run must end in, beyond the invariants that always hold.
  enum class Story : std::uint8_t {
    kHarmless,  ///< Short outages, resets and loss: success.
    kCascade,   ///< One process fails and its peers exit before it: it is named.
    kHang,      ///< One process freezes and the rest fall silent: it is named.
    kStop,      ///< A stop request: trainers go first.
    kRecovery,  ///< No more faults than restarts: success.
    kChaos,     ///< Anything.
    kResize,  ///< In an elastic job, nodes beyond the least come and go: success, with no restart.
    kFailover,  ///< Any node goes, but one at a time and only if the rest can do without it:
                ///< success.
    kSurvival,  ///< The same, with trainers that survive: success in the first attempt.
  };

  std::uint64_t seed = 0;
  Story story = Story::kHarmless;
  JobSpec spec;
  bool survives = false;  ///< Its trainers declare so, and all work until `work_ends`.
  Time work_ends{};
  bool claim_ranks = true;
  bool through_wire = false;  ///< Messages are encoded and decoded, as in a real job.
  bool kernel_tells = false;  ///< Who closed first is known, and victims print nothing.
  /// In a cascade, how the peers learn of the culprit's end.
  enum class Cascade : std::uint8_t {
    kHangUp,
    kMessage,  ///< It prints its error and tells them. They all raise one error, and hang up first.
    kTimeout,  ///< It only never comes.
  } cascade = Cascade::kHangUp;
  bool one_prints = false;      ///< The others compute in silence.
  bool stuck_on_disk = false;   ///< In a hang: the culprit sleeps there, and is not frozen.
  bool has_stranger = false;    ///< The job has no secret, and someone tries to get in.
  bool stale_names = false;     ///< See Names.
  bool leader_guesses = false;  ///< Which of its addresses the others will use.
  std::vector<Time> arrivals;
  Duration delay = 1ms;
  Duration lag{};  ///< A busy psrun reads all that comes in so long before it acts on any.
  int loss_percent = 0;
  int duplicate_percent = 0;
  int failure_percent = 0;   ///< Of process starts.
  int stubborn_percent = 0;  ///< Ignore SIGTERM.
  int failures_allowed = 0;
  int culprit = -1;  ///< A process id.
  std::vector<Fault> faults;
  std::vector<Fault> fault_in_attempt;  ///< Their times count from its start.
};

inline std::string address_of(int host) { return cat("10.0.", host / 256, ".", host % 256); }

inline std::string name_of(int host) { return cat("host", host); }
inline int host_at(const std::string& endpoint) {
  const Strings parts = split(endpoint, '.');
  return std::stoi(parts[2]) * 256 + std::stoi(parts[3]);
}

/// With `nodes` of 0, the seed chooses that too.
Scenario make_scenario(std::uint64_t seed, int nodes = 0);

/// An elastic job.
Scenario make_elastic_scenario(std::uint64_t seed);

/// An elastic job that is resized in place.
Scenario make_survival_scenario(std::uint64_t seed);

}  // namespace psrun::sim
