#pragma once

// Messages as bytes: JSON with named fields. Decoding trusts nothing: whatever is malformed gives
// no message, and text that will be shown is made printable.

#include <string_view>
#include <variant>

#include "orchestrator/protocol/messages.hpp"

namespace psrun {

constexpr std::size_t kMaxReportBytes = 8 << 20;
constexpr std::size_t kMaxDirectiveBytes = 64 << 20;

/// Nothing that psrun writes nests deeply, and brackets alone would cost many times their size.
bool is_shallow_json(std::string_view bytes);

std::string encode(const Report& report);
std::string encode(const Relay& relay);
std::string encode(const ElectionMessage& message);

/// The bulky parts that all nodes get alike are encoded once. Each follows the directive as an
/// object of its own, after an ASCII record separator.
class DirectiveEncoder {
 public:
  std::string encode(const std::variant<Directive, Relay, ElectionMessage>& message);

 private:
  struct Part {
    std::shared_ptr<const void> source;
    std::string text;
  };
  std::map<std::string, Part> parts_;
};

/// A message of another protocol version has only `protocol` set.
template <typename Message>
using Decoded = std::variant<std::monostate, Message, Relay, ElectionMessage>;
Decoded<Report> decode_from_node(std::string_view bytes, const JobSpec& spec);
Decoded<Directive> decode_from_leader(std::string_view bytes, const JobSpec& spec);

/// Whatever is malformed or over 8 KiB gives no message: nothing that a role sends ends the job.
std::variant<std::monostate, RoleMessage, Question> decode_from_role(std::string_view bytes);

}  // namespace psrun
