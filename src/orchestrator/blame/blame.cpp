#include "orchestrator/blame/blame.hpp"

#include <array>
#include <csignal>
#include <set>

#include "orchestrator/blame/last_words.hpp"

namespace psrun {
namespace {

constexpr Duration kLivedThrough = 100ms;

/// What a client of the parameter server raises on reading that a peer is gone.
constexpr std::string_view kToldOfDeparture = "is gone: connection closed";

/// By last words, and then by CloseOrder. The kernel outweighs words where it is clear. It is not
/// after a reset, or in runtimes whose victims hang up on a peer that has closed some other
/// channel.
constexpr std::array<std::array<int, 6>, 3> kSuspicion = {{
    {4, 0, 1, 4, 12, 16},     // It says that it lost a peer.
    {10, 2, 5, 10, 13, 22},   // It gives no reason.
    {20, 9, 18, 20, 23, 27},  // It has an error of its own.
}};
constexpr int kForCrash = 12;
constexpr int kForSigkill = 30;

std::string whereabouts(const Finding& finding) {
  return finding.stack.empty() ? finding.wait_point : finding.stack.front();
}

/// The higher, the less the process looks as if it were waiting for a peer.
int suspicion(const Finding& finding, const std::map<std::string, int>& crowds, bool any_crowd) {
  if (finding.stuck_on_disk()) return 200;
  if (finding.frozen()) return 100;
  int score = 0;
  if (finding.state == "D") score += 20;
  if (finding.serves) score += 8;
  if (any_crowd && crowds.at(whereabouts(finding)) == 1) score += 4;
  if (finding.state == "R" || contains(finding.wait_point, "nanosleep")) score += 2;
  const std::string place = whereabouts(finding);
  for (const std::string_view library : {"/distributed/", "/distribute/", "socket", "/zmq/"}) {
    if (contains(place, library)) return score - 3;
  }
  return score;
}

}  // namespace

CloseOrder close_order_of(const std::vector<Closure>& closures, Time since) {
  Time first = kNever;
  for (const Closure& closure : closures) {
    if (closure.at > since) first = std::min(first, closure.at);
  }
  std::set<CloseOrder> seen;
  int surplus_later = 0;
  for (const Closure& closure : closures) {
    if (closure.at == first) seen.insert(closure.how);
    const bool later = closure.at - first > kLivedThrough;
    if (closure.at >= first && !later) --surplus_later;
    if (later && closure.how != CloseOrder::kClosed) ++surplus_later;
  }
  if (seen.empty()) return CloseOrder::kNoSign;
  CloseOrder close_order = *seen.begin();
  if (seen.size() > 1 && seen.contains(CloseOrder::kClosedFirst))
    close_order =
        close_order == CloseOrder::kLostPeer ? CloseOrder::kPartlyLost : CloseOrder::kPartlyFirst;
  // A few that ended long before the rest may have been start-up's.
  const bool doubtful =
      surplus_later > 0 && close_order_of(closures, first + kLivedThrough) != close_order;
  return doubtful ? CloseOrder::kClosed : close_order;
}

void assess(Cause& failure, const Bursts& output) {
  Strings words = last_words_of(failure);
  const bool explains_itself = words != failure.tail || has_traceback(words);
  // What it printed before its last pause, it lived through.
  if (!explains_itself && !output.empty()) words = tail_of(output.back());
  const bool says_lost = looks_like_victim(failure.exit, words);
  // Told so by psrun, it hangs up on servers that are well, and so may seem to have been first.
  if (says_lost && contains(error_line(words), kToldOfDeparture))
    failure.close_order = CloseOrder::kLostPeer;
  const bool forced = failure.exit && failure.exit->by_force() && !says_lost;
  const bool killed = forced && failure.exit->shell_status() == kExitSignalBase + SIGKILL;
  const CloseOrder close_order =
      killed ? std::max(failure.close_order, CloseOrder::kClosed) : failure.close_order;
  const bool first = close_order == CloseOrder::kClosedFirst;

  failure.suspicion = kSuspicion.at(says_lost         ? 0
                                    : explains_itself ? 2
                                                      : 1)
                          .at(static_cast<std::size_t>(close_order));
  if (forced) failure.suspicion += killed ? kForSigkill : kForCrash;
  const bool victim = (has_lost_peer(close_order) && !forced) || (says_lost && !first);
  failure.kind = victim ? Cause::Kind::kVictim : Cause::Kind::kFailure;
}

void discount_words(Cause& failure) {
  failure.suspicion = kSuspicion.front().at(static_cast<std::size_t>(failure.close_order));
}

void rank_findings(std::vector<Finding>& findings) {
  std::map<std::string, int> crowds;
  bool any_crowd = false;
  for (const Finding& finding : findings) {
    if (++crowds[whereabouts(finding)] > 1) any_crowd = true;
  }
  std::ranges::stable_sort(findings, std::greater(), [&](const Finding& finding) {
    return std::pair(suspicion(finding, crowds, any_crowd), finding.silent);
  });
}

}  // namespace psrun
