#include "orchestrator/node/local_process.hpp"

#include "orchestrator/blame.hpp"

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
          .command = clipped(role->command),
          .log = plan->log_of(*planned),
          .tail = tail_of(output)};
}

Cause LocalProcess::failure(bool out_of_memory) const {
  const int status = record.exit && !record.exit->ok() ? record.exit->shell_status() : 1;
  Cause found = abort
                    ? cause(Cause::Kind::kFailure, std::max(abort->code, 1), *abort)
                    : cause(Cause::Kind::kFailure, status,
                            reason::Failed{complaint, must_end_well && record.exit, out_of_memory});
  if (!out_of_memory && looks_like_victim(record.exit, last_words_of(found)))
    found.kind = Cause::Kind::kVictim;
  return found;
}

}  // namespace psrun
