#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/environment.hpp"
#include "base/text.hpp"
#include "base/time.hpp"

namespace psrun {

constexpr int kMaxProcessesPerNode = 8192;
constexpr int kMaxProcesses = 65536;
constexpr int kMaxNodes = 10000;
constexpr int kMaxMasters = 16;

constexpr const char* kAllAddresses = "0.0.0.0";

constexpr std::string_view kServerRole = "pserver";
constexpr std::string_view kTrainerRole = "trainer";
constexpr std::string_view kSetupRole = "setup";

struct Endpoint {
  std::string host;
  int port = 0;  ///< 0: psrun picks one.

  std::string text() const { return cat(host, ":", port); }
  bool operator==(const Endpoint&) const = default;
};

struct Count {
  enum class Per : std::uint8_t { kJob, kNode, kGpu, kCpu };
  int number = 1;
  Per per = Per::kJob;
  bool set_by_each_node = false;  ///< Nodes need not agree on it.

  /// Only a node itself knows how many processes it carries.
  bool varies() const { return set_by_each_node || per == Per::kGpu || per == Per::kCpu; }
};

struct RoleSpec {
  std::string name;
  std::string log_stem;       ///< Its logs are `log_stem.N`.
  std::string training_role;  ///< The value of TRAINING_ROLE.
  Count count;
  std::vector<int> nodes;           ///< Ascending ranks of the nodes that carry it. Empty: all.
  std::vector<Endpoint> endpoints;  ///< When given, they replace `count` and `nodes`.
  Strings command;
  std::optional<int> local_rank_at;  ///< Where `--local_rank=N` goes into the command.
  Environment variables;
  std::optional<Strings> gpus;  ///< Values of the device variable to deal. Absent: untouched.
  bool awaited = true;          ///< The job succeeds once all such processes have exited 0.
  bool serves = false;          ///< Ready once it listens, and stopped after the others.
  bool in_world = false;        ///< It has a rank, in frameworks with one flat list of them.
  bool trains = false;          ///< It may be restarted alone.
  bool picks_devices = false;   ///< It sees every GPU, even when the trainers are dealt theirs.
  bool deals_gpus = false;      ///< The job file says so, whatever its framework does.
  bool builtin = false;         ///< psrun's own program, which serves until it is stopped.

  bool sets_up = false;     ///< It runs once on each node, and must exit 0 before any other starts.
  bool found_late = false;  ///< Its program is missing so far, and the set-up may make it.
  std::vector<int> after;   ///< The roles that must be up before it starts.

  /// It is expected to make progress, and gets the user's own signals.
  bool works() const { return trains || (awaited && !serves); }

  /// It has a place in the membership that trainers and servers can ask for.
  bool is_member() const { return trains || name == kServerRole; }

  /// Its command is a Python that will run a sitecustomize.py from PYTHONPATH.
  bool loads_python_site() const;
  bool can_preload() const { return !sets_up && !found_late && loads_python_site(); }
};

/// A node's rank, and the number of nodes in the attempt.
struct NodePosition {
  int rank = 0;
  int of = 1;
};

/// Where the job is asked to run. One machine is a cluster of one.
struct ClusterSpec {
  int node_count = 1;  ///< In an elastic job, the most.
  int min_nodes = 0;   ///< 0: the job keeps its size and its nodes.
  Strings hosts;       ///< In rank order. Empty when only the leader's address is known.
  std::string leader = "127.0.0.1";
  bool leader_is_localhost = false;  ///< So spelt: other nodes may know it by another name.
  int control_port = 6169;
  bool control_port_given = false;
  std::vector<Endpoint> other_masters;  ///< In an elastic job, where else to look for the job.
  std::optional<int> rank;              ///< This node's, when it was given.
  std::string own_host;                 ///< This node's name or address, when it was given.
  std::string interface;
  bool trust_network = false;
  std::string home_secret;  ///< The file that the secret came from, if the user gave none.

  bool alone() const { return node_count == 1; }
  bool elastic() const { return min_nodes > 0; }
  int fewest_nodes() const { return elastic() ? min_nodes : node_count; }
  /// In a plan that is resized in place, where newcomers may come before others have left.
  int most_seats() const { return elastic() ? 2 * node_count : node_count; }
  std::string leader_endpoint() const { return cat(leader, ":", control_port); }
  Strings master_endpoints() const;
  NodePosition position(int node) const { return {node, node_count}; }
};

struct Timeouts {
  Duration job = kNever;
  Duration server_wait = 5s;
  Duration grace = 10s;
  Duration grace_after_request = 30s;
  Duration settle = 5s;
  Duration ready = kNever;
  Duration stall = kNever;
  Duration join = 5min;
  Duration node = 30s;
  Duration on_end = 1min;
  Duration last_call = 5s;
  Duration slowest_beat = 400ms;
};

struct Recovery {
  int max_restarts = 0;
  /// Or "trainer" or "process": which are restarted alone. "server" is "process" in a framework
  /// whose trainers cannot be.
  std::string restart = "job";
  int tolerated = 0;

  bool whole_job() const { return restart == "job" || restart == "server"; }
  bool restarts_alone(const RoleSpec& role) const {
    if (restart == "server") return role.builtin;
    return restart == "process" ? !role.sets_up : restart == "trainer" && role.trains;
  }
};

struct Output {
  std::string log_dir = "logs";
  std::int64_t log_max_bytes = 0;  ///< 0: no limit.
  bool no_prefix = false;
  bool print_plan = true;
  bool split_stderr = false;
  bool timestamps = false;
  Duration redraw_interval{};
};

/// What all nodes of a job must agree on, as pairs of a setting and its value.
using JobDescription = std::vector<std::pair<std::string, std::string>>;

struct Framework;
const Framework& default_framework();

/// Everything that decides what runs where. Flags, the job file and the platform fill it in.
struct JobSpec {
  std::string job_id;  ///< Empty: the leader makes one up.
  const Framework* framework = &default_framework();
  std::vector<RoleSpec> roles;
  ClusterSpec cluster;
  Timeouts timeouts;
  Recovery recovery;
  Output output;

  bool builtin_servers = false;
  int replicas = 1;      ///< Copies of each row on the built-in servers.
  std::string end_with;  ///< The process whose success is the job's. Empty: all awaited ones.
  std::string reads_stdin;
  bool debug = false;
  Strings on_end;

  std::optional<int> start_port;
  std::optional<int> meeting_port;  ///< Where the framework's processes find each other.
  std::map<std::string, std::string> framework_settings;  ///< Only the framework reads them.
  JobDescription agreed_flags;

  std::string python;                ///< Empty: psrun looks for one.
  std::optional<bool> under_python;  ///< Whether PROGRAM needs it. Absent: its name tells.
  bool program_is_module = false;
  bool local_rank_arg = false;
  Strings preload;  ///< Python modules.

  Environment variables;  ///< For every role, whatever it would inherit.
  Strings withheld;       ///< Roles do not inherit these.
  std::string device_variable = "CUDA_VISIBLE_DEVICES";  ///< What limits this machine's devices.
  bool keep_proxy = false;
  std::string bind = "none";

  /// Null if the job has no such role.
  const RoleSpec* find_role(std::string_view name) const;
  RoleSpec* find_role(std::string_view name);

  /// Whether the job waits for this process to succeed.
  bool ends_job(int role, std::string_view process) const {
    return end_with.empty() ? roles[role].awaited : process == end_with;
  }

  /// Before the restart of this number, counted from 1.
  Duration restart_pause(int restart) const;

  /// Whether a process that survives its peers can get new ones.
  bool can_replace_members() const;
  /// Whether the job is elastic, and could do without any one node, since all have the same roles.
  bool can_resize_in_place() const;
  /// Whether the leader says which server holds which rows.
  bool has_slots() const { return builtin_servers && (replicas > 1 || can_resize_in_place()); }

  /// Whether some role starts only after this one.
  bool holds_others_back(int role) const;
};

/// A role with the log name, TRAINING_ROLE and ending that go with its name.
RoleSpec make_role(std::string_view name);

JobDescription describe_job(const JobSpec& spec);

}  // namespace psrun
