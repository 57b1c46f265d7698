#include "cli/psctl/status.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "base/exit_status.hpp"
#include "cli/psctl/commands.hpp"
#include "cli/psctl/stragglers.hpp"

namespace psrun {
namespace {

void mark_stragglers(Json& processes) {
  std::vector<Pace> all;
  for (Json& process : processes) {
    Pace& progress = all.emplace_back(Pace{process.at("role")});
    const Json reported = process.value("progress", Json());
    // A process that failed says nothing about how far the others should be.
    if (reported.is_null() || process["state"] == "ended") continue;
    progress.done = reported.at("done");
    progress.total = reported.at("total");
    progress.running = is_running(process);
  }
  const std::vector<bool> behind = find_stragglers(all);
  for (std::size_t i = 0; i < behind.size(); ++i) processes[i]["straggler"] = behind[i];
}

Json live_status(JobClient& client) {
  Json job = client.ask({{"what", "job"}});
  std::set<int> nodes;
  for (const Json& process : job["processes"]) nodes.insert(process.at("node").get<int>());
  std::vector<Json> questions;
  for (const int node : nodes) questions.push_back({{"what", "processes"}, {"node", node}});
  std::map<std::string, Json> rows;
  for (Json& answer : client.ask_all(questions)) {
    for (Json& row : answer["processes"]) rows[row.at("name")] = row;
  }
  for (Json& process : job["processes"]) {
    process["state"] = "unknown";
    if (const auto row = rows.find(process["name"]); row != rows.end()) process.update(row->second);
  }
  mark_stragglers(job["processes"]);
  job["format"] = 1;
  return job;
}

Strings status_row(Json& process) {
  const auto time = [&](const char* key) {
    return process[key].is_number()
               ? format_duration(Duration(std::llround(process[key].get<double>() * 1e6)))
               : "-";
  };
  const std::int64_t memory = process.value("rss_bytes", process.value("max_rss_bytes", 0L));
  const Json& progress = process["progress"];
  Strings row = {
      process.at("name"),
      process.at("host"),
      process["pid"].is_null() ? "-" : process["pid"].dump(),
      state_in_words(process) + (process.value("tolerated", false) ? ", tolerated" : ""),
      time("seconds"),
      time("cpu_seconds"),
      memory > 0 ? format_bytes(memory) : "-",
      cat(process.value("restarts", 0)),
      progress.is_null() ? "-" : cat(progress.at("done").dump(), "/", progress.at("total").dump())};
  if (process.value("straggler", false)) row.back() += " straggler";
  for (std::string& cell : row) cell = printable(cell);
  return row;
}

/// Empty unless a server has told of its tables.
std::string tables_text(Json& job) {
  std::vector<Strings> rows = {{"SERVER", "ROWS", "MEMORY", "REQUESTS"}};
  for (const Json& process : job["processes"]) {
    if (!process.contains("tables")) continue;
    const Json& tables = process["tables"];
    rows.push_back({printable(process.value("name", "")), cat(tables.value("rows", 0L)),
                    format_bytes(tables.value("bytes", 0L)), cat(tables.value("requests", 0L))});
  }
  return rows.size() > 1 ? "\n" + format_table(rows) : "";
}

/// Empty unless the servers copy or move their rows.
std::string slots_text(Json& job) {
  std::vector<Strings> rows = {{"SLOT", "PRIMARY", "BACKUPS", "COPYING TO"}};
  for (Json& slot : job["slots"]) {
    const Strings copies = slot.at("copies");
    const std::string backups = join({copies.begin() + 1, copies.end()}, ", ");
    rows.push_back(
        {cat(rows.size() - 1), printable(copies.at(0)), backups.empty() ? "-" : printable(backups),
         slot["copying_to"].is_string() ? printable(slot.value("copying_to", "")) : "-"});
  }
  return rows.size() > 1 ? "\n" + format_table(rows) : "";
}

std::string status_text(Json job) {
  std::string text =
      cat("job ", printable(job.value("job_id", "")), ": ", printable(job.value("status", "")));
  if (job.contains("exit_code")) text += ", exit status " + job["exit_code"].dump();
  if (job.value("attempts", 1) > 1) text += ", attempt " + job["attempts"].dump();
  if (Json& cause = job["cause"]; !cause.is_null()) {
    const std::string who = cause["process"].is_null() ? "" : cause.value("process", "") + " ";
    text += "\ncause: " + printable(who + cause.value("reason", ""));
  }
  const std::vector<Strings> rows = status_table(job);
  return cat(text, "\n", rows.size() > 1 ? format_table(rows) : "", tables_text(job),
             slots_text(job));
}

}  // namespace

Json job_status(const std::string& log_dir) {
  const auto client = JobClient::connect(log_dir);
  return client ? live_status(*client) : read_result(log_dir);
}

bool is_running(const Json& process) {
  return has({"running", "ready", "frozen", "stopping"}, process.value("state", ""));
}

std::string state_in_words(Json& process) {
  if (process.value("lost", false)) return "lost";
  if (process.value("stopped_by_psrun", false)) return "stopped";
  if (process["signal"].is_number()) return signal_name(process["signal"]);
  if (process["exit_code"].is_number()) return "exit " + process["exit_code"].dump();
  return process.value("state", process["pid"].is_null() ? "not run" : "unknown");
}

std::vector<Strings> status_table(Json& job) {
  std::vector<Strings> rows = {
      {"NAME", "HOST", "PID", "STATE", "TIME", "CPU", "MEMORY", "RESTARTS", "PROGRESS"}};
  for (Json& process : job["processes"]) rows.push_back(status_row(process));
  return rows;
}

void show_status(const std::string& log_dir, bool as_json) {
  const Json job = job_status(log_dir);
  print(as_json ? job.dump(2) + "\n" : status_text(job));
}

}  // namespace psrun
