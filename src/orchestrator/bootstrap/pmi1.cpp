#include "orchestrator/bootstrap/pmi1.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMaxKeyBytes = 64;
constexpr std::size_t kMaxValueBytes = 1024;

/// What may be put between two barriers. In hex, a node's part must fit into one report, and all
/// of it into one directive.
constexpr std::size_t kMaxFenceBytesOfNode = 1 << 20;
constexpr std::size_t kMaxFenceBytes = 24 << 20;

std::map<std::string, std::string> parse_fields(std::string_view line) {
  std::map<std::string, std::string> fields;
  for (line = trim(line); !line.empty();) {
    // A value comes last and may hold blanks.
    const std::size_t end = line.starts_with("value=") ? line.size() : line.find(' ');
    const std::string_view field = line.substr(0, end);
    if (const std::size_t equals = field.find('='); equals != std::string_view::npos) {
      fields.emplace(field.substr(0, equals), field.substr(equals + 1));
    }
    line = trim(line.substr(field.size()));
  }
  return fields;
}

/// Which ranks share a node, as blocks of (first node, nodes, ranks on each).
std::string process_mapping(const Plan& plan) {
  struct Block {
    int first_node, nodes, ranks;
  };
  std::map<int, int> node_numbers;  // MPICH wants them without gaps.
  std::vector<Block> blocks;
  std::vector<int> nodes;  // By rank.
  for (const PlannedProcess& process : plan.processes) {
    if (process.world_rank) nodes.push_back(process.node);
  }
  for (int rank = 0, end = 0; rank < plan.world_size; rank = end) {
    const int node = nodes[rank];
    while (end < plan.world_size && nodes[end] == node) ++end;
    const int number = node_numbers.emplace(node, node_numbers.size()).first->second;
    Block* last = blocks.empty() ? nullptr : &blocks.back();
    if (last != nullptr && last->ranks == end - rank && last->first_node + last->nodes == number) {
      ++last->nodes;
    } else {
      blocks.push_back({number, 1, end - rank});
    }
  }
  std::string text = "(vector";
  for (const Block& block : blocks) {
    text += cat(",(", block.first_node, ",", block.nodes, ",", block.ranks, ")");
  }
  return text + ")";
}

}  // namespace

Pmi1::Pmi1(const Plan& plan, int rank, std::string name)
    : name_(std::move(name)),
      size_(plan.world_size),
      local_ranks_(plan.local_world_sizes[rank]),
      fence_limit_(std::min(kMaxFenceBytesOfNode, kMaxFenceBytes / plan.roster.size())) {
  // Without the key, MPICH works the mapping out by itself.
  if (std::string mapping = process_mapping(plan); mapping.size() < kMaxValueBytes) {
    store_["PMI_process_mapping"] = std::move(mapping);
  }
}

std::optional<reason::Aborted> Pmi1::handle(ProcessId process, std::string_view line,
                                            Actions& out) {
  Fields request = parse_fields(line);
  const std::string& command = request["cmd"];
  used_ = true;
  std::string reply;
  if (command == "init") {
    const int code = request["pmi_version"] == "1" ? 0 : -1;
    reply = cat("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=", code);
  } else if (command == "get_maxes") {
    reply = cat("cmd=maxes kvsname_max=256 keylen_max=", kMaxKeyBytes,
                " vallen_max=", kMaxValueBytes, " rc=0");
  } else if (command == "get_appnum") {
    reply = "cmd=appnum appnum=0 rc=0";
  } else if (command == "get_universe_size") {
    reply = cat("cmd=universe_size size=", size_, " rc=0");
  } else if (command == "get_my_kvsname") {
    reply = cat("cmd=my_kvsname kvsname=", name_, " rc=0");
  } else if (command == "put") {
    reply = put(request);
  } else if (command == "get") {
    reply = get(request["key"]);
  } else if (command == "barrier_in") {
    waiting_.insert(process);
  } else if (command == "finalize") {
    finalized_.insert(process);
    reply = "cmd=finalize_ack rc=0";
  } else if (command == "abort") {
    return reason::Aborted{"MPI_Abort",
                           static_cast<int>(parse_integer(request["exitcode"]).value_or(1) & 0xFF)};
  } else if (command == "pmix_finalize") {
    finalized_.insert(process);
  } else if (command == "pmix_fence") {
    if (request["value"].size() > fence_limit_) {
      const std::size_t kibibytes = fence_limit_ / 2 >> 10;  // The value is in hex.
      return reason::Aborted{cat("PMIx_Fence with over ", kibibytes, " KiB, and so fails"), 1};
    }
    unshared_[cat("pmix.", process)] = request["value"];
    sidecar_waits_ = true;
  } else if (line == "endcmd") {
    reply = "cmd=spawn_result rc=-1";
  } else if (!command.empty() && command != "pmix_init") {
    reply = cat("cmd=", replace_all(command, "_name", ""), "_result rc=-1 msg=not_supported");
  }
  if (!reply.empty()) out.emplace_back(action::BootstrapReply{process, std::move(reply)});
  return std::nullopt;
}

std::string Pmi1::put(Fields& request) {
  const std::string& key = request["key"];
  const std::string& value = request["value"];
  const std::size_t bytes = unshared_bytes_ + key.size() + value.size() + 8;
  if (key.empty() || key.size() > kMaxKeyBytes || value.size() > kMaxValueBytes ||
      bytes > fence_limit_) {
    return "cmd=put_result rc=-1 msg=over_the_limit";
  }
  unshared_bytes_ = bytes;
  store_[key] = unshared_[key] = value;
  return "cmd=put_result rc=0 msg=success";
}

std::string Pmi1::get(const std::string& key) const {
  const auto found = store_.find(key);
  if (found == store_.end()) return "cmd=get_result rc=-1 msg=key_not_found value=unknown";
  return "cmd=get_result rc=0 msg=success value=" + found->second;
}

void Pmi1::pass(const Fence& fence, Actions& out) {
  if (fence.epoch <= passed_) return;
  passed_ = fence.epoch;
  if (std::exchange(sidecar_waits_, false)) {
    std::string all;
    for (const auto& [key, value] : fence.entries) all += key.starts_with("pmix.") ? value : "";
    out.emplace_back(action::BootstrapReply{kNoProcess, std::move(all), true});
  } else {
    for (const auto& [key, value] : fence.entries) store_[key] = value;
  }
  unshared_.clear();
  unshared_bytes_ = 0;
  for (const ProcessId process : std::exchange(waiting_, {})) {
    out.emplace_back(action::BootstrapReply{process, "cmd=barrier_out rc=0"});
  }
}

std::optional<Fence> Pmi1::waiting_fence() const {
  if (!all_waiting()) return std::nullopt;
  return Fence{passed_ + 1, {unshared_.begin(), unshared_.end()}};
}

}  // namespace psrun
