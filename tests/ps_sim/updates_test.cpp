// Rules 1, 2 and 4: no update is lost or doubled, faults change no synchronous result, and every
// wait ends or names who is missing.
#include <gtest/gtest.h>

#include <numeric>

#include "ps_sim/job.hpp"

namespace psrun::ps::sim {
namespace {

using Keys = std::vector<Key>;
using Floats = std::vector<float>;

constexpr Optimizer kAdd{.rule = Rule::kSgd, .learning_rate = 1};

bool has(const std::string& text, const char* piece) { return text.find(piece) != text.npos; }

// Half of the kinds of fault are left out, so that the others get further.
JobSetup random_setup(Dice& dice, std::vector<Volume>& volumes) {
  const auto some = [&](int least, int most) {
    return dice.one_in(2) ? static_cast<int>(dice.between(least, most)) : 0;
  };
  JobSetup setup{.servers = static_cast<uint32_t>(dice.between(1, 3)),
                 .trainers = static_cast<uint32_t>(dice.between(1, 3)),
                 .synchronous = dice.one_in(2),
                 .restarts_servers = !dice.one_in(8),
                 .restarts_trainers = dice.one_in(2),
                 .faults = {.reset = some(12, 80),
                            .repeat = some(5, 50),
                            .server_kill = some(100, 800),
                            .trainer_kill = some(15, 100),
                            .slow_disk = some(3, 30)}};
  if (dice.one_in(4)) (dice.one_in(3) ? setup.faults.stuck_disk : setup.faults.long_stop) = 60;
  volumes.resize(dice.one_in(2) ? 1 : setup.servers);
  for (Volume& volume : volumes) setup.volumes.push_back(&volume);
  return setup;
}

// The servers share a disk, as those of an elastic job must.
JobSetup with_moving_slots(Dice& dice, JobSetup setup) {
  setup.servers = dice.between(2, 4);
  setup.slots = dice.between(1, 4);
  setup.copies = dice.between(1, std::min(setup.servers, 3U));
  setup.volumes.resize(1);
  setup.faults.move = dice.one_in(3) ? 0 : dice.between(3, 20);
  setup.faults.long_stop = setup.faults.stuck_disk = 0;
  return setup;
}

// A job may fail only for a reason that the manual gives.
void judge_ending(const Job& job) {
  job.check_that_waits_were_named();
  const bool may_fail =
      job.server_kills > 0 && (job.setup.slots == 0 || job.lost_a_slot) &&
      (!job.setup.restarts_servers ? has(job.ending, "is gone: connection closed")
                                   : has(job.ending, "since nothing was saved") ||
                                         (job.setup.synchronous && has(job.ending, "synchronous")));
  if (job.ended() && !job.succeeded() && !may_fail) job.world.object("the job " + job.ending);
}

// Each push adds 1 to keys of its own, so the table shows what became of it.
class Counting {
 public:
  Counting(World& world, JobSetup setup)
      : world_(world), job_(world, with_script(std::move(setup))) {}

  const Job& run() {
    world_.run_until([this] { return job_.ended(); });
    judge_ending(job_);
    const bool has_all_slots = job_.setup.slots > 0 ? !job_.lost_a_slot : job_.server_kills == 0;
    if (job_.succeeded() && (job_.setup.restarts_servers || has_all_slots)) count();
    if (has_all_slots && job_.reported_loss > 0)
      world_.object("updates were lost while a copy lived");
    return job_;
  }

 private:
  JobSetup with_script(JobSetup setup) {
    setup.script = [this](Client& client, TrainerProcess& self) { train(client, self); };
    return setup;
  }

  // Every life begins with the same lines.
  void train(Client& client, TrainerProcess& self) {
    table_ = client.table("counts", {1, kAdd});
    Keys held;
    meet(self, held, [&] { (void)client.load("/state"); });
    for (int round = 0; round < 4; ++round) {
      if (round % 2 == 0 && round >= first_save_)
        meet(self, held, [&] { client.save("/state", "extra", true); });
      if (self.index > 0 && world_.dice.one_in(6)) break;
      for (int pushes = world_.dice.between(0, 3); pushes > 0; --pushes) push(client, held);
      if (world_.dice.one_in(3)) make_mistakes(client);
      self.sleep(world_.dice.between(0, 200));
      meet(self, held, [&] { client.barrier(); });
    }
    if (world_.dice.one_in(2)) push(client, held);
    if (world_.dice.one_in(2)) client.finish();
    left_behind_.insert(left_behind_.end(), held.begin(), held.end());
  }

  void push(Client& client, Keys& held) {
    Keys keys(4);
    std::iota(keys.begin(), keys.end(), acknowledged_.size());
    acknowledged_.resize(acknowledged_.size() + keys.size());
    world_.tell("a push to keys from " + std::to_string(keys[0]));
    Floats before(keys.size());
    client.start_pull(table_, keys, before);
    client.start_push(table_, {keys.data(), 2}, Floats(2, -1));
    client.push(table_, {&keys[2], 2}, Floats(2, -1));
    if (before != Floats(keys.size())) world_.object("a pull saw a push that came after it");
    held.insert(held.end(), keys.begin(), keys.end());
    if (!job_.setup.synchronous) acknowledge(held);
  }

  void acknowledge(Keys& held) {
    for (const Key key : held) acknowledged_[key] = true;
    held.clear();
  }

  void make_mistakes(Client& client) {
    try {
      client.set_learning_rate(table_, -1);
      world_.object("a refusal was forgotten");
    } catch (const PeerLost&) {
      throw;
    } catch (const Error&) {
    }
  }

  // A restarted trainer begins again, so its calls may not be those of the others.
  void meet(TrainerProcess& self, Keys& held, const std::function<void()>& call) {
    const Keys earlier = left_behind_;
    for (;; self.sleep(100)) {
      try {
        call();
        // A finished trainer's last pushes count too, unless a veto has dropped them.
        if (job_.trainer_kills == 0) acknowledge(held = concatenated(held, earlier));
        return acknowledge(held);
      } catch (const TrainerLost& loss) {
        if (job_.trainer_kills == 0 || !job_.setup.restarts_trainers) world_.object(loss.what());
      } catch (const Error& error) {
        world_.tell(self.name + ": " + error.what());
        if (job_.trainer_kills == 0 || !has(error.what(), "; all trainers must")) throw;
        return held.clear();
      }
    }
  }

  static Keys concatenated(Keys first, const Keys& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  void count() {
    uint64_t missing = 0;
    uint64_t perhaps_missing = 0;
    for (Key key = 0; key < acknowledged_.size(); ++key) {
      const float pushes = job_.row(table_, key)[0];
      if (pushes > 1) world_.object("key " + std::to_string(key) + " was pushed twice");
      if (acknowledged_[key] && pushes == 0)
        world_.tell("key " + std::to_string(key) + " is missing");
      (acknowledged_[key] ? missing : perhaps_missing) += pushes == 0;
    }
    if (job_.reported_loss < missing || job_.reported_loss > missing + perhaps_missing) {
      world_.object(std::to_string(missing) + " updates are missing, but the servers report " +
                    std::to_string(job_.reported_loss));
    }
  }

  World& world_;
  const int first_save_ = world_.dice.one_in(8) ? 2 : 0;
  Table table_;
  std::vector<bool> acknowledged_;  // By key.
  Keys left_behind_;
  Job job_;
};

TEST(PsSimulator, EveryAcknowledgedPushIsInTheTableOnceOrInTheReportedLoss) {
  int with_losses = 0;
  int with_long_waits = 0;
  for_each_seed([&](World& world, uint64_t) {
    std::vector<Volume> volumes;
    Counting counting(world, random_setup(world.dice, volumes));
    const Job& job = counting.run();
    with_losses += job.succeeded() && job.reported_loss > 0;
    with_long_waits += !job.stopped.empty() && !job.warnings.empty();
  });
  EXPECT_GT(with_losses, 0);
  EXPECT_GT(with_long_waits, 0);
}

TEST(PsSimulator, NoAcknowledgedPushIsLostOrDoubledWhileOneCopyLives) {
  int outlived = 0;
  int copies_made = 0;
  for_each_seed([&](World& world, uint64_t) {
    std::vector<Volume> volumes;
    Counting counting(world, with_moving_slots(world.dice, random_setup(world.dice, volumes)));
    const Job& job = counting.run();
    outlived += job.succeeded() && job.server_kills > 0 && !job.lost_a_slot;
    copies_made += job.copies_made;
  });
  EXPECT_GT(outlived, 0);
  EXPECT_GT(copies_made, 0);
}

void veto(Client& client, uint32_t trainer) {
  try {
    trainer == 0 ? client.veto("not this step") : void(client.barrier());
  } catch (const Error& error) {
    if (!has(error.what(), "not this step")) throw;
  }
}

// Gradients depend on all that was pulled, so any slip spreads. Returns a hash of it all.
uint64_t learn(Client& client, uint32_t trainer, int save_every) {
  const Table rows = client.table("rows", {.width = 2,
                                           .optimizer = {Rule::kAdam},
                                           .init_range = 0.5F,
                                           .precision = Precision::kBfloat16});
  const Table few = client.table("few", {.admit_after = 2, .max_age = 3, .max_rows = 6});
  const Table block = client.dense("block", 3, {});
  // Beside so many rows that never change, saves stay incremental.
  Keys ballast(trainer == 0 ? 2000 : 0);
  std::iota(ballast.begin(), ballast.end(), 0);
  client.assign(client.table("ballast", {1, kAdd}), ballast, Floats(ballast.size()));
  Dice dice(trainer);
  uint64_t seen = 0;
  const auto look_at = [&](const auto& values) {
    for (const std::byte byte : std::as_bytes(std::span(values))) seen = mix(seen + int(byte));
  };
  const auto gradients = [&](size_t count) {
    Floats values(count);
    for (float& value : values) {
      seen = mix(seen);
      value = signed_unit(seen) * (1 << seen % 12);
    }
    return values;
  };
  Keys all(16);
  std::iota(all.begin(), all.end(), 0);
  for (int step = 0; step < 8; ++step) {
    if (step % save_every == 0) client.save("/state", "", true);
    if (step == 5 && save_every == 1) (void)client.load("/state");
    if (step == 2) client.set_learning_rate(rows, 0.3F);
    for (const Table& table : {rows, few, rows}) {
      Keys keys(6);
      for (Key& key : keys) key = dice.number() % all.size();
      client.push(table, keys, gradients(keys.size() * table.spec.width));
    }
    client.push(block, gradients(3));
    if (step % 3 == 1) {
      veto(client, trainer);
      continue;
    }
    look_at(client.barrier(std::vector<double>{double(seen % 1000) / 7}));
    for (const Table& table : {rows, few}) {
      Floats weights(all.size() * table.spec.width);
      client.pull(table, all, weights);
      look_at(weights);
    }
  }
  client.save("/state");
  return seen;
}

TEST(PsSimulator, ASynchronousJobThatSucceedsHasTheBitsOfAnUndisturbedOne) {
  int came_back = 0;
  for_each_seed([&](World& world, uint64_t seed) {
    std::vector<Volume> volumes;
    JobSetup setup = random_setup(world.dice, volumes);
    if (seed % 2 == 1) setup = with_moving_slots(world.dice, setup);
    setup.synchronous = true;
    setup.faults.trainer_kill = 0;
    setup.faults.server_kill *= 3;
    const int save_every = world.dice.one_in(4) ? 3 : 1;
    std::vector<uint64_t> results(setup.trainers);
    setup.script = [&](Client& client, TrainerProcess& self) {
      results[self.index] = learn(client, self.index, save_every);
    };
    Job job(world, setup);
    world.run_until([&] { return job.ended(); });
    judge_ending(job);
    if (!job.succeeded()) return;
    came_back += job.comebacks;
    const std::vector<uint64_t> disturbed = results;
    setup.faults = {};
    setup.run_id = "b";
    const Job undisturbed(world, setup);
    world.run_until([&] { return undisturbed.ended(); });
    if (!undisturbed.succeeded() || results != disturbed) world.object("the bits differ");
  });
  EXPECT_GT(came_back, 0);
}

}  // namespace
}  // namespace psrun::ps::sim
