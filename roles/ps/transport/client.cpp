// A client's core on ZeroMQ, and which of a trainer's processes and threads share it.
#include <psrun/ps/client.hpp>

#include <unistd.h>

#include <random>
#include <thread>
#include <utility>

#include "ps/client/driver.hpp"
#include "ps/protocol/key_map.hpp"
#include "ps/saves/manifest.hpp"
#include "ps/transport/site.hpp"
#include "ps/transport/sockets.hpp"

namespace psrun::ps {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Milliseconds kTick{50};
constexpr int kGoodbyeMs = 200;
constexpr size_t kClosingSockets = 64;  // ZeroMQ counts those that it has yet to reap.

ClientSetup setup_of(const Identity& self, const ClientOptions& options, const Site& site,
                     bool trains) {
  return {.job = site.job(),
          .placement = site.placement(),
          .trainer = trains ? site.number() : kReader,
          .life = self.restart_count,
          // All of a trainer's sessions with these servers begin on one host.
          .session = static_cast<uint64_t>(Clock::now().time_since_epoch().count()),
          .synchronous = options.mode == Mode::kSync,
          .servers_come_back = site.servers_come_back(),
          .psrun_tells_departures = site.exists(),
          .connect_timeout = options.connect_timeout};
}

class SocketDriver : public Driver {
 public:
  SocketDriver(const Identity& self, ClientSetup setup, Site site)
      : Driver(std::move(setup)),
        self_(self),
        site_(std::move(site)),
        lines_(site_.job().server_count) {
    // Outside psrun, the servers' addresses stand for the run.
    run_id = self.run_id.empty() ? token_text(table_id(packed(self.servers))) : self.run_id;
    hosts_may_go = !sdk_detail::variable("PSRUN_ELASTIC").empty();
    may_rejoin = self.restart_count > self.attempt;
    context_.set(zmq::ctxopt::max_sockets, static_cast<int>(8 * lines_.size() + kClosingSockets));
    carry_out(core_.step(Opened{}));
  }

  ~SocketDriver() override {
    bundles = false;
    for (const ClientAction& goodbye : core_.step(Closing{})) {
      const Send& send = std::get<Send>(goodbye);
      lines_[send.server]->socket.set(zmq::sockopt::linger, kGoodbyeMs);
      act(send);
    }
  }

  void step(ClientEvent event) override { carry_out(core_.step(std::move(event))); }

  void wait() override {
    if (std::exchange(bundles, false)) {
      for (const auto& line : lines_) line->flush();
    }
    Clock::time_point ticked_at = Clock::now();
    while (const auto server = core_.awaited()) {
      if (receive(*server, true)) continue;
      attend_to_all(ticked_at + kTick);
      const auto waited = std::chrono::floor<Milliseconds>(Clock::now() - ticked_at);
      if (waited < kTick) continue;
      ticked_at += waited;
      if (site_.update_placement()) step(site_.placement());
      for (const Departure& departure : site_.new_departures("pserver")) step(departure);
      // After a much longer time this process was suspended, and perhaps its servers too.
      if (core_.awaited()) step(Waited{std::min(waited, 20 * kTick)});
    }
    if (!core_.loss().empty()) lines_.clear();
    while (lent_.use_count() > 1) std::this_thread::yield();
  }

  Frame lend(Bytes bytes) override { return {lent_, bytes}; }
  void warn(const std::string& text) override { tell_user(self_, text); }

  uint64_t random_number() override {
    std::random_device device;
    return std::uniform_int_distribution<uint64_t>()(device);
  }

  void step_down() override {
    site_.release_trainer();
    stepped_down_ = true;
  }

  // Whether a new client of this process is to share it.
  bool speaks_for(const Identity& self) const {
    return owner_ == getpid() && !stepped_down_ && self.index == self_.index &&
           self.servers == self_.servers && self.job_id == self_.job_id &&
           self.server_key == self_.server_key;
  }

 private:
  void carry_out(const ClientActions& actions) {
    for (const ClientAction& action : actions) {
      std::visit([this](const auto& request) { act(request); }, action);
    }
  }

  void act(const Dial& dial) {
    const ServerAddress& address = core_.placement().servers.at(dial.process);
    lines_[dial.server] = line_to(context_, site_, dial.process, address, self_.server_key);
  }

  void act(const Send& send) {
    lines_[send.server]->add(send.request);
    if (!bundles) lines_[send.server]->flush();
  }

  void act(const Warn& warning) { warn(warning.text); }

  bool receive(uint32_t server, bool patient) {
    Line& line = *lines_[server];
    const auto part = receive_frame(line.socket, patient);
    if (!part) return false;
    const bool is_shared = line.shared && SharedMemory::is_ticket(part->frame);
    step(Received{server, is_shared ? line.shared->take(part->frame).head : part->frame});
    return true;
  }

  void attend_to_all(Clock::time_point deadline) {
    std::vector<zmq_pollitem_t> items;
    for (const auto& line : lines_) {
      items.push_back({line->socket.handle(), 0, ZMQ_POLLIN, 0});
      items.push_back({line->monitor.handle(), 0, ZMQ_POLLIN, 0});
    }
    poll_sockets(items, std::max(std::chrono::ceil<Milliseconds>(deadline - Clock::now()), {}));
    for (uint32_t server = 0; server < lines_.size(); ++server) {
      while (items[2 * server].revents != 0 && receive(server, false)) continue;
      if (items[2 * server + 1].revents == 0) continue;
      while (const auto connected = lines_[server]->next_event()) {
        *connected ? step(Connected{server}) : step(Disconnected{server});
      }
    }
  }

  const Identity self_;
  const pid_t owner_ = getpid();
  Site site_;
  std::atomic<bool> stepped_down_ = false;
  std::shared_ptr<void> lent_ = std::make_shared<char>();  // Each lent frame has a share in it.
  zmq::context_t context_;
  std::vector<std::unique_ptr<Line>> lines_;
};

std::shared_ptr<Driver> driver_for(const Identity& self, const ClientOptions& options) {
  if (self.servers.empty()) throw Error("the job has no server: give psrun --server_num 1 or more");
  static std::mutex mutex;
  static std::vector<std::weak_ptr<SocketDriver>> trainers;
  const std::lock_guard lock(mutex);
  std::erase_if(trainers, [](const auto& each) { return each.expired(); });
  const bool may_train = !options.read_only && (self.role == "trainer" || self.role.empty());
  for (const auto& each : trainers) {
    const auto open = each.lock();
    if (!may_train || !open || !open->speaks_for(self)) continue;
    if (open->synchronous == (options.mode == Mode::kSync)) return open;
    throw Error("this process has a client open in the other mode");
  }
  Site site(self);
  const bool trains = may_train && site.claim_trainer();
  ClientSetup setup = setup_of(self, options, site, trains);
  auto driver = std::make_shared<SocketDriver>(self, std::move(setup), std::move(site));
  if (trains) trainers.push_back(driver);
  return driver;
}

}  // namespace

Client::Client(const Identity& self, const ClientOptions& options)
    : Client(driver_for(self, options)) {}

}  // namespace psrun::ps
