#include <nlohmann/json.hpp>

#include "orchestrator/protocol/wire.hpp"

namespace psrun {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMaxMessageBytes = 8192;

template <typename Number>
std::optional<Number> whole_number(const Json& message, const char* key) {
  if (!message.contains(key)) return std::nullopt;
  const Json& number = message[key];
  if (!number.is_number_integer() || number != number.get<Number>()) throw std::range_error(key);
  return number.get<Number>();
}

Progress progress_in(const Json& message) {
  const double total = std::max(message.at("total").get<double>(), 0.0);
  const double done = std::clamp(message.at("done").get<double>(), 0.0, total);
  const double scale = total > kMaxProgress ? kMaxProgress / total : 1;
  return {static_cast<std::int64_t>(done * scale), static_cast<std::int64_t>(total * scale)};
}

TableUsage tables_in(const Json& message) {
  const auto count = [&](const char* key) {
    const std::int64_t number = whole_number<std::int64_t>(message, key).value_or(-1);
    if (number < 0) throw std::range_error(key);
    return number;
  };
  return {count("rows"), count("bytes"), count("requests")};
}

RoleMessage read_word(const Json& message) {
  static const std::map<std::string, Word> words = {
      {"ready", Word::kReady}, {"beat", Word::kBeat},     {"progress", Word::kProgress},
      {"fail", Word::kFail},   {"tables", Word::kTables}, {"warn", Word::kWarn},
      {"disk", Word::kDisk},   {"member", Word::kMember}, {"copied", Word::kCopied}};
  const Word word = words.at(message.at("type"));
  const bool has_reason = word == Word::kFail || word == Word::kWarn || word == Word::kDisk;
  const auto number = [&](const char* key) {
    return std::clamp(whole_number<int>(message, key).value_or(0), 0, 1 << 30);
  };
  return {.name = message.at("name"),
          .restart_count = whole_number<int>(message, "restart_count"),
          .wants_answer = word == Word::kFail || message.contains("ack"),
          .word = word,
          .progress = word == Word::kProgress ? progress_in(message) : Progress(),
          .reason = has_reason ? message.value("reason", "") : "",
          .tables = word == Word::kTables ? tables_in(message) : TableUsage(),
          .is_final = message.contains("final") && message["final"] == true,
          .epoch = number("epoch"),
          .in_group = message.contains("in_group") && message["in_group"] == true,
          .copied = {number("slot"), number("join")}};
}

Question read_question(const Json& message) {
  return {.what = message.at("what"),
          .ticket = whole_number<std::int64_t>(message, "ticket").value(),
          .node = whole_number<int>(message, "node"),
          .name = message.value("name", ""),
          .offset = whole_number<std::int64_t>(message, "offset").value_or(0),
          .signal = whole_number<int>(message, "signal").value_or(0),
          .session = whole_number<std::int64_t>(message, "session").value_or(0),
          .keys = from_hex(message.value("keys", "")),
          .keys_before = whole_number<std::int64_t>(message, "keys_before").value_or(0),
          .rows = whole_number<int>(message, "rows").value_or(0),
          .columns = whole_number<int>(message, "columns").value_or(0)};
}

}  // namespace

std::variant<std::monostate, RoleMessage, Question> decode_from_role(std::string_view bytes) {
  if (bytes.size() > kMaxMessageBytes) return {};
  try {
    const Json message = Json::parse(bytes);
    if (message.at("format") != 1) return {};
    if (message.at("type") == "ask") return read_question(message);
    return read_word(message);
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace psrun
