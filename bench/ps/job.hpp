#pragma once

#include <filesystem>
#include <fstream>
#include <psrun/ps/client.hpp>
#include <psrun/ps/server.hpp>

#include "crew.hpp"

namespace psrun::bench {

inline double resident_bytes(pid_t pid = getpid()) {
  double pages = 0;
  std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> pages >> pages;
  return pages * getpagesize();
}

// Servers that keep their tables while one set of workers after another is timed. They and the
// workers are as on one node under psrun or, if PSRUN_SERVER_KEY is set at all, on different ones.
class Job {
 public:
  Job(int servers, int workers)
      : self_{.trainer_count = workers, .server_key = sdk_detail::variable("PSRUN_SERVER_KEY")} {
    std::string endpoints;
    std::string indices;
    for (int i = 0; i < servers; ++i) {
      self_.servers.push_back("127.0.0.1:" + std::to_string(next_port++));
      endpoints += self_.servers.back() + ",";
      indices += std::to_string(i) + ",";
    }
    if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot make " + folder_);
    std::ofstream(folder_ + "/departures").flush();
    setenv("PSRUN_HEALTH", ("ipc://" + folder_ + "/health").c_str(), 1);
    setenv("ENDPOINTS", endpoints.c_str(), 1);
    if (getenv("PSRUN_SERVER_KEY") == nullptr) setenv("PSRUN_LOCAL_SERVERS", indices.c_str(), 1);
    for (self_.index = 0; self_.index < servers; ++self_.index) {
      self_.endpoint = self_.servers[self_.index];
      crew_.start_server([&](const Crew::Announce& announce) {
        ps::Server server(self_);
        announce(server.endpoint());
        server.run();
      });
    }
  }

  ~Job() { std::filesystem::remove_all(folder_); }

  double sum_of(const std::function<double(ps::Client&, int)>& work) {
    return crew_.sum_of(self_.trainer_count, [&](int worker) {
      self_.index = worker;
      self_.name = "trainer." + std::to_string(worker);
      ps::Client client(self_);
      return work(client, worker);
    });
  }

  double servers_resident_bytes() const {
    double sum = 0;
    for (size_t i = 0; i < self_.servers.size(); ++i) sum += resident_bytes(crew_.pid(i));
    return sum;
  }

 private:
  static inline int next_port = 7000;

  Identity self_;
  std::string folder_ = "/tmp/psrun-bench-XXXXXX";
  Crew crew_;
};

}  // namespace psrun::bench
