// A simulated attempt of a job: the real cores, client and save steps, under a stand-in for psrun.
#pragma once

#include <psrun/ps/client.hpp>

#include "ps/client/driver.hpp"
#include "ps/replication/host.hpp"
#include "ps_sim/memory_disk.hpp"
#include "ps_sim/placer.hpp"

namespace psrun::ps::sim {

// Each is a chance of one in so many, or 0 for never.
struct Faults {
  int reset = 0;         // For each message. It and all after it are lost, as TCP would have it.
  int repeat = 0;        // For each message.
  int server_kill = 0;   // For each action of a server's core, and each operation on the disk.
  int trainer_kill = 0;  // For each wait.
  int slow_disk = 0;     // For each operation.
  int long_stop = 0;     // For each event of any process. It is suspended for minutes, once a job.
  int move = 0;          // For each tenth of a second. A slot or its primary is moved.
  int stuck_disk = 0;    // The same, for each operation while rows are written.
};

class Job;
class ServerProcess;
class TrainerProcess;

struct JobSetup {
  std::string run_id = "a";
  uint32_t attempt = 0;
  uint32_t servers = 1;
  uint32_t trainers = 1;
  uint32_t slots = 0;  // If not 0, they move between the servers.
  uint32_t copies = 1;
  bool synchronous = false;
  bool restarts_servers = false;
  bool restarts_trainers = false;  // Otherwise their failures are tolerated.
  Faults faults;
  std::vector<Volume*> volumes;  // The servers take them in turn.
  std::function<void(Client&, TrainerProcess&)> script;
};

// One TCP connection.
struct Connection {
  Route route;
  TrainerProcess* trainer = nullptr;
  uint32_t server = 0;  // The slot, as the client calls it.
  uint32_t process = 0;
  ServerProcess* peer = nullptr;
  Time next_up = 0;  // Messages keep their order in each direction.
  Time next_down = 0;
  bool broken = false;
};

// What a server and a trainer have in common.
class Process {
 public:
  Process(Job& job, std::string process_name, uint32_t process_index, int process_life);
  virtual ~Process() = default;

  // Has the process do something once it is free to, in order.
  void post(Time delay, std::function<void()> work);
  virtual void kill() { alive = false; }

  const std::string name;
  const uint32_t index;
  const int life;
  bool alive = true;

 protected:
  void work_off();
  Time stop_for_long();

  Job& job_;
  World& world_;
  bool busy_ = false;

 private:
  void wake();

  std::deque<std::function<void()>> inbox_;
  Time stopped_until_ = 0;
  bool will_wake_ = false;
};

class ServerProcess : public Process {
 public:
  ServerProcess(Job& job, uint32_t server, int its_life);

  void step(HostEvent event);
  void tick();
  void kill() override;
  const ServerCore* core(uint32_t slot) const { return host_.core(slot); }
  bool ready() const { return alive && ready_ && disk_queue_.empty(); }

  std::map<Route, std::shared_ptr<Connection>> connections;

 private:
  void act(const RememberFor& note);
  void act(const SendToPeer& order);
  void act(const Copied& copied);
  void act(const Reply& reply);
  void act(const DiskWork& work);
  void act(const Say& say);
  void act(const Fail& failure);
  void begin_on_disk();
  void work_on_disk();

  Host host_;
  std::deque<DiskWork> disk_queue_;
  std::map<uint32_t, Time> next_to_peer_;
  DiskResult disk_result_;
  std::unique_ptr<Fiber> disk_work_;
  Time disk_pause_ = 0;
  bool dies_on_disk_ = false;
  bool ready_;
};

class TrainerProcess : public Process, public Driver {
 public:
  TrainerProcess(Job& job, uint32_t trainer, int its_life);

  void step(ClientEvent event) override;
  void wait() override;
  void warn(const std::string& text) override;
  uint64_t random_number() override { return world_.dice.number(); }
  void kill() override;

  // For the script.
  void sleep(Time time);

  // An event from outside, which counts only while the connection is the present one.
  void hear(Time delay, const std::shared_ptr<Connection>& over, const ClientEvent& event);
  void hear_of(const Departure& departure);

  bool waits_long = false;

 private:
  void run_script();
  void sleep_and_die();
  Route new_route();
  void act(const Dial& dial);
  void act(const Send& send);
  void act(const Warn& warning) { warn(warning.text); }
  void connect(const std::shared_ptr<Connection>& connection, const Request& hello);
  void take_events();
  void tick(uint64_t wait);

  std::vector<std::shared_ptr<Connection>> lines_;
  std::deque<std::pair<std::shared_ptr<Connection>, ClientEvent>> events_;
  std::unique_ptr<Fiber> fiber_;
  bool waiting_ = false;
  uint64_t waits_ = 0;
  Time waited_ = 0;
  int routes_ = 0;
};

class Job {
 public:
  Job(World& its_world, JobSetup its_setup);
  ~Job();

  bool ended() const { return !ending.empty(); }
  bool succeeded() const { return ending == "succeeds"; }
  void end(const std::string& how);

  // Nothing of the job moves meanwhile, as when its hosts are frozen.
  void freeze(Time time) { frozen_until = world.now() + time; }

  // The weights of a table's row, from the servers as they are now.
  std::vector<float> row(const Table& table, Key key) const;

  // For its processes.
  JobShape shape() const;
  void carry(const std::shared_ptr<Connection>& connection, bool to_server,
             const std::function<void(Time)>& deliver);
  void break_connection(const std::shared_ptr<Connection>& connection);
  void kill(ServerProcess& server);
  void take(const Copied& copied);
  const Placement& placement() const { return placer_.placement(); }
  void exit(TrainerProcess& trainer, bool well);
  void check_that_waits_were_named() const;

  World& world;
  const JobSetup setup;
  std::vector<ServerProcess*> servers;
  std::vector<std::map<uint32_t, std::string>> journals;  // By server and slot.
  std::string ending;
  Time frozen_until = 0;
  uint64_t reported_loss = 0;
  int server_kills = 0;
  int trainer_kills = 0;
  int comebacks = 0;
  int copies_made = 0;
  bool lost_a_slot = false;  // All of its copies.
  std::string stopped;       // The process that was suspended or stuck for long.
  bool stuck_on_disk = false;
  std::vector<std::string> warnings;

 private:
  void start_server(uint32_t index, int life);
  void start_trainer(uint32_t index, int life);
  void tell_server(ServerProcess& server, const Departure& departure);
  void drop(const ServerProcess& server);
  void publish();
  void stir();
  bool is_quiet() const;

  Placer placer_;
  std::map<const Process*, Time> next_news_;  // Placements reach a process in their order.

  std::vector<std::unique_ptr<Process>> processes_;  // Of all lives.
  std::vector<TrainerProcess*> trainers_;
  std::vector<Departure> departures_;
  std::vector<Departure> server_departures_;
  uint32_t finished_ = 0;
};

// Runs a scenario for each seed, and fails the test with the first objection.
void for_each_seed(const std::function<void(World&, uint64_t seed)>& scenario);

}  // namespace psrun::ps::sim
