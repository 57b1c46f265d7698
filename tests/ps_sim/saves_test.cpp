// Rule 3: a load gives exactly one committed save, and the newest whole one.
#include <gtest/gtest.h>

#include <list>
#include <numeric>

#include "ps/saves/checksum.hpp"
#include "ps_sim/job.hpp"

namespace psrun::ps::sim {
namespace {

constexpr size_t kRows = 400;
constexpr size_t kSaveBytes = kRows * 12 + 1000;  // At most.
constexpr Time kNever = INT64_MAX;

// Jobs and attempts that use one folder. A save's `extra` has its version, and a hash of its rows.
class Folder {
 public:
  explicit Folder(World& world) : incremental(world.dice.one_in(2)), world_(world) {}

  Job& start(JobSetup setup, bool loads, int saves) {
    setup.script = [=, this](Client& client, TrainerProcess& self) {
      const Table table = client.table("t", {1, {Rule::kSgd}});
      Time visited_at = kNever;
      if (loads && load(client, table)) visited_at = world_.now();
      for (int i = 0; i < saves; ++i) {
        self.sleep(world_.dice.between(0, 100));
        if (save(client, table, setup, self.index, visited_at)) visited_at = world_.now();
      }
    };
    return jobs_.emplace_back(world_, setup);
  }

  void finish() {
    world_.run_until([this] { return std::ranges::all_of(jobs_, &Job::ended); });
  }

  // What a new job loads from these volumes: a version, 0 for no save, or -1 if the load fails.
  int audit(const std::vector<Volume*>& volumes, uint32_t servers) {
    int version = -1;
    const auto script = [&](Client& client, TrainerProcess&) {
      version = loaded_version(client, client.table("t", {1, {Rule::kSgd}})).value_or(-1);
    };
    jobs_.emplace_back(
        world_,
        JobSetup{.run_id = "audit", .servers = servers, .volumes = volumes, .script = script});
    finish();
    return version;
  }

  // No save that began after it had ended may have been acknowledged by `time`.
  void require_newest(int version, Time time) {
    if (version < 0) return world_.object("nothing loads");
    const Time ended = version == 0 ? -1 : saves_.at(version - 1).ended;
    for (const Save& other : saves_) {
      if (other.acknowledged && other.began > ended && other.ended < time) {
        world_.object("version " + std::to_string(version) + " loads, and is not the newest");
      }
    }
  }

  void forget_newest() { saves_.back().acknowledged = false; }

  const bool incremental;
  std::function<void(int version)> on_saved = [](int) {};
  std::vector<std::string> refusals;

 private:
  struct Save {
    std::string run_id;
    uint32_t attempt;
    Time began;
    Time ended = kNever;
    bool acknowledged = false;
  };

  static std::vector<Key> all_keys() {
    std::vector<Key> keys(kRows);
    std::iota(keys.begin(), keys.end(), 0);
    return keys;
  }

  static std::string describe(int version, Client& client, const Table& table) {
    std::vector<float> rows(kRows);
    client.pull(table, all_keys(), rows);
    return std::to_string(version) + " " +
           std::to_string(checksum_at(std::as_bytes(std::span(rows)), 0));
  }

  std::optional<int> loaded_version(Client& client, const Table& table) {
    try {
      const std::string extra = client.load("/state").value_or("0");
      const int version = std::stoi(extra);
      if (version > 0 && extra != describe(version, client, table))
        world_.object("a load gave a mixture");
      client.barrier();
      return version;
    } catch (const PeerLost&) {
      throw;
    } catch (const Error& error) {
      world_.tell(error.what());
      return std::nullopt;
    }
  }

  // It may fail if another job's saves remove the files meanwhile.
  bool load(Client& client, const Table& table) {
    const Time began = world_.now();
    const auto version = loaded_version(client, table);
    if (version) require_newest(*version, began);
    return version.has_value();
  }

  bool save(Client& client, const Table& table, const JobSetup& job, uint32_t trainer,
            Time visited_at) {
    const int version = saves_.size() + 1;
    std::string extra;
    if (trainer == 0) {
      saves_.push_back({job.run_id, job.attempt, world_.now()});
      std::vector<Key> keys = all_keys();
      if (client.row_count(table) > 0)
        std::erase_if(keys, [&](Key) { return !world_.dice.one_in(20); });
      client.assign(table, keys, std::vector<float>(keys.size(), version));
      extra = describe(version, client, table);
    }
    try {
      client.save("/state", extra, incremental && !world_.dice.one_in(4));
    } catch (const PeerLost&) {
      throw;
    } catch (const Error& error) {
      refusals.emplace_back(error.what());
      if (trainer == 0) saves_[version - 1].ended = world_.now();
      return false;
    }
    if (trainer == 0) acknowledge(version, visited_at);
    return true;
  }

  void acknowledge(int version, Time visited_at) {
    Save& ours = saves_[version - 1];
    world_.tell("version " + std::to_string(version) + " is saved by job " + ours.run_id +
                std::to_string(ours.attempt));
    for (const Save& other : saves_) {
      if (!other.acknowledged || other.ended >= ours.began) continue;
      // Saves of another run than its own may have removed all trace of it.
      const auto replaces = [&](const Save& third) {
        return &third != &ours && third.run_id != other.run_id && third.ended > other.began &&
               (other.run_id == ours.run_id || third.attempt != ours.attempt);
      };
      if (std::ranges::any_of(saves_, replaces)) continue;
      if (other.run_id == ours.run_id ? other.attempt > ours.attempt : other.began > visited_at) {
        world_.object("a save was made over a later attempt's, or another job's");
      }
    }
    ours.ended = world_.now();
    ours.acknowledged = true;
    on_saved(version);
  }

  World& world_;
  std::vector<Save> saves_;  // By version, from 1.
  std::list<Job> jobs_;
};

JobSetup random_setup(Dice& dice, Volume& volume, const char* run_id, uint32_t attempt) {
  return {.run_id = run_id,
          .attempt = attempt,
          .servers = static_cast<uint32_t>(dice.between(1, 3)),
          .trainers = static_cast<uint32_t>(dice.between(1, 2)),
          .faults = {.reset = dice.one_in(2) ? 40 : 0,
                     .slow_disk = static_cast<int>(dice.between(2, 12))},
          .volumes = {&volume}};
}

TEST(PsSimulator, RivalJobsAndWokenAttemptsDestroyNoNewerSave) {
  size_t refusals = 0;
  for_each_seed([&](World& world, uint64_t) {
    Volume volume;
    Folder folder(world);
    uint32_t attempts = 0;
    for (int i = world.dice.between(2, 4); i > 0; --i) {
      const char* run_id = world.dice.one_in(2) ? "a" : "b";
      Job& job = folder.start(random_setup(world.dice, volume, run_id, attempts++),
                              !world.dice.one_in(3), 3);
      job.freeze(world.dice.between(0, 3 * kSecond));
      const Time pause = world.dice.between(0, 20 * kSecond);
      world.after(world.dice.between(0, 8 * kSecond), [&job, pause] { job.freeze(pause); });
      if (world.dice.one_in(2)) {
        world.after(world.dice.between(0, 30 * kSecond), [&job] { job.end("is killed"); });
      }
    }
    // Whenever all hosts might lose power, the newest save must load.
    std::list<std::pair<Time, Volume>> remains;
    for (int i = 0; i < 3; ++i) {
      world.after(world.dice.between(0, 30 * kSecond),
                  [&] { remains.emplace_back(world.now(), volume.copy()); });
    }
    folder.finish();
    remains.emplace_back(world.now() + 1, volume.copy());
    for (size_t left = remains.size(); left > 0; --left, remains.pop_front()) {
      auto& [time, disk] = remains.front();
      disk.cut_power();
      folder.require_newest(folder.audit({&disk}, world.dice.between(1, 3)), time);
    }
    refusals += folder.refusals.size();
  });
  EXPECT_GT(refusals, 0);
}

TEST(PsSimulator, KilledSavesAndFullDisksCostNoSaveAndNoRoom) {
  for_each_seed([&](World& world, uint64_t) {
    const uint32_t servers = world.dice.between(1, 3);
    std::vector<Volume> volumes(world.dice.one_in(2) ? 1 : servers);
    Folder folder(world);
    for (uint32_t attempt = 0; attempt < 4; ++attempt) {
      JobSetup setup = random_setup(world.dice, volumes[0], "a", attempt);
      setup.volumes.clear();
      const bool full = world.dice.one_in(4);
      for (Volume& volume : volumes) {
        volume.capacity = (full                 ? world.dice.between(0, 20)
                           : folder.incremental ? 32
                                                : 24) *
                          kSaveBytes / 10 / volumes.size();
        setup.volumes.push_back(&volume);
      }
      if (volumes.size() > 1) setup.servers = servers;
      setup.faults.server_kill = world.dice.between(50, 400);
      folder.refusals.clear();
      folder.start(setup, true, 3);
      folder.finish();
      if (!full && !folder.refusals.empty()) world.object(folder.refusals[0]);
      if (world.dice.one_in(2)) std::ranges::for_each(volumes, &Volume::cut_power);
      const Time time = world.now() + 1;
      folder.require_newest(folder.audit(setup.volumes, setup.servers), time);
    }
  });
}

// The mirror has all of `before`, and any part of what makes `after` of it.
Volume mirror_cut_off(Dice& dice, const Volume& before, const Volume& after) {
  Volume mirror = before.copy();
  std::erase_if(mirror.entries, [&](const auto& entry) {
    return entry.second && !after.entries.contains(entry.first) && dice.one_in(2);
  });
  for (const auto& [path, content] : after.copy().entries) {
    if (before.entries.contains(path) || (content && dice.one_in(8))) continue;
    if (content && dice.one_in(8)) content->bytes.resize(dice.number() % content->bytes.size());
    mirror.entries[path] = content;
  }
  return mirror;
}

// Changes a bit of one of the files that only `after` has, or puts another of them in its place.
void damage_new_file(Dice& dice, const Volume& before, Volume& after) {
  std::vector<std::string*> files;
  for (const auto& [path, content] : after.entries) {
    if (content && !before.entries.contains(path)) files.push_back(&content->bytes);
  }
  const size_t victim = dice.number() % files.size();
  std::string& bytes = *files[victim];
  if (dice.one_in(3)) {
    bytes = *files[(victim + 1) % files.size()];
  } else {
    bytes[dice.number() % bytes.size()] ^= 1 << dice.number() % 8;
  }
}

TEST(PsSimulator, ACutOffMirrorOrADamagedFileGivesTheSaveBefore) {
  for_each_seed([&](World& world, uint64_t) {
    Volume volume;
    std::vector<Volume> copies;
    Folder folder(world);
    folder.on_saved = [&](int) { copies.push_back(volume.copy()); };
    folder.start(random_setup(world.dice, volume, "a", 0), false, 3);
    folder.finish();
    folder.on_saved = [](int) {};
    if (copies.size() != 3) return world.object("a save has failed");
    Volume mirror = mirror_cut_off(world.dice, copies[1], copies[2]);
    if (folder.audit({&mirror}, world.dice.between(1, 3)) < 2)
      world.object("the mirror is useless");

    damage_new_file(world.dice, copies[1], volume);
    if (folder.audit({&volume}, world.dice.between(1, 3)) != 2) world.object("no fall-back");
    // The next save must keep the sound one, and not the damaged one, until it is whole itself.
    JobSetup setup = random_setup(world.dice, volume, "b", 0);
    setup.faults.server_kill = 100;
    folder.forget_newest();
    folder.start(setup, true, 1);
    folder.finish();
    if (folder.audit({&volume}, 1) < 2) world.object("the sound save was removed");
  });
}

}  // namespace
}  // namespace psrun::ps::sim
