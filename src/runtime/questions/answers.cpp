#include "runtime/questions/answers.hpp"

#include <psrun/progress_file.hpp>

#include "base/files.hpp"
#include "report/json.hpp"
#include "report/report.hpp"
#include "runtime/processes/inspection.hpp"
#include "spawner/procfs.hpp"

namespace psrun {
namespace {

constexpr std::size_t kLogPieceBytes = 256 << 10;

const char* state_of(const LocalProcess& process, bool frozen) {
  if (process.phase == LocalProcess::Phase::kPending) return "pending";
  if (!process.running()) return process.record.exit == ExitStatus() ? "done" : "ended";
  if (process.stop.signal != 0) return "stopping";
  if (frozen) return "frozen";
  return process.ready ? "ready" : "running";
}

/// For each slot, the servers that hold it, the primary first, and one that is getting a copy.
json::Value describe_slots(const View& view, const Plan& plan) {
  const auto name_of = [&](ProcessId id) {
    return plan.has(id) ? json::Value(plan.processes[id].name) : json::Value();
  };
  json::Value rows = json::Value::array();
  for (const Slot& slot : view.slots) {
    json::Value& row = rows.emplace_back(json::Value::object());
    for (const ProcessId id : slot.holders) row["copies"].push_back(name_of(id));
    row["copying_to"] = name_of(slot.joining);
  }
  return rows;
}

json::Value describe_job(const JobSpec& spec, const Node& node) {
  json::Value rows = json::Value::array();
  for (ProcessId id = 0; node.plan() && node.plan()->has(id); ++id) {
    const PlannedProcess& process = node.plan()->processes[id];
    if (node.plan()->is_vacant(process)) continue;
    rows.emplace_back(json::identity_of(spec, *node.plan(), process))["node"] = process.node;
  }
  json::Value job = {{"job_id", node.job_id()},
                     {"status", activity_of(node)},
                     {"attempts", node.attempt() + 1},
                     {"node", node.rank()},
                     {"processes", std::move(rows)}};
  if (const View* view = node.view(); view != nullptr && node.plan()) {
    job["epoch"] = view->epoch;
    job["survives"] = view->survives;
    if (!view->slots.empty()) job["slots"] = describe_slots(*view, *node.plan());
  }
  return job;
}

/// The SDK sends only some of its reports, and stores each in a file.
Progress latest_progress(const LocalProcess& process, const std::string& private_dir) {
  using sdk_detail::ProgressFile;
  ProgressFile::Content stored{};
  const std::string path = ProgressFile::path(private_dir, process.planned->name);
  if (process.progress.total > 0)
    read_file(path, sizeof stored)
        .value_or("")
        .copy(reinterpret_cast<char*>(&stored), sizeof stored);
  const bool is_usable = std::cmp_equal(stored.restart_count, process.record.restarts) &&
                         stored.total > 0 && stored.total <= kMaxProgress;
  if (!is_usable) return process.progress;
  return {static_cast<std::int64_t>(std::min(stored.done, stored.total)),
          static_cast<std::int64_t>(stored.total)};
}

json::Value describe(const LocalProcess& process, const std::string& private_dir) {
  const ProcessRecord& record = process.record;
  Duration cpu = record.cpu;
  std::int64_t rss_bytes = 0;
  bool frozen = false;
  for (const pid_t pid : process.running() ? process_tree(record.pid) : std::vector<pid_t>()) {
    const ProcessInfo info = process_info(pid).value_or(ProcessInfo());
    cpu += info.cpu;
    rss_bytes += info.rss_bytes;
    frozen = frozen || info.stopped();
  }
  const auto [done, total] = latest_progress(process, private_dir);
  json::Value row = {{"name", process.planned->name},
                     {"state", state_of(process, frozen)},
                     {"pid", json::or_null(record.pid != 0, record.pid)},
                     {"seconds", to_seconds(process.running() ? monotonic_now() - process.start_at
                                                              : record.elapsed)},
                     {"cpu_seconds", to_seconds(cpu)},
                     {"rss_bytes", rss_bytes},
                     {"restarts", record.restarts},
                     {"progress", json::or_null(total > 0, {{"done", done}, {"total", total}})}};
  if (const auto& tables = process.tables) {
    row["tables"] = {
        {"rows", tables->rows}, {"bytes", tables->bytes}, {"requests", tables->requests}};
  }
  json::add_exit(record.exit, row);
  return row;
}

Relay reply_to(const Relay& asked, json::Value reply) {
  reply["ticket"] = asked.question->ticket;
  return {.from = asked.to,
          .to = asked.from,
          .asker = asked.asker,
          .answer = reply.dump(-1, ' ', true, json::Value::error_handler_t::replace)};
}

}  // namespace

/// The kernel's view of where the process is and, with py-spy, Python's.
void Answerer::read_stack(const LocalProcess& process,
                          const std::function<void(json::Value)>& reply) {
  const pid_t pid = worker_of(process_tree(process.record.pid));
  const ProcessInfo info = process_info(pid).value_or(ProcessInfo());
  json::Value place = {
      {"program", info.name}, {"state", cat(info.state)}, {"wait_point", wait_point(pid)}};
  spy_.run(*process.role, pid, {"dump", "--json"}, [place, reply](const std::string& text) mutable {
    place["spy"] = text;
    reply(place);
  });
}

void Answerer::answer(const Relay& asked, const Node& node, const std::string& log_dir) {
  const Question& question = *asked.question;
  const auto send = [this, asked](json::Value reply) {
    deliver_(event::Relayed{reply_to(asked, std::move(reply))});
  };
  const ProcessSet* own = node.processes();
  const LocalProcess* named = own != nullptr ? own->named(question.name) : nullptr;
  if (question.what == "attach" && named != nullptr) {
    const auto signal = [this](const action::Signal& request) { host_.signal(request); };
    return send(host_.streams().attach(named->id(), question, asked.from != asked.to, signal));
  }
  if (question.what == "stack" && named != nullptr && named->running())
    return read_stack(*named, send);
  json::Value reply;
  if (question.what == "start_profile" && named != nullptr && named->running())
    profiler_.start(*named, std::clamp<Duration>(question.offset * 1s, 1s, 1h));
  if (question.what == "profile") reply = profiler_.result(question.name);
  if (question.what == "job") reply = describe_job(spec_, node);
  if (question.what == "processes" && own != nullptr) {
    for (const LocalProcess& process : own->all())
      reply["processes"].push_back(describe(process, private_dir_));
  }
  if (question.what == "log" && named != nullptr) {
    // The name was only looked up. The path is this node's own.
    const FilePiece piece =
        read_piece(cat(log_dir, "/", named->planned->log_name), question.offset, kLogPieceBytes);
    reply = {{"hex", to_hex(piece.bytes)}, {"next", piece.next}};
  }
  if (has({"kill", "attach", "stack"}, question.what) && (named == nullptr || !named->running()))
    reply["error"] = question.name + " is not running";
  send(std::move(reply));
}

}  // namespace psrun
