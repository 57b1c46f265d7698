// Simulated time, chance and threads of control.
#pragma once

#include <condition_variable>
#include <cstdio>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "ps/table/hash.hpp"

namespace psrun::ps::sim {

using Time = int64_t;  // Milliseconds.
constexpr Time kSecond = 1000;
constexpr Time kMinute = 60 * kSecond;

class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(mix(seed)) {}

  uint64_t number() { return mix(state_++); }
  int64_t between(int64_t least, int64_t most) { return least + number() % (most - least + 1); }
  bool one_in(int64_t count) { return count > 0 && number() % count == 0; }

 private:
  uint64_t state_;
};

class World {
 public:
  explicit World(uint64_t seed, bool tells_story = false) : dice(seed), tells_story_(tells_story) {}

  Time now() const { return now_; }
  void at(Time time, std::function<void()> act) { agenda_.emplace(time, std::move(act)); }
  void after(Time delay, std::function<void()> act) { at(now_ + delay, std::move(act)); }

  // Rule 4: every wait ends.
  void run_until(const std::function<bool()>& done) {
    const Time limit = now_ + 60 * kMinute;
    while (!done() && objection.empty()) {
      if (agenda_.empty() || now_ > limit) return object("a wait has no end");
      const auto next = agenda_.extract(agenda_.begin());
      now_ = next.key();
      next.mapped()();
    }
  }

  void tell(const std::string& text) {
    for (const char c : text) trace = mix(trace + c + now_);
    if (tells_story_) std::printf("%8.3f %s\n", now_ / 1e3, text.c_str());
  }

  // For what happens too often to be part of the trace.
  bool tells_story() const { return tells_story_; }

  void object(const std::string& broken_rule) {
    tell("OBJECTION: " + broken_rule);
    if (objection.empty()) objection = broken_rule;
  }

  Dice dice;
  std::string objection;
  uint64_t trace = 0;

 private:
  bool tells_story_;
  Time now_ = 0;
  std::multimap<Time, std::function<void()>> agenda_;
};

// Thrown through the code of a process that has been killed.
struct Killed {};

// Runs code that blocks, such as a trainer's. It and its caller take turns, so runs are repeatable.
class Fiber {
 public:
  explicit Fiber(std::function<void()> body)
      : thread_([this, body = std::move(body)] {
          try {
            await_turn(true);
            if (!killed_) body();
          } catch (const Killed&) {
          }
          ended_ = true;
          give_turn(false);
        }) {}

  ~Fiber() {
    killed_ = true;
    resume();
    thread_.join();
  }

  bool ended() const { return ended_; }

  // From outside: returns when the body pauses or ends.
  void resume() {
    if (ended_) return;
    give_turn(true);
    await_turn(false);
  }

  // From the body.
  void pause() {
    if (!killed_) {
      give_turn(false);
      await_turn(true);
    }
    if (killed_) throw Killed();
  }

 private:
  void give_turn(bool to_body) {
    const std::lock_guard lock(mutex_);
    bodys_turn_ = to_body;
    changed_.notify_one();
  }

  void await_turn(bool as_body) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return bodys_turn_ == as_body; });
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool bodys_turn_ = false;
  bool killed_ = false;
  bool ended_ = false;
  std::thread thread_;
};

}  // namespace psrun::ps::sim
