// No step of a team counts twice or in part, whoever is lost and whenever.
#include <gtest/gtest.h>

#include <numeric>

#include "ps_sim/job.hpp"

namespace psrun::ps::sim {
namespace {

constexpr int kSteps = 8;
constexpr size_t kRowsOfAStep = 12;

// Trains as psrun.torch.Elastic does. A step has rows of its own, which the members divide among
// them, and two barriers. The state that the members share here stands in for their process group.
class Training {
 public:
  Training(World& world, JobSetup setup)
      : world_(world), job_(world, with_script(std::move(setup))) {}

  int run() {
    world_.run_until([this] { return job_.ended(); });
    if (!job_.succeeded()) {
      if (!job_.lost_a_slot) world_.object("the job " + job_.ending);
      return 0;
    }
    for (Key key = 0; key < furthest_.first * kRowsOfAStep && !job_.lost_a_slot; ++key) {
      if (const float pushes = job_.row(table_, key)[0]; pushes != 2 && !lost_all_) {
        world_.object("step " + std::to_string(key / kRowsOfAStep) + " has " +
                      std::to_string(pushes) + " of its 2 pushes");
      }
    }
    return lost_all_ ? 0 : repeats_;
  }

 private:
  using Progress = std::pair<int, uint64_t>;  // Steps, and barriers of the next.

  struct Group {
    std::vector<TrainerProcess*> members;
    std::optional<Team> team;
    Progress start{-1, 0};
    bool is_broken = false;
  };

  JobSetup with_script(JobSetup setup) {
    setup.script = [this](Client& client, TrainerProcess& self) { train(client, self); };
    return setup;
  }

  void train(Client& client, TrainerProcess& self) {
    table_ = client.table("counts", {1, {.rule = Rule::kSgd, .learning_rate = 1}});
    Progress& mine = known_[&self] = {-1, 0};
    if (group_) group_->is_broken = true;
    while (furthest_.first < kSteps) {
      client.leave_team();
      const auto group = regroup(client, self);
      if (!group) continue;
      mine = group->start;
      repeats_ += mine.second > 0;
      client.join_team(*group->team, mine.second);
      while (mine.first < kSteps && !group->is_broken && step(client, self, *group, mine)) {
        furthest_ = std::max(furthest_, mine);
      }
      group->is_broken = true;
    }
    client.leave_team();
  }

  std::shared_ptr<Group> regroup(Client& client, TrainerProcess& self) {
    waiting_.insert(&self);
    while (waiting_.contains(&self) && furthest_.first < kSteps) {
      if (std::ranges::all_of(known_, [&](auto& each) {
            return !each.first->alive || waiting_.contains(each.first);
          })) {
        form_group();
      } else {
        self.sleep(20);
      }
    }
    const auto group = group_;
    if (waiting_.erase(&self) > 0) return nullptr;
    if (group->members.front() == &self) {
      std::vector<TeamMember> members;
      for (const auto* each : group->members) members.push_back({each->index, each->life});
      group->team = client.form_team(members);
    }
    while (!group->team && group->members.front()->alive) self.sleep(20);
    return group->team ? group : nullptr;
  }

  void form_group() {
    group_ = std::make_shared<Group>();
    for (TrainerProcess* each : std::exchange(waiting_, {})) {
      if (!each->alive) continue;
      group_->members.push_back(each);
      group_->start = std::max(group_->start, known_[each]);
    }
    std::ranges::sort(group_->members, {}, &Process::index);
    lost_all_ |= group_->start.first < 0 && has_begun_;
    group_->start = std::max(group_->start, Progress());
  }

  bool step(Client& client, TrainerProcess& self, const Group& group, Progress& mine) {
    has_begun_ = true;
    std::vector<Key> keys;
    const size_t rank = std::ranges::find(group.members, &self) - group.members.begin();
    for (size_t row = rank; row < kRowsOfAStep; row += group.members.size())
      keys.push_back(mine.first * kRowsOfAStep + row);
    const uint64_t before = client.steps();
    try {
      for (int barrier = 0; barrier < 2; ++barrier) {
        self.sleep(world_.dice.between(0, 60));
        client.start_push(table_, keys, std::vector<float>(keys.size(), -1));
        client.end_step();
      }
      mine = {mine.first + 1, 0};
      return true;
    } catch (const TrainerLost&) {
      mine.second = std::max(mine.second, client.steps() - before);
      return false;
    }
  }

  World& world_;
  Table table_;
  std::map<TrainerProcess*, Progress> known_;
  std::set<TrainerProcess*> waiting_;
  std::shared_ptr<Group> group_;
  Progress furthest_;
  int repeats_ = 0;
  bool has_begun_ = false;
  bool lost_all_ = false;  // Then only a save could help.
  Job job_;
};

TEST(PsSimulator, NoStepOfATeamCountsTwiceOrInPart) {
  int repeats = 0;
  for_each_seed([&](World& world, uint64_t) {
    Dice& dice = world.dice;
    const auto some = [&](int least, int most) {
      return dice.one_in(2) ? static_cast<int>(dice.between(least, most)) : 0;
    };
    Volume volume;
    repeats += Training(world, {.servers = 3,
                                .trainers = static_cast<uint32_t>(dice.between(2, 4)),
                                .slots = static_cast<uint32_t>(dice.between(1, 4)),
                                .copies = 2,
                                .synchronous = true,
                                .restarts_servers = true,
                                .restarts_trainers = dice.one_in(2),
                                .faults = {.reset = some(12, 80),
                                           .repeat = some(5, 50),
                                           .server_kill = some(400, 2000),
                                           .trainer_kill = static_cast<int>(dice.between(15, 60)),
                                           .move = some(5, 30)},
                                .volumes = {&volume}})
                   .run();
  });
  EXPECT_GT(repeats, 0);
}

}  // namespace
}  // namespace psrun::ps::sim
