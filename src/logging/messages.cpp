#include "logging/messages.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/sink.h>
#include <unistd.h>

#include "base/files.hpp"

namespace psrun::log {
namespace {

using Level = spdlog::level::level_enum;

std::function<void(std::string)> redirection;

/// spdlog's base_sink would bring in its pattern formatter, which is large and has no use here.
class Sink : public spdlog::sinks::sink {
  void log(const spdlog::details::log_msg& message) override {
    const std::string_view label = message.level == Level::warn    ? "warning: "
                                   : message.level == Level::debug ? "debug: "
                                                                   : "";
    const std::string_view text(message.payload.data(), message.payload.size());
    std::string line = cat("psrun: ", label, text, "\n");
    if (redirection) return redirection(std::move(line));
    write_all(STDERR_FILENO, line);
  }
  void flush() override {}
  void set_pattern(const std::string& /*pattern*/) override {}
  void set_formatter(std::unique_ptr<spdlog::formatter> /*formatter*/) override {}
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
