#pragma once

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

// Servers that keep their tables while one set of workers after another is timed.
class Job {
 public:
  Job(int servers, int workers)
      : self_{.trainer_count = workers,
              .endpoint = "127.0.0.1:0",
              .server_key = sdk_detail::variable("PSRUN_SERVER_KEY")} {
    self_.servers.resize(servers);
    for (self_.index = 0; self_.index < servers; ++self_.index) {
      self_.servers[self_.index] = crew_.start_server([&](const Crew::Announce& announce) {
        ps::Server server(self_);
        announce(server.endpoint());
        server.run();
      });
    }
  }

  double sum_of(const std::function<double(ps::Client&, int)>& work) {
    return crew_.sum_of(self_.trainer_count, [&](int worker) {
      self_.index = worker;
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
  Identity self_;
  Crew crew_;
};

}  // namespace psrun::bench
