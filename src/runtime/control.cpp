#include "runtime/control.hpp"

#include <csignal>
#include <nlohmann/json.hpp>

#include "orchestrator/role_messages.hpp"
#include "spawner/procfs.hpp"

namespace psrun {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kLogPieceBytes = 256 << 10;

std::string state_of(const Crew::Member& member, bool stopped) {
  const std::optional<ExitStatus>& exit = member.record.exit;
  if (member.phase == Crew::Phase::kPending) return "pending";
  if (member.phase != Crew::Phase::kRunning) return exit && exit->ok() ? "done" : "ended";
  if (member.signal_sent != 0) return "stopping";
  if (stopped) return "frozen";
  return member.ready ? "ready" : "running";
}

}  // namespace

/// The part of Control that speaks JSON.
class Control::Desk {
 public:
  explicit Desk(Control& control) : c_(control) {}

  void hear(const std::string& route, RoleWord word) {
    if (word.wants_answer) c_.channel_.send_to_role(route, R"({"ok":true})");
    const Crew::Member* member = local(word.name);
    if (member == nullptr) return;
    // A message may outlive the process that sent it.
    if (word.restart_count && word.restart_count != member->record.restarts) return;
    event::Spoke& spoke = word.spoke;
    spoke.process = member->planned->id;
    if (spoke.word == event::Spoke::Word::kFail) spoke.output = c_.host_.output_of(spoke.process);
    c_.deliver_(std::move(spoke));
  }

  std::string answer(const Question& question) {
    const std::string& what = question.what;
    Json reply = Json::object();
    if (what == "job") reply = describe_job();
    if (what == "processes") reply["processes"] = describe_processes();
    if (what == "log") reply = read_log(question.name, question.offset);
    if (what == "kill") reply = kill(question.name, question.signal);
    if (what == "stop") c_.deliver_(event::StopRequested{SIGTERM, "psctl stop"});
    reply["ticket"] = question.ticket;
    return reply.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

 private:
  const Crew::Member* local(const std::string& name) const {
    const Crew* crew = c_.node_.crew();
    const PlannedProcess* planned = crew != nullptr ? c_.node_.plan()->find(name) : nullptr;
    return planned != nullptr ? crew->member(planned->id) : nullptr;
  }

  std::string log_of(const PlannedProcess& process) const {
    return cat(c_.node_.plan()->roster[process.node].log_dir, "/", process.log_name);
  }

  Json describe_job() const {
    const Node& node = c_.node_;
    Json processes = Json::array();
    for (const PlannedProcess& process :
         node.plan() ? std::span(node.plan()->processes) : std::span<const PlannedProcess>()) {
      processes.push_back({{"name", process.name},
                           {"role", c_.launch_.spec.roles[process.role].name},
                           {"index", process.index},
                           {"node", process.node},
                           {"host", node.plan()->roster[process.node].name},
                           {"endpoint", process.endpoint.text()},
                           {"log", log_of(process)}});
    }
    return {{"job_id", node.job_id()},
            {"status", node.activity()},
            {"attempts", node.attempt() + 1},
            {"node", node.rank().value_or(-1)},
            {"processes", std::move(processes)}};
  }

  Json describe_processes() const {
    Json rows = Json::array();
    if (c_.node_.crew() == nullptr) return rows;
    for (const Crew::Member& member : c_.node_.crew()->members()) rows.push_back(describe(member));
    return rows;
  }

  Json describe(const Crew::Member& member) const {
    const ProcessRecord& record = member.record;
    const pid_t pid = c_.host_.pid_of(record.process);
    Duration cpu = record.cpu;
    std::int64_t rss_bytes = 0;
    bool stopped = false;
    for (const pid_t each : pid != 0 ? process_tree(pid) : std::vector<pid_t>()) {
      const ProcessInfo info = process_info(each).value_or(ProcessInfo());
      cpu += info.cpu;
      rss_bytes += info.rss_bytes;
      stopped = stopped || info.stopped();
    }
    const Progress& progress = member.progress;
    return {
        {"name", member.planned->name},
        {"state", state_of(member, stopped)},
        {"pid", record.pid != 0 ? Json(record.pid) : Json()},
        {"exit_code", record.exit && record.exit->signal == 0 ? Json(record.exit->code) : Json()},
        {"signal", record.exit && record.exit->signal != 0 ? Json(record.exit->signal) : Json()},
        {"seconds", to_seconds(pid != 0 ? monotonic_now() - member.start_at : record.elapsed)},
        {"cpu_seconds", to_seconds(cpu)},
        {"rss_bytes", rss_bytes},
        {"restarts", record.restarts},
        {"progress",
         progress.total > 0 ? Json{{"done", progress.done}, {"total", progress.total}} : Json()}};
  }

  /// The name is only looked up. The path is this node's own.
  Json read_log(const std::string& name, std::int64_t offset) const {
    const Crew::Member* member = local(name);
    if (member == nullptr) return Json::object();
    const FilePiece piece =
        read_piece(cat(c_.log_dir_, "/", member->planned->log_name), offset, kLogPieceBytes);
    return {{"hex", to_hex(piece.bytes)}, {"next", piece.next}};
  }

  Json kill(const std::string& name, int signal) const {
    const Crew::Member* member = local(name);
    const pid_t pid = member != nullptr ? c_.host_.pid_of(member->planned->id) : 0;
    if (pid == 0) return {{"error", name + " is not running"}};
    if (::kill(-pid, signal) != 0) return {{"error", errno_text(errno)}};
    return Json::object();
  }

  Control& c_;
};

void Control::on_message(const std::string& route, std::string_view bytes) {
  auto message = decode_from_role(bytes);
  if (auto* word = std::get_if<RoleWord>(&message))
    return Desk(*this).hear(route, std::move(*word));
  const auto* question = std::get_if<Question>(&message);
  if (question == nullptr) return;
  const int own = node_.rank().value_or(-1);
  const int to = question->node.value_or(own);
  if (to == own) return channel_.send_to_role(route, Desk(*this).answer(*question));
  channel_.send_to_leader(encode(Relay{own, to, false, to_hex(route), std::string(bytes)}));
}

void Control::on_relay(const Relay& relay) {
  if (relay.is_answer) return channel_.send_to_role(from_hex(relay.client), relay.body);
  const auto message = decode_from_role(relay.body);
  if (const auto* question = std::get_if<Question>(&message)) {
    channel_.send_to_leader(
        encode(Relay{relay.to, relay.from, true, relay.client, Desk(*this).answer(*question)}));
  }
}

}  // namespace psrun
