#pragma once

// psrun's own messages. They go to stderr, through the console once there is one.

#include <functional>
#include <string>
#include <string_view>

namespace psrun::log {

/// Takes `debug`, `info`, `warning` or `error` in any case, and Python's numbers for them.
/// False if it is none of these.
bool set_level(std::string_view name);

bool shows_info();

/// Lines go to `write`; with none, straight to stderr again.
void redirect(std::function<void(std::string)> write);

void debug(const std::string& text);
void info(const std::string& text);
void warning(const std::string& text);

}  // namespace psrun::log
