#include "cli/psctl/job_client.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "logging/log_folder.hpp"
#include "orchestrator/protocol/wire.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMaxResultBytes = 256 << 20;
constexpr Duration kAnswerWait = 3s;
constexpr Duration kLivenessInterval = 50ms;

/// The channel's queues hold 64 messages.
constexpr std::size_t kQuestionsInFlight = 32;

std::string socket_path(const std::string& address) { return replace_all(address, "ipc://", ""); }

/// A node that was killed whole leaves its socket's file behind. Sets errno.
bool listens(const std::string& path) {
  const Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un peer{.sun_family = AF_UNIX};
  path.copy(peer.sun_path, sizeof peer.sun_path - 1);
  return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&peer), sizeof peer) == 0 ||
         errno == EAGAIN;
}

}  // namespace

std::unique_ptr<JobClient> JobClient::connect(const std::string& log_dir) {
  const Strings addresses = LogFolder::live_addresses(log_dir);
  if (addresses.empty()) return nullptr;
  // Nodes that share the folder may be on other machines.
  for (auto address = addresses.rbegin(); address != addresses.rend(); ++address) {
    if (!address->starts_with("ipc://")) continue;
    if (listens(socket_path(*address))) return std::make_unique<JobClient>(*address);
    if (errno == EACCES) {
      throw Error(kExitNoJob, cat("the job in ", shell_quote(log_dir), " belongs to another user"));
    }
  }
  if (exists(cat(log_dir, "/", kResultFile))) return nullptr;
  throw Error(kExitNoJob, cat("the job in ", shell_quote(log_dir),
                              " has no node on this machine; run psctl on one"));
}

bool JobClient::job_is_running() const { return exists(socket_path(address_)); }

std::vector<Json> JobClient::ask_all(const std::vector<Json>& questions) {
  std::vector<Json> answers(questions.size());
  const std::int64_t first_ticket =
      std::exchange(next_ticket_, next_ticket_ + std::ssize(questions));
  for (std::size_t sent = 0; sent < questions.size();) {
    const auto batch_start = static_cast<std::int64_t>(sent);
    std::size_t open = 0;
    for (; open < kQuestionsInFlight && sent < questions.size(); ++open, ++sent) {
      Json message = questions[sent];
      message.update({{"format", 1}, {"type", "ask"}, {"ticket", first_ticket + sent}});
      channel_.send(message.dump(-1, ' ', false, Json::error_handler_t::replace));
    }
    for (const Time deadline = monotonic_now() + kAnswerWait;
         open > 0 && monotonic_now() < deadline;) {
      const auto bytes = channel_.receive(monotonic_now() + kLivenessInterval);
      if (!bytes && !job_is_running()) return answers;
      Json answer = Json::parse(bytes.value_or(""), nullptr, false);
      const std::int64_t position =
          answer.is_object() ? answer.value("ticket", -1L) - first_ticket : -1;
      if (position < 0 || position >= std::ssize(answers)) continue;
      answer.erase("ticket");
      answers[position] = std::move(answer);
      if (position >= batch_start) --open;
    }
  }
  return answers;
}

Json JobClient::try_to_ask(const Json& question) {
  return ask_all(std::vector<Json>(1, question)).front();
}

Json JobClient::ask(const Json& question) {
  Json answer = try_to_ask(question);
  if (answer.is_null())
    throw Error(kExitNoJob,
                "the job does not answer: it has ended, or its node is frozen or cut off");
  return answer;
}

std::unique_ptr<JobClient> running_job(const std::string& log_dir) {
  auto client = JobClient::connect(log_dir);
  if (!client) {
    throw Error(kExitNoJob, cat("no job is running in ", shell_quote(log_dir),
                                "; give its folder with --log_dir"));
  }
  return client;
}

std::vector<Json> select(const Json& job, const std::string& name) {
  std::vector<Json> chosen;
  Strings names;
  for (const Json& process : job.at("processes")) {
    names.push_back(process.at("name"));
    if (name.empty() || process["name"] == name || process.at("role") == name)
      chosen.push_back(process);
  }
  if (chosen.empty() && !name.empty()) {
    throw usage_error(cat("the job has no process ", shell_quote(name), "; it has ",
                          names.empty() ? "none yet" : abridged(names), ".",
                          suggestion(name, names)));
  }
  return chosen;
}

Json select_one(JobClient& client, const std::string& name) {
  const std::vector<Json> chosen = select(client.ask({{"what", "job"}}), name);
  if (chosen.size() != 1) throw usage_error("name one process, such as trainer.0");
  return chosen.front();
}

void check_size(const std::string& path, std::int64_t limit, const char* remedy) {
  struct stat info {};
  if (::stat(path.c_str(), &info) != 0 || info.st_size <= limit) return;
  throw Error(kExitNoJob,
              cat(shell_quote(path), " is larger than ", format_bytes(limit), "; ", remedy));
}

Json parse_record(std::string_view text) {
  return is_shallow_json(text) ? Json::parse(text, nullptr, false) : Json();
}

Json read_result(const std::string& log_dir) {
  const std::string path = cat(log_dir, "/", kResultFile);
  check_size(path, kMaxResultBytes, "no job leaves such a result");
  const std::optional<std::string> text = read_file(path, kMaxResultBytes);
  if (!text) {
    throw Error(kExitNoJob,
                cat("no job is running in ", shell_quote(log_dir),
                    ", and none has left a result there; give its folder with --log_dir"));
  }
  Json result = parse_record(*text);
  if (!result.is_object() || result["format"] != 1) {
    throw Error(kExitNoJob, shell_quote(path) + " is damaged, or is from a newer psrun");
  }
  return result;
}

}  // namespace psrun
