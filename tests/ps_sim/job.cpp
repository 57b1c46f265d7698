#include "ps_sim/job.hpp"

#include <gtest/gtest.h>
#include <sched.h>

#include "ps/protocol/key_map.hpp"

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
      placer_(world.dice, setup.servers, shape().server_count, setup.copies),
      trainers_(setup.trainers) {
  for (uint32_t i = 0; i < setup.servers; ++i) start_server(i, 0);
  for (uint32_t i = 0; i < setup.trainers; ++i) start_trainer(i, 0);
  if (setup.faults.move > 0) stir();
}

Job::~Job() {
  for (const auto& process : processes_) process->kill();
}

JobShape Job::shape() const {
  return {table_id(setup.run_id), setup.attempt, setup.trainers,
          setup.slots > 0 ? setup.slots : setup.servers, setup.slots > 0};
}

void Job::start_server(uint32_t index, int life) {
  if (ended()) return;
  processes_.push_back(std::make_unique<ServerProcess>(*this, index, life));
  auto* server = servers[index] = static_cast<ServerProcess*>(processes_.back().get());
  Placement first = placement();
  first.servers[index].life = life;
  server->post(0, [=] { server->step(first); });
  if (setup.slots > 0) server->tick();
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

// Each process hears of it in its own time.
void Job::publish() {
  std::string text = "slots:";
  for (const SlotPlace& place : placement().slots) {
    for (const uint32_t holder : place.holders) text += " " + std::to_string(holder);
    text += place.joining ? " +" + std::to_string(*place.joining) + "," : ",";
  }
  world.tell(text);
  const auto delay_for = [this](const Process* process) {
    Time& next = next_news_[process];
    next = std::max(next, world.now() + world.dice.between(0, world.dice.one_in(8) ? 600 : 20));
    return next - world.now();
  };
  for (ServerProcess* server : servers) {
    server->post(delay_for(server), [server, news = placement()] { server->step(news); });
  }
  for (TrainerProcess* trainer : trainers_) trainer->hear(delay_for(trainer), nullptr, placement());
}

void Job::stir() {
  if (ended() || finished_ == setup.trainers) return;
  world.after(100, [this] { stir(); });
  if (!world.dice.one_in(setup.faults.move)) return;
  placer_.stir();
  publish();
}

void Job::take(const Copied& copied) {
  const SlotPlace& place = placement().slots[copied.slot];
  if (ended() || !place.joining || place.join != copied.join) return;
  ++copies_made;
  placer_.take(copied);
  publish();
}

void Job::drop(const ServerProcess& server) {
  if (ended()) return;
  const bool was_last = placer_.drop(server.index, server.life + (setup.restarts_servers ? 1 : 0));
  lost_a_slot |= was_last;
  publish();
  if (setup.restarts_servers) {
    return world.after(500, [this, &server] { start_server(server.index, server.life + 1); });
  }
  server_departures_.push_back({server.index, server.life});
  for (TrainerProcess* trainer : trainers_) trainer->hear_of(server_departures_.back());
}

// Then what the servers hold can be judged.
bool Job::is_quiet() const {
  if (setup.slots == 0)
    return std::ranges::all_of(servers, &ServerProcess::ready) || !setup.restarts_servers;
  return (lost_a_slot && !setup.restarts_servers) ||
         std::ranges::all_of(placement().slots, [this](const SlotPlace& place) {
           const ServerProcess& primary = *servers[place.primary()];
           const auto news = next_news_.find(&primary);
           return primary.ready() && (news == next_news_.end() || news->second < world.now()) &&
                  primary.core(&place - placement().slots.data()) != nullptr;
         });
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
  if (setup.slots > 0)
    return world.after(world.dice.between(0, 300), [this, &server] { drop(server); });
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
    const auto end_when_quiet = [this](const auto& again) -> void {
      if (is_quiet()) return end("succeeds");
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
  const uint32_t slot = KeyMap(shape().server_count).server_of(spread, key);
  for (const auto& each :
       servers[placement().slots[slot].primary()]->core(slot)->store().tables()) {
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
