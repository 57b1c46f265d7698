#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <future>
#include <psrun/ps/client.hpp>
#include <psrun/ps/server.hpp>

#include "ps/table/local_table.hpp"

namespace psrun::ps {

using Floats = std::vector<float>;
using Keys = std::vector<Key>;
using Doubles = std::vector<double>;

// With this, a weight is minus the sum of what was pushed.
constexpr Optimizer kSubtract{.rule = Rule::kSgd, .learning_rate = 1};

template <typename Expected = Error>
testing::AssertionResult throws(const char* text, const std::function<void()>& call) {
  try {
    call();
  } catch (const Expected& error) {
    return testing::AssertionResult(std::strstr(error.what(), text) != nullptr) << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

template <typename Call>
auto meanwhile(Call call) {
  return std::async(std::launch::async, call);
}

// Real servers on loopback, each on a thread.
class Job {
 public:
  Job(int servers, int trainers, const std::string& key = "")
      : self_{.trainer_count = trainers, .job_id = "job", .server_key = key} {
    self_.endpoint = "127.0.0.1:0";
    self_.servers.resize(servers);
    for (self_.index = 0; self_.index < servers; ++self_.index) {
      auto server = std::make_unique<Server>(self_);
      self_.servers[self_.index] = server->endpoint();
      running_.push_back(
          meanwhile([server = server.release()] { std::unique_ptr<Server>(server)->run(); }));
    }
  }

  ~Job() {
    if (running_.empty()) return;
    std::vector<std::unique_ptr<Client>> clients(self_.trainer_count);
    for (size_t i = 0; i < clients.size(); ++i) clients[i] = std::make_unique<Client>(trainer(i));
    for (const auto& client : clients) client->finish();
  }

  Identity trainer(int index) const {
    Identity self = self_;
    self.index = index;
    return self;
  }

  void wait_for_the_servers_to_end() { running_.clear(); }

 private:
  Identity self_;
  std::vector<std::future<void>> running_;
};

// As a server does it. Says whether the push was kept.
inline bool push(LocalTable& table, const Keys& keys, const Floats& gradients) {
  Update update(table, keys, gradients.data());
  const bool finite = update.magnitude() != Magnitude::kNotFinite;
  finite ? update.keep() : update.revert();
  return finite;
}

inline Floats pulled(const LocalTable& table, const Keys& keys) {
  Floats weights(keys.size() * table.declared.spec.width, NAN);
  table.rows.pull(keys, weights.data());
  return weights;
}

inline Floats pulled(Client& client, const Table& table, const Keys& keys) {
  Floats weights(keys.size() * table.spec.width, NAN);
  client.pull(table, keys, weights);
  return weights;
}

}  // namespace psrun::ps
