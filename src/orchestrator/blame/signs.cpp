#include "orchestrator/blame/signs.hpp"

#include <csignal>
#include <set>

#include "orchestrator/blame/last_words.hpp"

namespace psrun {
namespace {

constexpr Duration kLivedThrough = 100ms;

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

bool spoke_before_losing_a_peer(const event::Sighting& seen, Time since) {
  return std::ranges::all_of(seen.closures, [&](const Closure& closure) {
    const bool is_loss = closure.at > since && closure.how == CloseOrder::kLostPeer;
    return !is_loss || (closure.seen_at_once && seen.printed_at < closure.at);
  });
}

void assess(Cause& failure, const Bursts& output) {
  Strings lines = last_words_of(failure);
  const bool explains_itself = lines != failure.tail || has_traceback(lines);
  // What it printed before its last pause, it lived through.
  if (!explains_itself && !output.empty()) lines = tail_of(output.back());
  failure.words = loss_in(failure.exit, lines);
  if (failure.words == Words::kNone && explains_itself) failure.words = Words::kOwnError;
  failure.kind = points_elsewhere(sign_of(failure)) ? Cause::Kind::kVictim : Cause::Kind::kFailure;
}

Sign sign_of(const Cause& failure) {
  using enum CloseOrder;
  const Words words = failure.words;
  const CloseOrder order = failure.close_order;
  if (words >= Words::kLostPeer) return Sign::kVictim;
  const bool forced = failure.exit && failure.exit->by_force() && words != Words::kLostConnection;
  if (forced && failure.exit->shell_status() == kExitSignalBase + SIGKILL) return Sign::kKilled;
  const bool lost_peer = order == kLostPeer || order == kPartlyLost;
  if (forced) return lost_peer ? Sign::kErrorAfterLoss : Sign::kCrashed;
  if (words == Words::kOwnError)
    return lost_peer && !failure.spoke_first ? Sign::kErrorAfterLoss : Sign::kOwnError;
  if (order == kLostPeer) return Sign::kVictim;
  if (order == kClosedFirst) return Sign::kClosedFirst;
  return words == Words::kLostConnection || lost_peer ? Sign::kSoundsLikeVictim
                                                      : Sign::kNothingKnown;
}

}  // namespace psrun
