// Runs servers and workers as separate processes on loopback, and adds up the workers' rates.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace psrun::bench {

// Calls `step` for a while, after a warm-up, and returns its calls a second.
inline double rate_of(const std::function<void()>& step) {
  const auto run_for = [&](double seconds) {
    const auto start = std::chrono::steady_clock::now();
    std::chrono::duration<double> spent{};
    double calls = 0;
    for (; spent.count() < seconds; spent = std::chrono::steady_clock::now() - start, ++calls)
      step();
    return calls / spent.count();
  };
  run_for(0.1);
  return run_for(0.7);
}

class Crew {
 public:
  using Announce = std::function<void(const std::string& endpoint)>;

  Crew() = default;
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    for (const pid_t pid : pids_) kill(pid, SIGKILL);
    for (const pid_t pid : pids_) waitpid(pid, nullptr, 0);
  }

  // Starts a process and returns the endpoint that it announces.
  std::string start_server(const std::function<void(const Announce&)>& serve) {
    return answer(start(serve));
  }

  pid_t pid(size_t started_as) const { return pids_.at(started_as); }

  // Runs work(0), work(1)... at once, and returns the sum of their results.
  double sum_of(int workers, const std::function<double(int)>& work) {
    std::vector<int> pipes(workers);
    for (int i = 0; i < workers; ++i) {
      pipes[i] = start([&](const Announce& tell) { tell(std::to_string(work(i))); });
    }
    double sum = 0;
    for (const int pipe : pipes) sum += std::stod(answer(pipe));
    // A trainer's next process may train only once the last has ended.
    for (; workers > 0; --workers, pids_.pop_back()) waitpid(pids_.back(), nullptr, 0);
    return sum;
  }

 private:
  int start(const std::function<void(const Announce&)>& body) {
    std::array<int, 2> ends{};
    const pid_t pid = pipe(ends.data()) == 0 ? fork() : -1;
    if (pid < 0) throw std::runtime_error("cannot start a process");
    if (pid == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      body([&](const std::string& text) { dprintf(ends[1], "%s", text.c_str()); });
      _exit(0);
    }
    pids_.push_back(pid);
    close(ends[1]);
    return ends[0];
  }

  static std::string answer(int pipe) {
    std::array<char, 256> text{};
    const ssize_t size = read(pipe, text.data(), text.size());
    close(pipe);
    if (size <= 0) throw std::runtime_error("a process ended without an answer");
    return {text.data(), static_cast<size_t>(size)};
  }

  std::vector<pid_t> pids_;
};

}  // namespace psrun::bench
