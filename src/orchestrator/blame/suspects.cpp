#include "orchestrator/blame/suspects.hpp"

#include <map>

#include "orchestrator/blame/last_words.hpp"

namespace psrun {
namespace {

std::string without_digits(std::string line) {
  std::erase_if(line, [](unsigned char c) { return std::isdigit(c) != 0; });
  return line;
}

Sign sign_if_echo(const Suspect& suspect) {
  Cause echo{.exit = suspect.failure->exit, .close_order = suspect.failure->close_order};
  echo.words = Words::kLostConnection;
  return sign_of(echo);
}

}  // namespace

Suspects::Suspects(const std::vector<const Cause*>& failures) {
  // Connections that psrun has not seen may have closed before those that it has.
  const bool is_watch_complete =
      std::ranges::count(failures, CloseOrder::kNoSign, &Cause::close_order) == 0;
  std::map<std::string, int> times_said;
  for (const Cause* failure : failures) {
    Suspect& suspect = all_.emplace_back(
        Suspect{failure, sign_of(*failure), without_digits(error_line(last_words_of(*failure)))});
    if (suspect.sign == Sign::kClosedFirst && !is_watch_complete)
      suspect.sign = failure->words == Words::kNone ? Sign::kNothingKnown : Sign::kSoundsLikeVictim;
    ++times_said[suspect.error];
  }
  std::map<std::string, std::vector<Suspect*>> by_error;
  for (Suspect& suspect : all_) {
    if (suspect.failure->words == Words::kOwnError) by_error[suspect.error].push_back(&suspect);
  }
  std::erase_if(by_error, [](const auto& entry) { return entry.second.size() < 2; });
  for (const auto& [error, sharers] : by_error) {
    for (Suspect* sharer : sharers) sharer->shared = true;
  }
  std::vector<const Suspect*> loners;
  for (const Suspect& suspect : all_) {
    if (!suspect.shared && suspect.sign != Sign::kVictim) loners.push_back(&suspect);
  }
  for (const auto& [error, sharers] : by_error) discount(sharers, loners);
  // Among equals, the one whose last line is unlike the others', and then the likelier to have
  // closed first.
  std::ranges::stable_sort(all_, {}, [&](const Suspect& each) {
    return std::tuple(each.sign, times_said[each.error] > 1,
                      -static_cast<int>(each.failure->close_order));
  });
}

/// Several processes with one error either have one bug, or have all heard of one failure. So a
/// runtime's words for a lost peer need not be known beforehand.
void Suspects::discount(const std::vector<Suspect*>& sharers,
                        const std::vector<const Suspect*>& loners) {
  // With one bug, a process that runs the same code would not have an error of its own.
  const auto odd = std::ranges::find_if(loners, [&](const Suspect* loner) {
    return loner->failure->words == Words::kOwnError &&
           role_of(*loner->failure) == role_of(*sharers.front()->failure);
  });
  if (odd != loners.end()) {
    Sign& sign = all_[*odd - all_.data()].sign;
    sign = std::min(sign, Sign::kOwnError);
    for (Suspect* sharer : sharers)
      sharer->sign = std::max(sign_if_echo(*sharer), Sign::kSoundsLikeVictim);
    return;
  }
  const auto hung_up_first = [](const Suspect* each) {
    return each->failure->close_order == CloseOrder::kClosedFirst;
  };
  const auto lost_peer = [](const Suspect* each) { return each->sign == Sign::kErrorAfterLoss; };
  const bool may_be_echoes =
      std::ranges::any_of(sharers, lost_peer) || std::ranges::none_of(sharers, hung_up_first);
  if (!may_be_echoes || loners.empty()) return;
  for (Suspect* sharer : sharers) sharer->sign = sign_if_echo(*sharer);
}

bool Suspects::is_alike(const Suspect& other) const {
  const Cause& first = *likeliest().failure;
  const Cause& second = *other.failure;
  const bool unconnected = std::max(first.close_order, second.close_order) == CloseOrder::kNoSign;
  const bool says_something = has_traceback(second.tail) || (unconnected && !second.tail.empty());
  const bool same_exit = first.exit == second.exit || !first.exit || !second.exit;
  return &other == &likeliest() ||
         (other.error == likeliest().error && same_exit && says_something);
}

bool Suspects::is_rival(const Suspect& other) const {
  const Suspect& best = likeliest();
  if (is_alike(other) || other.sign == Sign::kVictim) return false;
  if (best.sign == Sign::kKilled) return other.sign == Sign::kKilled;
  const CloseOrder order = other.failure->close_order;
  const bool best_closed_first = best.failure->close_order == CloseOrder::kClosedFirst;
  switch (other.sign) {
    case Sign::kSoundsLikeVictim:
      // Without connections, nothing suggests that the likeliest has lost a peer.
      return best.sign > Sign::kClosedFirst &&
             (best.sign > Sign::kNothingKnown || other.shared || order != CloseOrder::kNoSign);
    case Sign::kErrorAfterLoss: return best.sign > Sign::kClosedFirst || best.shared;
    case Sign::kClosedFirst: return !best_closed_first || best.sign == Sign::kClosedFirst;
    case Sign::kNothingKnown:
      return !best_closed_first || best.sign > Sign::kOwnError || order == CloseOrder::kNoSign;
    default: return true;
  }
}

}  // namespace psrun
