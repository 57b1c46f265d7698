// What a role can tell psrun: ready(), beat(), progress() and fail(), at the end of this file.
// They work from any thread and after fork(), and do nothing outside psrun.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include <psrun/connection.hpp>
#include <psrun/identity.hpp>
#include <psrun/progress_file.hpp>

namespace psrun {
namespace sdk_detail {

// The length of the UTF-8 character that `text` starts with, or 0 if it is not well formed.
inline size_t character_length(std::string_view text) {
  const auto byte = [&](size_t i) { return i < text.size() ? static_cast<uint8_t>(text[i]) : 0; };
  const int lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (byte(1) < lowest || byte(1) > highest) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  for (size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
  }
  return length;
}

// Valid JSON whatever the bytes, and cut so that a message stays under psrun's 8192 bytes.
inline std::string json_string(std::string_view text) {
  constexpr size_t kMaxBytes = 7000;
  std::string json = "\"";
  while (!text.empty() && json.size() < kMaxBytes) {
    const size_t length = character_length(text);
    const auto first = static_cast<uint8_t>(text[0]);
    if (length == 0) {
      json += "\\ufffd";
    } else if (first < ' ' || first == '"' || first == '\\') {
      json += {'\\', 'u', '0', '0', "012345"[first / 16], "0123456789abcdef"[first % 16]};
    } else {
      json += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return json + '"';
}

// One process's reports to psrun.
class Health {
 public:
  static Health& instance() {
    static std::atomic<Health*> current;
    // After fork() the parent's object is abandoned: its mutex may be held.
    Health* health = current;
    if (health != nullptr && health->owner_ == getpid()) return *health;
    auto fresh = std::make_unique<Health>();
    fresh->abandoned_ = health;
    return current.compare_exchange_strong(health, fresh.get()) ? *fresh.release() : *health;
  }

  void ready() {
    const std::lock_guard lock(mutex_);
    send("ready");
  }

  void beat() {
    const std::lock_guard lock(mutex_);
    if (due(next_beat_)) send("beat");
  }

  void progress(uint64_t done, uint64_t total) {
    const std::lock_guard lock(mutex_);
    progress_file_.store(done, total);
    const bool just_finished = done == total && !finished_;
    if (!due(next_progress_) && !just_finished) return;
    finished_ = done == total;
    send("progress", ",\"done\":" + std::to_string(done) + ",\"total\":" + std::to_string(total));
  }

  void warn(std::string_view text) {
    const std::lock_guard lock(mutex_);
    send("warn", ",\"reason\":" + json_string(text));
  }

  void tables(uint64_t rows, uint64_t bytes, uint64_t requests) {
    const std::lock_guard lock(mutex_);
    send("tables", ",\"rows\":" + std::to_string(rows) + ",\"bytes\":" + std::to_string(bytes) +
                       ",\"requests\":" + std::to_string(requests));
  }

  // What the process is about to do on its disk. Empty when it is done.
  void disk(std::string_view operation) {
    const std::lock_guard lock(mutex_);
    send("disk", ",\"reason\":" + json_string(operation));
  }

  // This process survives a resize, and has seen that epoch.
  void member(int epoch) {
    take_connection().deliver(
        address_, message("member", ",\"ack\":true,\"epoch\":" + std::to_string(epoch)));
  }

  void copied(uint32_t slot, uint32_t join) {
    const std::lock_guard lock(mutex_);
    send("copied", ",\"slot\":" + std::to_string(slot) + ",\"join\":" + std::to_string(join));
  }

  // `is_final` says that restarting this process alone cannot help.
  void fail(std::string_view reason, bool is_final = false) {
    const std::string fields = ",\"reason\":" + json_string(reason);
    take_connection().deliver(address_,
                              message("fail", is_final ? fields + ",\"final\":true" : fields));
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{100};

  static bool due(Clock::time_point& next) {
    const auto now = Clock::now();
    if (now < next) return false;
    next = now + kInterval;
    return true;
  }

  std::string message(const std::string& type, const std::string& fields) const {
    return R"({"format":1,"type":")" + type + "\"," + sender_ + fields + "}";
  }

  void send(const std::string& type, const std::string& fields = {}) {
    connection_.post(address_, message(type, fields));
  }

  // Earlier reports stay ahead of the failure, and other threads' do not wait behind it.
  Connection take_connection() {
    const std::lock_guard lock(mutex_);
    return std::move(connection_);
  }

  const pid_t owner_ = getpid();
  Health* abandoned_ = nullptr;  // Held only so that leak checkers stay quiet.
  const std::string sender_ =
      "\"name\":" + json_string(variable("PSRUN_NAME")) +
      ",\"restart_count\":" + std::to_string(number("PSRUN_RESTART_COUNT", 0));
  const std::string address_ = variable("PSRUN_HEALTH");
  std::mutex mutex_;
  Connection connection_;
  ProgressFile progress_file_;
  Clock::time_point next_beat_;
  Clock::time_point next_progress_;
  bool finished_ = false;
};

}  // namespace sdk_detail

// Start-up is over.
inline void ready() { sdk_detail::Health::instance().ready(); }

// A sign of life. Call it as often as you like: ten a second are sent.
inline void beat() { sdk_detail::Health::instance().beat(); }

// A beat that also says how far the work is. Reaching `total` is always sent.
inline void progress(uint64_t done, uint64_t total) {
  sdk_detail::Health::instance().progress(done, total);
}

// Fails the job with a reason; exit next. Waits until psrun has confirmed it, or is gone.
inline void fail(std::string_view reason) { sdk_detail::Health::instance().fail(reason); }

}  // namespace psrun
