#pragma once

// Messages as bytes: one JSON object a frame. Decoding trusts nothing: whatever is malformed gives
// no message, and text that will be shown is made printable.

#include <string_view>
#include <variant>

#include "orchestrator/messages.hpp"

namespace psrun {

constexpr std::size_t kMaxReportBytes = 8 << 20;
constexpr std::size_t kMaxDirectiveBytes = 64 << 20;

/// A question from psctl, or its answer, on the way between two nodes. Sent once, and may be lost.
struct Relay {
  int from = 0;
  int to = 0;
  bool is_answer = false;
  std::string client;  ///< Tells the asking node whose question it was.
  std::string body;
};

std::string encode(const Report& report);
std::string encode(const Relay& relay);

/// Encodes directives. The bulky parts that all nodes get alike are encoded once.
class DirectiveEncoder {
 public:
  std::string encode(const Directive& directive);

 private:
  struct Part {
    std::shared_ptr<const void> source;
    std::string text;
  };
  Part plan_, cause_, fence_, outcome_;
};

/// A message of another protocol version has only `protocol` set.
std::variant<std::monostate, Report, Relay> decode_from_node(std::string_view bytes);
std::variant<std::monostate, Directive, Relay> decode_from_leader(std::string_view bytes,
                                                                  const JobSpec& spec);

}  // namespace psrun
