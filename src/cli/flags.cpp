#include "cli/flags.hpp"

#include "platforms/platform.hpp"

namespace psrun {
namespace {

// clang-format off
std::vector<Flag> one_machine_flags() {
  return {
    {"server_num", "N", "servers in the whole job; may be 0 (default 2)"},
    {"worker_num", "N", "trainers in the whole job (default 2)"},
    {"start_port", "PORT", "servers get exactly this port and the next (default: the first free ones from 6170)"},
    {"env", "NAME=VALUE", "set a variable for every role; repeatable", {}, true},
    {"keep_proxy", "", "pass http_proxy, https_proxy and grpc_proxy on to roles"},
    {"python", "PATH", "interpreter for .py programs and -m (default python3)"},
    {"job_id", "ID", "names the job (default: random)"},
    {"config", "FILE", "a YAML job file: any flag as a key, and roles of your own"},
    {"dry_run", "", "print the plan as JSON and start nothing"},
    {"help", "", "show this help"},
    {"version", "", "show the version"},
  };
}

std::vector<Flag> output_flags() {
  return {
    {"log_dir", "DIR", "where logs and result.json go (default logs)"},
    {"log_max_size", "SIZE", "rotate each log at this size, such as 100M, keeping one older file"},
    {"console", "WHO", "whose output is shown: all (default), none, or a list such as trainer.0,pserver"},
    {"no_prefix", "", "drop the [trainer.0] tags"},
    {"print_config", "BOOL", "print the plan as a table (default true)"},
    {"log_level", "LEVEL", "psrun's own messages: debug, info (default), warning or error"},
  };
}

std::vector<Flag> ending_flags() {
  return {
    {"server_wait", "TIME", "how long servers get to end by themselves after the trainers (default 5)"},
    {"grace", "TIME", "from SIGTERM to SIGKILL (default 10; 30 after a stop request)"},
    {"timeout", "TIME", "limit for the whole job (default inf)"},
    {"settle", "TIME", "longest wait for the culprit when the first exit looks like a victim's (default 5)"},
    {"ready_timeout", "TIME", "fail if a process is not ready by then (default inf)"},
    {"stall_timeout", "TIME", "fail if a trainer is silent for that long (default inf)"},
    {"max_restart", "N", "restart after a failure, up to N times (default 0)", {"max_restarts"}},
    {"restart", "WHAT", "job (default), or trainer for only the failed trainer"},
  };
}

std::vector<Flag> cluster_flags() {
  return {
    {"cluster_node_ips", "A,B,C", "the job's hosts; the first leads", {"ips"}},
    {"node_ip", "HOST", "which of them this is (default: the one that is local)", {"host"}},
    {"master", "HOST:PORT", "the leader, when only its address is known"},
    {"nnodes", "N", "the number of nodes, with --master"},
    {"rank", "R", "this node's rank (default: by address)", {"node_rank"}},
    {"servers", "H:P,...", "explicit server endpoints", {"endpoints"}},
    {"workers", "H[:P],...", "explicit trainer endpoints", {"trainers"}},
    {"servers_per_node", "N", "servers on each node (default 1)"},
    {"workers_per_node", "N|gpu|cpu", "trainers on each node (default 1)", {"nproc_per_node"}},
    {"server_nodes", "LIST", "hosts, ranks or instance groups that carry servers (default all)"},
    {"worker_nodes", "LIST", "likewise for trainers"},
    {"control_port", "PORT", "the leader's health channel (default 6169)"},
    {"interface", "NAME", "the network interface whose address is advertised"},
    {"secret_file", "FILE", "the job's secret; or set PSRUN_SECRET"},
    {"join_timeout", "TIME", "how long to wait for all nodes (default 5m; 15m on SageMaker)"},
    {"node_timeout", "TIME", "silence after which a node is lost (default 30)"},
  };
}

std::vector<Flag> framework_flags() {
  return {
    {"framework", "NAME", "paddle (default), tensorflow, torch, dmlc or mpi"},
    {"gpus", "0,1", "deal these devices, or all, to the trainers; servers see none", {"devices"}},
    {"bind", "cores", "pin each process to cores of its own"},
    {"master_addr", "HOST", "torch: the leader's host"},
    {"master_port", "PORT", "torch: MASTER_PORT (default: a free port)"},
    {"standalone", "", "torch: run on this machine alone"},
    {"trainer_num", "N", "paddle: trainers on each node; makes --server_num per node"},
    {"with_gloo", "VALUE", "paddle: PADDLE_WITH_GLOO (default 0)"},
    {"gloo_port", "PORT", "paddle: the port for gloo's meeting (default: a free port)", {"http_port"}},
    {"heter_worker_num", "N;N", "paddle: heterogeneous workers in each stage"},
    {"heter_workers", "H:P,H:P;H:P", "paddle: their endpoints, stage by stage"},
    {"heter_devices", "cpu;gpu", "paddle: each stage's device type"},
    {"coordinator_num", "N", "paddle: federated coordinators"},
    {"coordinators", "H:P,...", "paddle: their endpoints"},
    {"run_mode", "ps", "paddle: only ps"},
  };
}

struct ForeignFlags {
  Strings names;
  std::string_view advice;
};

/// Flags of other launchers.
const std::vector<ForeignFlags>& foreign_flags() {
  static const std::vector<ForeignFlags> flags = {
    {{"n", "np"}, "use --worker_num for processes, or --nnodes for nodes"},
    {{"ppn", "npernode"}, "use --workers_per_node"},
    {{"hosts", "H", "f", "machinefile"}, "use --cluster_node_ips or --hostfile"},
    {{"genv", "x"}, "use --env NAME=VALUE"},
    {{"bind_to"}, "use --bind cores"},
    {{"iface"}, "use --interface"},
    {{"rdzv_endpoint"}, "use --master HOST:PORT"},
    {{"rdzv_id"}, "use --job_id"},
    {{"local_addr"}, "use --node_ip"},
    {{"module"}, "write -m MODULE in place of the program"},
    {{"selected_gpus"}, "use --gpus"},
    {{"rdzv_backend", "rdzv_conf", "sort_ip", "legacy"}, "nodes always meet over psrun's own channel"},
    {{"no_python", "run_path", "start_method"}, "only a .py program or -m runs under Python"},
    {{"monitor_interval"}, "psrun sees an exit at once"},
    {{"tee", "t", "redirects", "r", "local_ranks_filter", "log_overwrite"}, "all output is logged; --console chooses whose is shown"},
    {{"role"}, "name roles under `roles:` in a job file"},
    {{"elastic_level", "elastic_timeout", "elastic_server", "elastic_pre_hook", "scale", "force"},
     "a job keeps its size; --max_restart restarts it"},
    {{"xpus", "npus", "mlus"}, "psrun deals only NVIDIA devices, with --gpus; set others with --env"},
    {{"backend", "enable_auto_mapping", "cluster_topo_path", "rank_mapping_path", "auto_parallel_config",
      "auto_cluster_config", "auto_tuner_json", "enable_gpu_log", "use_paddlecloud"},
     "it belongs to Paddle's collective mode, and psrun runs its parameter-server mode"},
  };
  return flags;
}
// clang-format on

}  // namespace

const std::vector<FlagGroup>& flag_groups() {
  static const std::vector<FlagGroup> groups = {
      {"The job", one_machine_flags()},
      {"Output", output_flags()},
      {"Endings and recovery", ending_flags()},
      {"Several machines", cluster_flags()},
      {"Platforms", platform_flags()},
      {"Frameworks and devices", framework_flags()},
      {"", {{"fleet_node"}}},
  };
  return groups;
}

const Flag* find_flag(std::string_view name) {
  const std::string plain = replace_all(name, "-", "_");
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) {
      if (flag.name == plain || has(flag.aliases, plain)) return &flag;
    }
  }
  return nullptr;
}

std::string advice_on_unknown_flag(std::string_view name, std::string_view prefix,
                                   Strings other_names) {
  const std::string plain = replace_all(name, "-", "_");
  for (const ForeignFlags& foreign : foreign_flags()) {
    if (has(foreign.names, plain)) return cat("has no meaning in psrun: ", foreign.advice);
  }
  Strings names = std::move(other_names);
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) {
      if (group.title.empty()) continue;
      names.push_back(flag.name);
      names.insert(names.end(), flag.aliases.begin(), flag.aliases.end());
    }
  }
  const std::string near = suggestion(plain, names, prefix);
  return "is unknown." + (near.empty() ? " `psrun --help` lists the flags." : near);
}

}  // namespace psrun
