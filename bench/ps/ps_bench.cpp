// The parameter server beside raw libzmq. docs/training-performance.md has the method and results.
//
//   ps_bench [dense|wide|narrow|latency|cores]...
#include <algorithm>
#include <numeric>
#include <zmq.hpp>

#include "job.hpp"

namespace psrun::bench {
namespace {

constexpr int kRuns = 3;
constexpr size_t kDenseFloats = 1'000'000;
constexpr size_t kTableKeys = 10'000'000;
constexpr size_t kStepKeys = 10'000;
constexpr ps::Optimizer kSgd{.rule = ps::Rule::kSgd};

std::string start_raw_server(Crew& crew, zmq::socket_type type, void (*serve)(zmq::socket_t&)) {
  return crew.start_server([&](const Crew::Announce& announce) {
    zmq::context_t context;
    zmq::socket_t socket(context, type);
    socket.set(zmq::sockopt::rcvhwm, 4);
    socket.bind("tcp://127.0.0.1:*");
    announce(socket.get(zmq::sockopt::last_endpoint));
    serve(socket);
  });
}

double raw_rate(const std::string& address, zmq::socket_type type,
                const std::function<void(zmq::socket_t&)>& step) {
  zmq::context_t context;
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::sndhwm, 4);
  socket.set(zmq::sockopt::linger, 0);
  socket.connect(address);
  return rate_of([&] { step(socket); });
}

// Two one-way streams of messages that the sender does not copy and the receiver does not read.
double raw_bytes_a_second(size_t message_bytes) {
  Crew crew;
  const auto drain = [](zmq::socket_t& socket) {
    for (zmq::message_t message; socket.recv(message);) continue;
  };
  const std::array addresses{start_raw_server(crew, zmq::socket_type::pull, drain),
                             start_raw_server(crew, zmq::socket_type::pull, drain)};
  return crew.sum_of(2, [&](int worker) {
    std::vector<char> bytes(message_bytes, 1);
    return message_bytes * raw_rate(addresses[worker], zmq::socket_type::push, [&](auto& socket) {
             socket.send(zmq::message_t(bytes.data(), bytes.size(), nullptr),
                         zmq::send_flags::none);
           });
  });
}

double raw_round_trip_us() {
  Crew crew;
  const auto address = start_raw_server(crew, zmq::socket_type::router, [](zmq::socket_t& socket) {
    for (zmq::message_t part; socket.recv(part);) {
      socket.send(part, part.more() ? zmq::send_flags::sndmore : zmq::send_flags::none);
    }
  });
  const auto ping = [](zmq::socket_t& socket) {
    zmq::message_t message("sixteen bytes...", 16);
    if (!socket.send(message, zmq::send_flags::none) || !socket.recv(message)) std::abort();
  };
  return 1e6 /
         crew.sum_of(1, [&](int) { return raw_rate(address, zmq::socket_type::dealer, ping); });
}

// Knuth's linear congruential generator, which costs next to nothing beside a request.
ps::Key random_key(uint64_t& state) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return (state >> 32) * kTableKeys >> 32;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Each run measures both, one after the other, so that both meet the same load.
void compare(const char* work, const char* unit, const std::function<double()>& ours,
             const std::function<double()>& raw, const char* raw_name = "libzmq") {
  std::vector<double> our_runs;
  std::vector<double> raw_runs;
  std::vector<double> ratios;
  for (int run = 0; run < kRuns; ++run) {
    raw_runs.push_back(raw());
    our_runs.push_back(ours());
    ratios.push_back(our_runs.back() / raw_runs.back());
  }
  std::printf("%-26s  %7.1f %s   %s %7.1f %s   ratio %.3f (%.3f to %.3f)\n", work, median(our_runs),
              unit, raw_name, median(raw_runs), unit, median(ratios), std::ranges::min(ratios),
              std::ranges::max(ratios));
}

// A step is a blocking push and a blocking pull; the values of both count.
void compare_throughput(const char* work, size_t floats, const std::function<double()>& steps) {
  compare(
      work, "MB/s", [&] { return steps() * 2 * floats * sizeof(float) / 1e6; },
      [] { return raw_bytes_a_second(kDenseFloats * sizeof(float)) / 1e6; });
}

void dense() {
  Job job(2, 2);
  const auto work = [](ps::Client& client, int) {
    const ps::Table block = client.dense("block", kDenseFloats, kSgd);
    const std::vector<float> gradients(kDenseFloats, 1);
    std::vector<float> weights(kDenseFloats);
    return rate_of([&] {
      client.push(block, gradients);
      client.pull(block, weights);
    });
  };
  compare_throughput("dense, 1M floats", kDenseFloats, [&] { return job.sum_of(work); });
}

// Fills the job's table, and returns what gives its steps a second.
std::function<double()> sparse_steps(Job& job, uint32_t width) {
  const std::vector<float> gradients(kStepKeys * width, 1);
  job.sum_of([&](ps::Client& client, int worker) {
    const ps::Table table = client.table("rows", {width, kSgd});
    std::vector<ps::Key> keys(kStepKeys);
    for (size_t first = 0; worker == 0 && first < kTableKeys; first += kStepKeys) {
      std::iota(keys.begin(), keys.end(), first);
      client.push(table, keys, gradients);
    }
    return 0.0;
  });
  const auto work = [=](ps::Client& client, int) {
    const ps::Table table = client.table("rows", {width, kSgd});
    std::vector<ps::Key> keys(kStepKeys);
    std::vector<float> weights(gradients.size());
    uint64_t stream = getpid();
    return rate_of([&] {
      for (ps::Key& key : keys) key = random_key(stream);
      client.push(table, keys, gradients);
      client.pull(table, keys, weights);
    });
  };
  return [&job, work] { return job.sum_of(work); };
}

void sparse(const char* name, uint32_t width) {
  Job job(2, 2);
  compare_throughput(name, kStepKeys * width, sparse_steps(job, width));
}

// One worker, which leaves both cores to the one server while it waits.
void cores() {
  const auto steps_with = [](const char* threads) {
    setenv("OMP_NUM_THREADS", threads, 1);
    Job job(1, 1);
    unsetenv("OMP_NUM_THREADS");
    return sparse_steps(job, 16)();
  };
  compare(
      "a server with 2 threads", "steps/s", [&] { return steps_with("2"); },
      [&] { return steps_with("1"); }, "with 1");
}

void latency() {
  Job job(1, 1);
  const auto work = [](ps::Client& client, int) {
    const ps::Table table = client.table("rows", {1, kSgd});
    const std::array<ps::Key, 1> key{7};
    std::array<float, 1> weight{1};
    client.push(table, key, weight);
    return rate_of([&] { client.pull(table, key, weight); });
  };
  compare(
      "one-key pull", "us  ", [&] { return 1e6 / job.sum_of(work); }, raw_round_trip_us);
}

}  // namespace
}  // namespace psrun::bench

int main(int argc, char** argv) {
  using namespace psrun::bench;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const auto wanted = [&](std::string_view name) {
    return argc == 1 || std::find(argv + 1, argv + argc, name) != argv + argc;
  };
  if (wanted("dense")) dense();
  if (wanted("wide")) sparse("10k keys of 10M, 16 floats", 16);
  if (wanted("narrow")) sparse("10k keys of 10M, 1 float", 1);
  if (wanted("latency")) latency();
  if (wanted("cores")) cores();
}
