#include "ps_sim/job.hpp"

#include <gtest/gtest.h>
#include <sched.h>

#include "ps/protocol/slot_map.hpp"

namespace psrun::ps::sim {
namespace {

constexpr int kMostKills = 4;

uint64_t setting(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : fallback;
}

}  // namespace

Job::Job(World& its_world, JobSetup its_setup)
    : world(its_world),
      setup(std::move(its_setup)),
      servers(setup.servers),
      journals(setup.servers),
      trainers_(setup.trainers) {
  for (uint32_t i = 0; i < setup.servers; ++i) start_server(i, 0);
  for (uint32_t i = 0; i < setup.trainers; ++i) start_trainer(i, 0);
}

Job::~Job() {
  for (const auto& process : processes_) process->kill();
}

JobShape Job::shape() const {
  return {table_id(setup.run_id), setup.attempt, setup.trainers, setup.servers};
}

void Job::start_server(uint32_t index, int life) {
  if (ended()) return;
  processes_.push_back(std::make_unique<ServerProcess>(*this, index, life));
  auto* server = servers[index] = static_cast<ServerProcess*>(processes_.back().get());
  if (life > 0) server->post(0, [=, this] { server->step(CameBack{journals[index]}); });
  for (const Departure& departure : departures_) tell_server(*server, departure);
}

void Job::start_trainer(uint32_t index, int life) {
  if (ended()) return;
  auto trainer = std::make_unique<TrainerProcess>(*this, index, life);
  trainers_[index] = trainer.get();
  for (const Departure& departure : server_departures_) trainer->hear_of(departure);
  processes_.push_back(std::move(trainer));
}

// The word may come after the trainer's next life has connected.
void Job::tell_server(ServerProcess& server, const Departure& departure) {
  const Time delay = world.dice.between(0, world.dice.one_in(4) ? 900 : 20);
  server.post(delay, [&server, departure] { server.step(departure); });
}

void Job::end(const std::string& how) {
  if (ended()) return;
  world.tell("job " + setup.run_id + std::to_string(setup.attempt) + " " + how);
  ending = how;
  for (const auto& process : processes_) process->alive = false;
}

void Job::kill(ServerProcess& server) {
  if (!server.alive || server_kills == kMostKills) return;
  ++server_kills;
  world.tell(server.name + " is killed");
  server.kill();
  for (const auto& [route, connection] : server.connections) break_connection(connection);
  if (setup.restarts_servers) {
    return world.after(500, [this, &server] { start_server(server.index, server.life + 1); });
  }
  // The job is doomed, but its trainers must find that out by themselves.
  server_departures_.push_back({server.index, server.life});
  for (TrainerProcess* trainer : trainers_) trainer->hear_of(server_departures_.back());
}

void Job::exit(TrainerProcess& trainer, bool well) {
  if (!trainer.alive || (!well && trainer_kills == kMostKills)) return;
  trainer_kills += !well;
  world.tell(trainer.name + (well ? " exits" : " is killed"));
  trainer.kill();
  const bool restarts = !well && setup.restarts_trainers;
  const Departure departure{trainer.index, trainer.life,
                            restarts ? Departure::How::kRestarting : Departure::How::kFinished};
  departures_.push_back(departure);
  for (ServerProcess* server : servers) tell_server(*server, departure);
  if (restarts) {
    world.after(500, [this, &trainer] { start_trainer(trainer.index, trainer.life + 1); });
  } else if (++finished_ == setup.trainers) {
    // Once all servers are back, so that what they hold can be judged.
    const auto end_when_quiet = [this](const auto& again) -> void {
      if (std::ranges::all_of(servers, &ServerProcess::ready) || !setup.restarts_servers) {
        return end("succeeds");
      }
      if (!ended()) world.after(100, [again] { again(again); });
    };
    end_when_quiet(end_when_quiet);
  }
}

void Job::carry(const std::shared_ptr<Connection>& connection, bool to_server,
                const std::function<void(Time)>& deliver) {
  const bool resets = world.dice.one_in(setup.faults.reset);
  if (resets && world.dice.one_in(2)) break_connection(connection);
  if (connection->broken) return;
  Time& next = to_server ? connection->next_up : connection->next_down;
  do {
    next = std::max(next, world.now() + world.dice.between(0, world.dice.one_in(20) ? 300 : 3));
    deliver(next - world.now());
  } while (world.dice.one_in(setup.faults.repeat));
  if (resets) break_connection(connection);
}

// What is on its way still arrives, perhaps after the next connection has been made. The client may
// learn of the break at once, or only from TCP's keep-alive.
void Job::break_connection(const std::shared_ptr<Connection>& connection) {
  if (std::exchange(connection->broken, true)) return;
  world.tell("connection " + connection->route + " breaks");
  const Time delay = world.dice.between(0, world.dice.one_in(10) ? 4 * kSecond : 10);
  connection->trainer->hear(delay, connection, Disconnected{connection->server});
}

std::vector<float> Job::row(const Table& table, Key key) const {
  const Spread spread(table.id, table.dense_size, table.spec.width);
  std::vector<float> weights(table.spec.width);
  for (const auto& each :
       servers[SlotMap(setup.servers).server_of(spread, key)]->store().tables()) {
    if (table_id(each->name) == table.id) each->rows.pull({&key, 1}, weights.data());
  }
  return weights;
}

// Rule 4: a long wait names who is missing.
void Job::check_that_waits_were_named() const {
  const auto any_names = [this](const std::string& text) {
    return std::ranges::any_of(warnings, [&](auto& each) { return each.find(text) != each.npos; });
  };
  const bool waited = std::ranges::any_of(trainers_, &TrainerProcess::waits_long);
  if (waited && (stopped.empty() || !any_names(stopped))) {
    world.object("a long wait did not name " + (stopped.empty() ? "anybody" : stopped));
  }
  if (stuck_on_disk && trainer_kills == 0 && any_names("for trainer")) {
    world.object("a trainer was named for a server's disk");
  }
}

// Threads that take turns are several times faster on one core.
void stay_on_this_core() {
  cpu_set_t cores{};
  CPU_SET(sched_getcpu(), &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

void for_each_seed(const std::function<void(World&, uint64_t seed)>& scenario) {
  stay_on_this_core();
  const bool replays = std::getenv("PSRUN_SIM_SEED") != nullptr;
  const uint64_t first = setting("PSRUN_SIM_SEED", setting("PSRUN_SIM_FIRST", 0));
  const uint64_t end = replays ? first + 1 : setting("PSRUN_SIM_SEEDS", first + 300);
  for (uint64_t seed = first; seed < end; ++seed) {
    World world(seed, replays);
    scenario(world, seed);
    ASSERT_EQ(world.objection, "") << "replay it with PSRUN_SIM_SEED=" << seed;
    if (seed % 50 != 1) continue;
    World again(seed);
    scenario(again, seed);
    ASSERT_EQ(again.trace, world.trace) << "seed " << seed << " gives two stories";
  }
}

}  // namespace psrun::ps::sim
