#include <nlohmann/json.hpp>

#include "cli/psctl/commands.hpp"
#include "cli/psctl/metrics_server.hpp"
#include "cli/psctl/status.hpp"

namespace psrun {
namespace {

struct Metric {
  const char* name;
  const char* key;  ///< A JSON pointer into the status. Where there is no number, there is no line.
  const char* help;
};

constexpr Metric kJobMetrics[] = {
    {"running", "/running", "1 until the job has ended."},
    {"attempts", "/attempts", "Attempts so far, this one included."},
    {"processes", "/process_count", "Processes in the latest attempt."},
    {"exit_code", "/exit_code", "The finished job's exit status."},
    {"duration_seconds", "/seconds", "How long the finished job took."},
};

constexpr Metric kProcessMetrics[] = {
    {"running", "/running", "1 while the process runs. Absent if its node does not answer."},
    {"duration_seconds", "/seconds", "How long the process has run."},
    {"cpu_seconds_total", "/cpu_seconds", "CPU time of the process and its children."},
    {"resident_memory_bytes", "/rss_bytes", "Memory of the process and its children."},
    {"max_resident_memory_bytes", "/max_rss_bytes", "Peak memory, in a finished job."},
    {"restarts_total", "/restarts", "How often the process was restarted."},
    {"progress_done", "/progress/done", "Steps that the process has reported as done."},
    {"progress_goal", "/progress/total", "Steps that the process has to do in all."},
    {"straggler", "/straggler", "1 if the process is well behind the others of its role."},
    {"exit_code", "/exit_code", "The status that the process exited with."},
    {"signal", "/signal", "The signal that ended the process."},
    {"tolerated", "/tolerated", "1 if the process failed and the job went on without it."},
};

constexpr Metric kServerMetrics[] = {
    {"rows", "/tables/rows", "Rows in the server's tables."},
    {"memory_bytes", "/tables/bytes", "Memory of the server's tables."},
    {"requests_total", "/tables/requests", "Requests that the server has handled."},
};

std::string label(const char* name, const std::string& value) {
  const std::string slashed = replace_all(replace_all(value, "\\", "\\\\"), "\"", "\\\"");
  return cat(name, "=\"", printable(replace_all(slashed, "\n", "\\n"), SIZE_MAX), "\"");
}

/// A job or a process.
struct Subject {
  std::string labels;
  Json status;
};

std::string family(const char* prefix, const Metric& metric, const std::vector<Subject>& subjects) {
  const std::string name = cat(prefix, metric.name);
  const Json::json_pointer key(metric.key);
  std::string lines;
  for (const auto& [labels, status] : subjects) {
    Json value = status.contains(key) ? status.at(key) : Json();
    if (value.is_boolean()) value = value == true ? 1 : 0;
    if (value.is_number()) lines += cat(name, "{", labels, "} ", value.dump(), "\n");
  }
  if (lines.empty()) return "";
  return cat("# HELP ", name, " ", metric.help, "\n# TYPE ", name,
             name.ends_with("_total") ? " counter\n" : " gauge\n", lines);
}

std::string metrics_text(Json job) {
  const std::string id = label("job_id", job.value("job_id", ""));
  std::vector<Subject> processes;
  for (Json& process : job["processes"]) {
    if (process.value("state", "") != "unknown") process["running"] = is_running(process);
    const Strings labels = {id, label("process", process.at("name")),
                            label("role", process.at("role")), label("host", process.at("host"))};
    processes.push_back({join(labels, ","), std::move(process)});
  }
  job["running"] = !job.contains("exit_code");
  job["process_count"] = processes.size();
  job["info"] = 1;

  std::string text = family("psrun_job_", {"info", "/info", "The job's status, as a label."},
                            {{cat(id, ",", label("status", job.value("status", ""))), job}});
  for (const Metric& metric : kJobMetrics) text += family("psrun_job_", metric, {{id, job}});
  for (const Metric& metric : kProcessMetrics) text += family("psrun_process_", metric, processes);
  for (const Metric& metric : kServerMetrics) text += family("psrun_server_", metric, processes);
  return text;
}

}  // namespace

void show_metrics(const std::string& log_dir, const std::optional<std::string>& listen,
                  const Environment& environment) {
  const auto metrics = [&] { return metrics_text(job_status(log_dir)); };
  if (!listen) return print(metrics());
  serve_metrics(*listen, value_or(environment, "PSRUN_METRICS_TOKEN"), metrics);
}

}  // namespace psrun
