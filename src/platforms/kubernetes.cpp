#include "platforms/kubernetes.hpp"

#include <fcntl.h>

#include "base/files.hpp"
#include "base/names.hpp"
#include "platforms/query.hpp"
#include "report/report.hpp"

namespace psrun::kubernetes {
namespace {

constexpr const char* kIndex = "JOB_COMPLETION_INDEX";
constexpr std::size_t kMaxMessageBytes = 4096;

/// Twice this, for trainers and then servers, fits into a pod's default grace period of 30 s.
constexpr Duration kGrace = 14s;

constexpr const char* kMemoryHint =
    "a pod that vanishes has often run out of memory: from Kubernetes 1.28 on, that kills the "
    "whole "
    "container, psrun included; look for OOMKilled in `kubectl describe pod`";

bool lost_a_pod(const Cause& cause) {
  return std::holds_alternative<reason::NodeLost>(cause.reason) ||
         std::holds_alternative<reason::LeaderLost>(cause.reason);
}

/// The kubelet mounts this one file, so it cannot be replaced, and is never created.
void write_termination_message(const std::string& path, const Cause& cause,
                               const std::string& report) {
  const Fd file(::open(path.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC));
  write_all(file.get(),
            printable_lines(cat(cause_in_one_line(cause), "\n\n", report), kMaxMessageBytes));
}

std::string own_index(const PlatformQuery& query) {
  std::string index = value_or(query.environment, kIndex);
  if (parse_integer(index).value_or(-1) < 0 || !query.flags.has("nnodes")) {
    throw usage_error(
        "on Kubernetes, psrun needs a Job with `completionMode: Indexed`, which sets "
        "JOB_COMPLETION_INDEX, and its `completions` as --nnodes");
  }
  if (parse_integer(index) >= nodes_asked_for(query).value_or(kMaxNodes)) {
    throw usage_error(cat("this pod has the index ", index, ", but --nnodes is ",
                          query.flags.text("nnodes"),
                          "; make it equal to the Job's `completions`"));
  }
  return index;
}

FlagValues cluster_flags(const PlatformQuery& query) {
  const std::string index = own_index(query);
  FlagValues flags = {{"rank", index}};
  if (names_leader(query) || nodes_asked_for(query) == 1) return flags;

  const std::string pod = split(value_or(query.environment, "HOSTNAME", own_host_name()), '.')[0];
  const std::string job = pod.substr(0, pod.rfind('-'));
  const std::string leader = leader_name(job, pod, read_file("/etc/hosts").value_or(""));
  if (pod != cat(job, "-", index) || leader.empty()) {
    throw usage_error(
        cat("the pod ", printable(pod), " has no DNS name from which to tell pod 0's; set ",
            "`subdomain` in the pod template to a headless Service, or give --master"));
  }
  const std::string port = query.flags.text("control_port", cat(ClusterSpec().control_port));
  std::string masters = cat(leader, ":", port);
  // Any pod may come to lead, and a new pod 0 must hear of it.
  const int pods = std::min(range_asked_for(query.flags).value_or(NodeRange()).most, kMaxMasters);
  for (int other = 1; other < pods; ++other)
    masters += cat(",", job, "-", other, leader.substr(job.size() + 2));
  flags.insert({{"master", masters}, {"node_ip", pod}, {"job_id", job}});
  return flags;
}

/// Kubeflow Trainer gives the job's size and leader in variables, which the framework reads.
bool placed_by_operator(const PlatformQuery& query) {
  return query.environment.contains("PET_NNODES") && !query.flags.has("nnodes");
}

/// A --node_rank that only repeats the index leaves the rest to psrun.
bool user_places_pod(const PlatformQuery& query) {
  if (query.flags.has("cluster_node_ips") || placed_by_operator(query)) return true;
  if (!query.flags.has("rank")) return false;
  return query.flags.text("rank") != value_or(query.environment, kIndex) ||
         !query.flags.has("nnodes") || flag_naming_hosts(query) != "rank" || names_leader(query);
}

/// Pods are told their index but not their number, so it takes more to make one job of them.
bool present(const PlatformQuery& query) {
  return query.environment.contains(kIndex) &&
         (query.flags.has("nnodes") || user_places_pod(query));
}

Platform describe(const PlatformQuery& query) {
  Platform platform{.name = "kubernetes", .grace_after_request = kGrace, .fresh_homes = true};
  const std::string path = query.flags.text("termination_log", "/dev/termination-log");
  const bool writes = !query.flags.boolean("dry_run");
  try {
    if (!user_places_pod(query)) platform.defaults = cluster_flags(query);
  } catch (const Error& error) {
    if (writes) write_termination_message(path, cause_of(error), "");
    throw;
  }
  // A lone pod with a rank or host list of its own has the default counts of a plain machine.
  const bool own_place = query.flags.has("rank") || user_places_pod(query);
  if (own_place && nodes_asked_for(query).value_or(1) == 1 && !query.flags.has("platform"))
    platform.name.clear();
  warn_of_deaf_first_process(query,
                             "make psrun the container's `command`, or start it with `exec`");
  if (!writes) return platform;
  platform.on_failure = [path, warn = query.warn](const Cause& cause, const std::string& report) {
    if (lost_a_pod(cause)) warn(kMemoryHint);
    write_termination_message(path, cause,
                              lost_a_pod(cause) ? cat(kMemoryHint, "\n\n", report) : report);
  };
  return platform;
}

}  // namespace

std::string leader_name(const std::string& job, const std::string& pod,
                        std::string_view hosts_file) {
  for (const std::string& line : split(replace_all(hosts_file, "\t", " "), '\n')) {
    for (const std::string& name : split_list(line.substr(0, line.find('#')), ' ')) {
      if (name.starts_with(pod + ".")) return cat(job, "-0", name.substr(pod.size()));
    }
  }
  return "";
}

}  // namespace psrun::kubernetes

namespace psrun {

PlatformKind kubernetes_platform() {
  return {.name = "kubernetes",
          .flags = {{"termination_log", {"FILE"}, "the container's terminationMessagePath"}},
          .present = kubernetes::present,
          .describe = kubernetes::describe};
}

}  // namespace psrun
