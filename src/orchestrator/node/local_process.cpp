#include "orchestrator/node/local_process.hpp"

#include "orchestrator/blame/last_words.hpp"
#include "orchestrator/blame/signs.hpp"

namespace psrun {
namespace {

Strings clipped(const Strings& command) {
  constexpr std::size_t kMaxBytes = 32 << 10;
  Strings words;
  std::size_t bytes = 0;
  for (const std::string& word : command) {
    bytes += word.size() + 3;
    words.push_back(bytes > kMaxBytes ? "..." : word);
    if (bytes > kMaxBytes) break;
  }
  return words;
}

}  // namespace

void LocalProcess::retire(Time now, const JobSpec& spec) {
  stop.rest_at = stop.kill_at = kNever;
  phase = granted_life > life ? Phase::kPending : Phase::kGone;
  if (phase == Phase::kPending) start_at = now + spec.restart_pause(granted_life);
}

bool LocalProcess::can_be_replaced() const {
  constexpr int kHighestSignal = 64;
  const int signal = record.exit ? record.exit->shell_status() - kExitSignalBase : 0;
  return survives && signal > 0 && signal <= kHighestSignal;
}

Cause LocalProcess::cause(Cause::Kind kind, int status, Reason reason) const {
  return {.kind = kind,
          .status = status,
          .reason = std::move(reason),
          .host = plan->roster[planned->node].name,
          .process = id(),
          .life = life,
          .name = planned->name,
          .pid = record.pid,
          .exit = record.exit,
          .command = clipped(command_of(*role, *planned)),
          .log = plan->log_of(*planned),
          .tail = tail_of(since_healthy(evidence.output)),
          .close_order = evidence.close_order,
          .spoke_first = evidence.spoke_first};
}

Cause LocalProcess::failure() const {
  const int status = record.exit && !record.exit->ok() ? record.exit->shell_status() : 1;
  Cause found = cause(Cause::Kind::kFailure, status,
                      reason::Failed{evidence.complaint, stop.must_end_well && record.exit,
                                     evidence.out_of_memory, evidence.is_final, can_be_replaced()});
  if (const auto& abort = evidence.abort) {
    found.status = std::max(abort->code, 1);
    found.reason = *abort;
  }
  // It outlives any peer, so its end is never an echo.
  if (role->builtin) found.close_order = CloseOrder::kClosedFirst;
  assess(found, evidence.output);
  // No peer is running yet, and a restart would not run it again.
  if (role->sets_up) found.kind = Cause::Kind::kTrouble;
  // The server has found a fault in itself, which a restart would only hide.
  if (role->builtin && status == kExitCannotGoOn) found.kind = Cause::Kind::kTrouble;
  return found;
}

}  // namespace psrun
