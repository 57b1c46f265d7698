#include "ps/core/invariant.hpp"
#include "ps/saves/file_steps.hpp"
#include "ps_sim/job.hpp"

namespace psrun::ps::sim {
namespace {

constexpr Time kTick = 250;
constexpr Time kLongWait = 45 * kSecond;

ClientSetup client_setup(const Job& job, uint32_t trainer, int life) {
  return {.job = job.shape(),
          .placement = job.placement(),
          .trainer = trainer,
          .life = life,
          .session = static_cast<uint64_t>(job.world.now()) + 1,
          .synchronous = job.setup.synchronous,
          .servers_come_back = job.setup.restarts_servers,
          .psrun_tells_departures = true,
          .connect_timeout = std::chrono::minutes(2)};
}

}  // namespace

Process::Process(Job& job, std::string process_name, uint32_t process_index, int process_life)
    : name(std::move(process_name) + "." + std::to_string(process_index)),
      index(process_index),
      life(process_life),
      job_(job),
      world_(job.world) {}

void Process::post(Time delay, std::function<void()> work) {
  world_.after(delay, [this, work = std::move(work)] {
    inbox_.push_back(work);
    work_off();
  });
}

void Process::work_off() {
  while (alive && !busy_ && !inbox_.empty()) {
    if (job_.stopped.empty() && world_.dice.one_in(job_.setup.faults.long_stop)) {
      stopped_until_ = world_.now() + stop_for_long();
    }
    if (const Time until = std::max(stopped_until_, job_.frozen_until); until > world_.now()) {
      if (!std::exchange(will_wake_, true)) world_.at(until, [this] { wake(); });
      return;
    }
    const auto work = std::move(inbox_.front());
    inbox_.pop_front();
    work();
  }
}

void Process::wake() {
  will_wake_ = false;
  work_off();
}

// Longer than any time limit.
Time Process::stop_for_long() {
  world_.tell(name + " stands still");
  job_.stopped = name;
  return 3 * kMinute;
}

ServerProcess::ServerProcess(Job& job, uint32_t server, int its_life)
    : Process(job, "pserver", server, its_life),
      host_({job.shape(), server, its_life, its_life == 0, job.setup.restarts_servers, 1,
             job.journals[server]}),
      ready_(its_life == 0 || job.setup.slots > 0) {}

void ServerProcess::tick() {
  post(100, [this] {
    step(Tick{});
    tick();
  });
}

void ServerProcess::step(HostEvent event) {
  if (const auto* asked = std::get_if<Requested>(&event); asked && world_.tells_story()) {
    const Header& header = asked->request.header();
    std::printf("         %s gets op %d, number %d, on %s\n", name.c_str(),
                static_cast<int>(header.op), static_cast<int>(header.sequence),
                asked->route.c_str());
  }
  const uint64_t reported = job_.reported_loss;
  HostActions actions;
  try {
    actions = host_.step(std::move(event));
  } catch (const BrokenInvariant& broken) {
    world_.object(name + " " + broken.what());
  }
  for (const HostAction& action : actions) {
    if (world_.dice.one_in(job_.setup.faults.server_kill)) {
      job_.kill(*this);
      const auto* note = std::get_if<RememberFor>(&action);
      if (!alive && note != nullptr && !note->batch.afresh) {
        const std::string& bytes = note->batch.bytes;
        job_.journals[index][note->slot] += bytes.substr(0, world_.dice.number() % bytes.size());
      }
    }
    if (!alive) {
      job_.reported_loss = reported;  // Its next life tells of the same loss again.
      return;
    }
    std::visit([this](const auto& request) { act(request); }, action);
  }
}

void ServerProcess::kill() {
  alive = false;
  disk_work_.reset();
}

void ServerProcess::act(const RememberFor& note) {
  std::string& journal = job_.journals[index][note.slot];
  if (note.batch.afresh) journal.clear();
  journal += note.batch.bytes;
}

// A connection between servers is made again at once, but has lost what was on its way.
void ServerProcess::act(const SendToPeer& order) {
  ServerProcess* peer = job_.servers[order.server];
  if (world_.dice.one_in(4 * job_.setup.faults.reset)) return;
  Time& next = next_to_peer_[order.server];
  do {
    next = std::max(next, world_.now() + world_.dice.between(0, world_.dice.one_in(40) ? 300 : 3));
    peer->post(next - world_.now(), [peer, message = order.message] { peer->step(message); });
  } while (world_.dice.one_in(job_.setup.faults.repeat));
}

void ServerProcess::act(const Copied& copied) {
  world_.after(world_.dice.between(0, 100), [this, copied] { job_.take(copied); });
}

void ServerProcess::act(const Reply& reply) {
  if (!connections.contains(reply.route)) return;
  const auto connection = connections[reply.route];
  job_.carry(connection, false, [&](Time delay) {
    connection->trainer->hear(delay, connection, Received{connection->server, reply.frame});
  });
}

void ServerProcess::act(const DiskWork& work) {
  disk_queue_.push_back(work);
  if (!busy_) begin_on_disk();
}

void ServerProcess::begin_on_disk() {
  const DiskWork work = disk_queue_.front();
  world_.tell(name + " begins step " + std::to_string(static_cast<int>(work.order.step)) + " on " +
              work.order.save.name);
  const bool writes = work.order.step == FileStep::kWrite;
  const auto pause = [this, writes] {
    const Faults& faults = job_.setup.faults;
    disk_pause_ = world_.dice.one_in(faults.slow_disk) ? world_.dice.between(1, 300) : 0;
    if (writes && job_.stopped.empty() && world_.dice.one_in(faults.stuck_disk)) {
      job_.stuck_on_disk = true;
      disk_pause_ = stop_for_long();
    }
    dies_on_disk_ = world_.dice.one_in(faults.server_kill);
    if (disk_pause_ > 0 || dies_on_disk_) disk_work_->pause();
  };
  busy_ = true;
  disk_work_ = std::make_unique<Fiber>([this, work, pause] {
    MemoryDisk disk(*job_.setup.volumes[index % job_.setup.volumes.size()], pause);
    disk_result_ = perform(disk, work);
  });
  world_.after(0, [this] { work_on_disk(); });
}

void ServerProcess::work_on_disk() {
  if (!alive) return;
  if (job_.frozen_until > world_.now()) {
    return world_.at(job_.frozen_until, [this] { work_on_disk(); });
  }
  disk_work_->resume();
  if (!disk_work_->ended()) {
    if (dies_on_disk_) job_.kill(*this);
    return world_.after(disk_pause_, [this] { work_on_disk(); });
  }
  if (disk_result_.answer.status != Status::kOk)
    world_.tell(name + ": " + disk_result_.answer.result);
  const uint32_t slot = disk_queue_.front().seat.server;
  disk_queue_.pop_front();
  step(DiskDone{slot, std::move(disk_result_)});
  if (alive && !disk_queue_.empty()) return begin_on_disk();
  busy_ = false;
  work_off();
}

void ServerProcess::act(const Say& say) {
  world_.tell(name + " " + say.text);
  ready_ = true;
  ++job_.comebacks;
  const size_t figure = say.text.rfind("; ");
  if (figure != std::string::npos) job_.reported_loss += std::stoull(say.text.substr(figure + 2));
}

void ServerProcess::act(const Fail& failure) { job_.end("fails: " + name + " " + failure.text); }

TrainerProcess::TrainerProcess(Job& job, uint32_t trainer, int its_life)
    : Process(job, "trainer", trainer, its_life),
      Driver(client_setup(job, trainer, its_life)),
      lines_(job.shape().server_count),
      fiber_(std::make_unique<Fiber>([this] { run_script(); })) {
  run_id = job.setup.run_id;
  may_rejoin = life > 0;
  post(world_.dice.between(0, 50), [this] { fiber_->resume(); });
}

void TrainerProcess::run_script() {
  try {
    // It may have no data, or fail before it connects.
    if (world_.dice.one_in(job_.setup.faults.trainer_kill)) sleep_and_die();
    step(Opened{});
    Client client(std::shared_ptr<Driver>(this, [](Driver*) {}));
    job_.setup.script(client, *this);
    world_.after(0, [this] { job_.exit(*this, true); });
  } catch (const Error& error) {
    job_.end("fails: " + name + ": " + error.what());
  }
}

void TrainerProcess::sleep_and_die() {
  world_.after(0, [this] { job_.exit(*this, false); });
  sleep(1);
}

void TrainerProcess::kill() {
  alive = false;
  fiber_.reset();
}

void TrainerProcess::step(ClientEvent event) {
  if (!alive) return;
  for (const ClientAction& action : core_.step(std::move(event))) {
    std::visit([this](const auto& request) { act(request); }, action);
  }
}

// Like the real client, it attends to its sockets only while it waits.
void TrainerProcess::wait() {
  if (!core_.awaited()) return;
  if (world_.dice.one_in(job_.setup.faults.trainer_kill)) {
    world_.after(world_.dice.between(0, 5), [this] { job_.exit(*this, false); });
  }
  waiting_ = true;
  waited_ = 0;
  post(0, [this] { take_events(); });
  post(kTick, [this, wait = ++waits_] { tick(wait); });
  fiber_->pause();
}

void TrainerProcess::sleep(Time time) {
  post(time, [this] { fiber_->resume(); });
  fiber_->pause();
}

void TrainerProcess::tick(uint64_t wait) {
  if (!waiting_ || wait != waits_) return;
  waits_long |= (waited_ += kTick) > kLongWait;
  post(kTick, [this, wait] { tick(wait); });
  events_.emplace_back(nullptr, Waited{Milliseconds(kTick)});
  take_events();
}

void TrainerProcess::hear(Time delay, const std::shared_ptr<Connection>& over,
                          const ClientEvent& event) {
  post(delay, [this, over, event] {
    events_.emplace_back(over, event);
    take_events();
  });
}

void TrainerProcess::hear_of(const Departure& departure) {
  hear(world_.dice.between(0, 50), nullptr, departure);
}

void TrainerProcess::take_events() {
  while (waiting_ && core_.awaited() && !events_.empty()) {
    auto [over, event] = std::move(events_.front());
    events_.pop_front();
    if (!over || over == lines_[over->server]) step(std::move(event));
  }
  if (!waiting_ || core_.awaited()) return;
  waiting_ = false;
  fiber_->resume();
}

void TrainerProcess::warn(const std::string& text) {
  world_.tell(name + " " + text);
  job_.warnings.push_back(text);
}

void TrainerProcess::act(const Dial& dial) {
  lines_[dial.server] =
      std::make_shared<Connection>(Connection{new_route(), this, dial.server, dial.process});
}

Route TrainerProcess::new_route() {
  return name + "/" + std::to_string(life) + "/" + std::to_string(++routes_);
}

void TrainerProcess::act(const Send& send) {
  auto connection = lines_[send.server];
  if (connection->peer == nullptr) return connect(connection, send.request);
  // ZeroMQ connects again by itself, and what is sent then comes after a gap, without a hello.
  if (connection->broken) {
    ServerProcess* peer = job_.servers[connection->process];
    connection = std::make_shared<Connection>(
        Connection{new_route(), this, send.server, connection->process, peer});
  }
  job_.carry(connection, true, [&](Time delay) {
    connection->peer->post(delay, [connection, request = send.request] {
      connection->peer->step(Requested{connection->route, request});
    });
  });
}

void TrainerProcess::connect(const std::shared_ptr<Connection>& connection, const Request& hello) {
  if (!alive || connection != lines_[connection->server]) return;
  ServerProcess* server = job_.servers[connection->process];
  if (!server->alive) return world_.after(100, [=, this] { connect(connection, hello); });
  connection->peer = server;
  server->connections[connection->route] = connection;
  step(Connected{connection->server});
  act(Send{connection->server, hello});
}

}  // namespace psrun::ps::sim
