#include "cli/psctl/commands.hpp"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <psrun/sdk.hpp>
#include <thread>

#include "base/exit_status.hpp"
#include "base/files.hpp"
#include "cli/psctl/job_client.hpp"
#include "logging/line_tagger.hpp"

namespace psrun {
namespace {

constexpr Duration kFollowInterval = 100ms;
constexpr Duration kNotifyWait = 200ms;
constexpr std::size_t kLogPieceBytes = 256 << 10;
constexpr std::size_t kMaxReasonBytes = 1000;

/// One process's log, from this machine's disk if it is there and otherwise from its node.
class LogReader {
 public:
  LogReader(const Json& process, const std::string& log_dir, int own_node, bool tagged)
      : name_(process.at("name")),
        path_(cat(log_dir, "/", base_name(process.at("log")))),
        node_(process.value("node", own_node)),
        remote_(node_ != own_node) {
    if (tagged) tagger_.emplace(cat("[", printable(name_), "] "));
  }

  /// Says whether there was anything new.
  bool show_more(JobClient* client) {
    FilePiece piece{"", offset_};
    if (remote_ && client != nullptr) {
      const Json question = {
          {"what", "log"}, {"node", node_}, {"name", name_}, {"offset", offset_}};
      Json answer = client->try_to_ask(question);
      if (answer.contains("hex"))
        piece = {from_hex(answer.value("hex", "")), answer.value("next", offset_)};
    } else {
      piece = read_piece(path_, offset_, kLogPieceBytes);
    }
    offset_ = piece.next;
    std::string lines;
    if (tagger_) tagger_->feed(piece.bytes, lines);
    print(tagger_ ? lines : piece.bytes);
    return !piece.bytes.empty();
  }

  void finish() {
    std::string rest;
    if (tagger_) tagger_->flush(rest);
    print(rest);
    if (offset_ == 0 && !exists(path_))
      write_all(STDERR_FILENO, cat("psctl: no log of ", printable(name_), " is here\n"));
  }

 private:
  std::string name_;
  std::string path_;
  int node_;
  bool remote_;
  std::int64_t offset_ = 0;
  std::optional<LineTagger> tagger_;
};

}  // namespace

void print(std::string_view text) {
  if (write_all(STDOUT_FILENO, text) != text.size()) throw system_error("write to stdout");
}

void show_logs(const std::string& log_dir, const std::string& name, bool follow) {
  const auto client = JobClient::connect(log_dir);
  Json job = client ? client->ask({{"what", "job"}}) : read_result(log_dir);
  // The nodes may still be gathering.
  while (follow && client && job["processes"].empty()) {
    std::this_thread::sleep_for(kFollowInterval);
    job = client->ask({{"what", "job"}});
  }
  std::vector<LogReader> readers;
  for (const Json& process : select(job, name)) {
    readers.emplace_back(process, log_dir, job.value("node", 0), process["name"] != name);
  }
  while (follow && client && client->job_is_running()) {
    bool news = false;
    for (LogReader& reader : readers) news = reader.show_more(client.get()) || news;
    if (!news) std::this_thread::sleep_for(kFollowInterval);
  }
  for (LogReader& reader : readers) {
    while (reader.show_more(follow ? nullptr : client.get())) {
    }
    reader.finish();
  }
}

void stop_job(const std::string& log_dir) {
  const auto client = running_job(log_dir);
  if (client->try_to_ask({{"what", "stop"}}).is_null() && client->job_is_running())
    throw Error(kExitNoJob, "the job does not answer; its psrun may be frozen");
  print("stopping the job; a second `psctl stop` kills it at once\n");
}

void kill_process(const std::string& log_dir, const std::string& name, int signal) {
  const auto client = running_job(log_dir);
  const Json chosen = select_one(*client, name);
  const std::string process = chosen.at("name");
  const Json answer = client->ask(
      {{"what", "kill"}, {"node", chosen.at("node")}, {"name", process}, {"signal", signal}});
  if (answer.contains("error")) throw Error(kExitNoJob, printable(answer.value("error", "")));
  print(cat("sent ", signal_name(signal), " to ", process, "\n"));
}

void notify(const Strings& words, const Environment& environment) {
  const std::string word = words.empty() ? "" : words[0];
  Json message = {
      {"format", 1}, {"type", word}, {"name", value_or(environment, "PSRUN_NAME")}, {"ack", true}};
  if (word == "fail" && words.size() > 1) {
    return psrun::fail(printable(join({words.begin() + 1, words.end()}, " "), kMaxReasonBytes));
  }
  if (word == "progress" && words.size() == 3 && parse_integer(words[1]) >= 0 &&
      parse_integer(words[2]) >= 0) {
    sdk_detail::ProgressFile().store(*parse_integer(words[1]), *parse_integer(words[2]));
    message.update({{"done", *parse_integer(words[1])}, {"total", *parse_integer(words[2])}});
  } else if ((word != "ready" && word != "beat") || words.size() != 1) {
    throw usage_error(
        "expected notify ready, beat, progress DONE TOTAL (whole numbers) or fail TEXT");
  }
  const std::string address = value_or(environment, "PSRUN_HEALTH");
  if (!address.starts_with("ipc://") || !exists(address.substr(6))) return;
  message["restart_count"] =
      parse_integer(value_or(environment, "PSRUN_RESTART_COUNT")).value_or(0);
  ChannelClient channel(address);
  channel.send(message.dump(-1, ' ', false, Json::error_handler_t::replace));
  // So that the role's exit cannot overtake the message.
  channel.receive(monotonic_now() + kNotifyWait);
}

}  // namespace psrun
