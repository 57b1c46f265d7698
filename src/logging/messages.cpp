#include "logging/messages.hpp"

#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <mutex>

#include "base/files.hpp"

namespace psrun::log {
namespace {

using Level = spdlog::level::level_enum;

std::function<void(std::string)> redirection;

class Sink : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    (message.level == Level::info ? plain_ : labelled_).format(message, line);
    if (redirection) return redirection({line.data(), line.size()});
    write_all(STDERR_FILENO, {line.data(), line.size()});
  }
  void flush_() override {}

  spdlog::pattern_formatter plain_{"%n: %v"};
  spdlog::pattern_formatter labelled_{"%n: %l: %v"};
};

spdlog::logger& logger() {
  static spdlog::logger instance("psrun", std::make_shared<Sink>());
  return instance;
}

}  // namespace

bool set_level(std::string_view name) {
  const std::pair<Strings, Level> levels[] = {
      {{"debug", "10"}, Level::debug},
      {{"info", "20"}, Level::info},
      {{"warning", "warn", "30"}, Level::warn},
      {{"error", "critical", "40", "50"}, Level::err},
  };
  for (const auto& [names, level] : levels) {
    if (!has(names, lower(name))) continue;
    logger().set_level(level);
    return true;
  }
  return false;
}

bool shows_info() { return logger().should_log(Level::info); }
void redirect(std::function<void(std::string)> write) { redirection = std::move(write); }

void debug(const std::string& text) { logger().log(Level::debug, spdlog::string_view_t(text)); }
void info(const std::string& text) { logger().log(Level::info, spdlog::string_view_t(text)); }
void warning(const std::string& text) { logger().log(Level::warn, spdlog::string_view_t(text)); }

}  // namespace psrun::log
