// Serves PMIx, which Open MPI needs, to one node's ranks. Fences between nodes go through psrun.
//
//   psrun-pmix NAMESPACE FOLDER OWN_HOST HOST RANKS [HOST RANKS]...

#include <pmix.h>
#include <pmix_server.h>
#include <unistd.h>

#include <boost/algorithm/hex.hpp>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <mutex>

#include "base/files.hpp"

namespace psrun {
namespace {

constexpr int kPsrun = 3;

/// More than psrun accepts, so what is cut short here is refused there without being read whole.
constexpr std::size_t kMostBytesPassedOn = 1 << 20;

/// What libpmix's thread shares with the main one.
struct {
  std::mutex mutex;
  std::uint32_t world_size = 0;
  std::string first_rank;
  pmix_modex_cbfunc_t on_fence_passed = nullptr;
  void* fence = nullptr;
} shared;

void say(const std::string& line) {
  const std::lock_guard lock(shared.mutex);
  write_all(kPsrun, line + "\n");
}

void check(pmix_status_t status, const char* call) {
  if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED)
    throw std::runtime_error(cat(call, ": ", PMIx_Error_string(status)));
}

struct Infos : std::vector<pmix_info_t> {
  Infos() = default;
  Infos(const Infos&) = delete;
  ~Infos() {
    for (pmix_info_t& info : *this) PMIX_INFO_DESTRUCT(&info);
  }
  void add(const char* key, const void* value, pmix_data_type_t type) {
    pmix_info_t& info = emplace_back();
    PMIX_INFO_LOAD(&info, key, value, type);
  }
  void add(const char* key, const std::string& text) { add(key, text.c_str(), PMIX_STRING); }
  void add(const char* key, std::uint32_t number) { add(key, &number, PMIX_UINT32); }
};

pmix_server_module_t callbacks() {
  pmix_server_module_t module{};
  module.client_connected = [](const pmix_proc_t* client, auto...) -> pmix_status_t {
    say(cat("from ", client->rank, " cmd=pmix_init"));
    return PMIX_OPERATION_SUCCEEDED;
  };
  module.client_finalized = [](const pmix_proc_t* client, auto...) -> pmix_status_t {
    say(cat("from ", client->rank, " cmd=pmix_finalize"));
    return PMIX_OPERATION_SUCCEEDED;
  };
  // Never answered: the rank waits until psrun stops it, so that no peer fails first.
  module.abort = [](const pmix_proc_t* client, void*, int status, auto...) -> pmix_status_t {
    say(cat("from ", client->rank, " cmd=abort exitcode=", status));
    return PMIX_SUCCESS;
  };
  module.fence_nb = [](const pmix_proc_t* members, std::size_t count, const pmix_info_t*,
                       std::size_t, char* data, std::size_t size, pmix_modex_cbfunc_t on_passed,
                       void* fence) -> pmix_status_t {
    {
      const std::lock_guard lock(shared.mutex);
      const bool everyone = members->rank == PMIX_RANK_WILDCARD || count == shared.world_size;
      if (!everyone || shared.fence != nullptr) return PMIX_ERR_NOT_SUPPORTED;
      shared.on_fence_passed = on_passed;
      shared.fence = fence;
    }
    const std::string bytes(data, data + std::min(size, kMostBytesPassedOn));
    say(cat("from ", shared.first_rank, " cmd=pmix_fence value=", boost::algorithm::hex(bytes)));
    return PMIX_SUCCESS;
  };
  return module;
}

/// psrun's only message is what all nodes brought to a fence.
void pass_fences() {
  ::dup2(kPsrun, STDIN_FILENO);
  for (std::string line; std::getline(std::cin, line);) {
    auto* data = new std::string(boost::algorithm::unhex(line));
    const std::lock_guard lock(shared.mutex);
    shared.on_fence_passed(
        PMIX_SUCCESS, data->data(), data->size(), std::exchange(shared.fence, nullptr),
        [](void* used) { delete static_cast<std::string*>(used); }, data);
  }
}

void register_world(const Strings& words, const Strings& own_ranks) {
  Strings hosts;
  Strings ranks;
  for (std::size_t i = 3; i + 1 < words.size(); i += 2) {
    hosts.push_back(words[i]);
    ranks.push_back(words[i + 1]);
    shared.world_size += split(ranks.back(), ',').size();
  }
  Infos world;
  for (const char* key : {PMIX_UNIV_SIZE, PMIX_JOB_SIZE, PMIX_MAX_PROCS})
    world.add(key, shared.world_size);
  world.add(PMIX_JOBID, words[0]);
  world.add(PMIX_TMPDIR, words[1]);
  world.add(PMIX_NSDIR, words[1]);
  world.add(PMIX_JOB_NUM_APPS, 1);
  world.add(PMIX_APPNUM, 0U);
  world.add(PMIX_NODE_MAP, join(hosts, ","));
  world.add(PMIX_PROC_MAP, join(ranks, ";"));
  world.add(PMIX_LOCAL_PEERS, join(own_ranks, ","));
  world.add(PMIX_LOCAL_SIZE, own_ranks.size());
  pmix_proc_t all;
  PMIX_LOAD_PROCID(&all, words[0].c_str(), PMIX_RANK_WILDCARD);
  check(PMIx_server_register_nspace(all.nspace, static_cast<int>(own_ranks.size()), world.data(),
                                    world.size(), nullptr, nullptr),
        "PMIx_server_register_nspace");
}

void register_rank(const std::string& name_space, const std::string& rank) {
  pmix_proc_t client;
  PMIX_LOAD_PROCID(&client, name_space.c_str(), std::stoi(rank));
  check(PMIx_server_register_client(&client, ::geteuid(), ::getegid(), nullptr, nullptr, nullptr),
        "PMIx_server_register_client");
  char** variables = nullptr;
  check(PMIx_server_setup_fork(&client, &variables), "PMIx_server_setup_fork");
  for (char** each = variables; *each != nullptr; ++each) {
    const std::string_view variable = *each;
    say(cat("env ", rank, " ", variable));
    if (variable.starts_with("PMIX_SERVER_URI2=")) say(cat("port ", split(variable, ':').back()));
  }
  PMIX_ARGV_FREE(variables);
}

void serve(const Strings& words) {
  const Strings own_ranks = split(*(std::find(words.begin() + 3, words.end(), words[2]) + 1), ',');
  shared.first_rank = own_ranks.front();
  std::filesystem::create_directories(words[1]);
  Infos server;
  server.add(PMIX_HOSTNAME, words[2]);
  server.add(PMIX_SERVER_TMPDIR, words[1]);
  server.add(PMIX_SYSTEM_TMPDIR, words[1]);
  pmix_server_module_t module = callbacks();
  check(PMIx_server_init(&module, server.data(), server.size()), "PMIx_server_init");
  register_world(words, own_ranks);
  for (const std::string& rank : own_ranks) register_rank(words[0], rank);

  // A killed rank would leave its shared memory behind.
  std::string memory = "/dev/shm/psrun-XXXXXX";
  if (::mkdtemp(memory.data()) == nullptr) memory = words[1];
  for (const char* part : {"btl_vader", "btl_sm", "osc_sm", "osc_rdma"})
    say(cat("env * OMPI_MCA_", part, "_backing_directory=", memory));
  say("env * OMPI_MCA_schizo=ompi");     // Or Open MPI 4 takes each rank for a singleton.
  say("env * MPIR_CVAR_PMI_VERSION=1");  // Or MPICH 5 refuses to choose between the two.
  say("ready");
  pass_fences();
  std::filesystem::remove_all(memory);
}

}  // namespace
}  // namespace psrun

int main(int argc, char** argv) {
  // A scheduler signals every process, and the ranks need the server while they save.
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGPIPE})
    std::signal(signal, SIG_IGN);
  int status = 0;
  try {
    if (argc < 6) throw std::runtime_error("only psrun starts this program");
    psrun::serve({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    status = 1;
  }
  // libpmix's thread still runs, and its files go with psrun's private folder.
  std::_Exit(status);
}
