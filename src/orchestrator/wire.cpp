#include "orchestrator/wire.hpp"

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <tuple>

#include "orchestrator/json_string.hpp"

namespace psrun {
namespace {

using Json = nlohmann::json;

// A struct travels as the array of these fields. Any change here needs a new protocol version.
// clang-format off
auto fields(ExitStatus& v) { return std::tie(v.code, v.signal); }
auto fields(Progress& v) { return std::tie(v.done, v.total); }
auto fields(Respawn& v) { return std::tie(v.process, v.life); }
auto fields(Fence& v) { return std::tie(v.epoch, v.entries); }
auto fields(Hello& v) { return std::tie(v.description, v.rank, v.address, v.name); }
auto fields(Offer& v) { return std::tie(v.address, v.name, v.ports, v.meeting_port, v.log_dir); }
auto fields(Relay& v) { return std::tie(v.from, v.to, v.is_answer, v.client, v.body); }
auto fields(std::pair<std::string, std::string>& v) { return std::tie(v.first, v.second); }
auto fields(Cause& v) {
  return std::tie(v.kind, v.status, v.reason, v.host, v.process, v.life, v.name, v.pid, v.exit,
                  v.command, v.log, v.tail, v.remedy, v.note);
}
auto fields(Finding& v) {
  return std::tie(v.cause, v.state, v.wait_point, v.stack, v.silent, v.serves);
}
auto fields(ProcessRecord& v) {
  return std::tie(v.process, v.pid, v.exit, v.stopped_by_psrun, v.victim, v.last_words, v.restarts,
                  v.elapsed, v.cpu, v.max_rss_bytes);
}
auto fields(Outcome& v) {
  return std::tie(v.job_id, v.cause, v.attempts, v.elapsed, v.records, v.stuck);
}
auto fields(NodeState& v) {
  return std::tie(v.attempt, v.offered, v.has_plan, v.awaited_done, v.all_exited, v.trainers_gone,
                  v.gone, v.inspected, v.uses_pmi, v.knows_cause, v.wants_end, v.wants_kill,
                  v.finished, v.failures_seen, v.fence_entered, v.fence_passed);
}
auto fields(Report& v) {
  return std::tie(v.node, v.sequence, v.state, v.hello, v.offer, v.ending, v.failures, v.findings,
                  v.records, v.fence, v.progress);
}
auto fields(Directive& v) {
  return std::tie(v.refusal, v.leader, v.job_id, v.sequence, v.heard, v.rank, v.attempt, v.order,
                  v.waiting_for, v.restarting, v.respawns, v.progress);
}
// clang-format on

template <typename T>
constexpr bool kIsOptional = requires(T value) {
  value.has_value();
};
template <typename T>
constexpr bool kIsList = requires(T value) {
  value.emplace_back();
};

template <typename T>
void pack(const T& value, std::string& text) {
  if constexpr (std::is_same_v<T, bool>) {
    text += value ? "true" : "false";
  } else if constexpr (std::is_integral_v<T>) {
    text += std::to_string(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    text += json_string(value);
  } else if constexpr (std::is_enum_v<T>) {
    pack(static_cast<int>(value), text);
  } else if constexpr (std::is_same_v<T, Duration>) {
    pack(value.count(), text);
  } else if constexpr (kIsOptional<T>) {
    if (value) return pack(*value, text);
    text += "null";
  } else {
    const auto add = [&text](const auto& item) {
      if (text.back() != '[') text += ',';
      pack(item, text);
    };
    const auto add_each = [&add](const auto&... field) { (add(field), ...); };
    text += '[';
    if constexpr (kIsList<T>) {
      std::ranges::for_each(value, add);
    } else if constexpr (std::is_same_v<T, Cause>) {
      // JSON holds only UTF-8, and a command must be shown byte for byte.
      Cause copy = value;
      std::ranges::transform(value.command, copy.command.begin(), to_hex);
      std::apply(add_each, fields(copy));
    } else {
      std::apply(add_each, fields(const_cast<T&>(value)));
    }
    text += ']';
  }
}

template <typename T>
std::string packed(const T& value) {
  std::string text;
  pack(value, text);
  return text;
}

void require(bool condition) {
  if (!condition) throw std::invalid_argument("malformed message");
}

std::int64_t bounded(const Json& json, std::int64_t least, std::int64_t most) {
  require(json.is_number_integer());
  const auto number = json.get<std::int64_t>();
  require(number >= least && number <= most);
  return number;
}

// What only ever reaches a screen or result.json. A command is escaped when it is shown.
void clean(std::string& text) { text = printable(text, 8192); }
void clean(Strings& lines) {
  for (std::string& line : lines) clean(line);
}
template <typename... Texts>
void clean_all(Texts&... texts) {
  (clean(texts), ...);
}
void tidy(auto& /*other*/) {}
void tidy(Hello& v) { clean_all(v.address, v.name); }
void tidy(Offer& v) { clean_all(v.name, v.log_dir); }
void tidy(ProcessRecord& v) { clean(v.last_words); }
void tidy(Finding& v) { clean_all(v.state, v.wait_point, v.stack); }
void tidy(Outcome& v) { clean(v.job_id); }
void tidy(Directive& v) { clean_all(v.refusal, v.job_id, v.waiting_for); }
void tidy(Cause& v) {
  require(v.status > 0 && v.status < 256);
  for (std::string& word : v.command) word = from_hex(word);
  clean_all(v.reason, v.host, v.name, v.log, v.tail, v.remedy);
}
void tidy(Fence& v) {
  for (const auto& [key, value] : v.entries) require(!contains(key + value, "\n"));
}

template <typename T>
void unpack(const Json& json, T& value) {
  if constexpr (std::is_same_v<T, int>) {
    value = static_cast<int>(bounded(json, -1, 1 << 30));
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    value = bounded(json, 0, kMaxProgress * kMaxProcesses);
  } else if constexpr (std::is_same_v<T, std::uint64_t>) {
    require(json.is_number_unsigned());
    json.get_to(value);
  } else if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, std::string>) {
    json.get_to(value);
  } else if constexpr (std::is_same_v<T, Order>) {
    value = static_cast<T>(bounded(json, 0, static_cast<int>(Order::kKill)));
  } else if constexpr (std::is_same_v<T, Cause::Kind>) {
    value = static_cast<T>(bounded(json, 0, static_cast<int>(Cause::Kind::kStopRequest)));
  } else if constexpr (std::is_same_v<T, Duration>) {
    value = Duration(bounded(json, 0, kNever.count() / 2));
  } else if constexpr (kIsOptional<T>) {
    if (!json.is_null()) unpack(json, value.emplace());
  } else if constexpr (kIsList<T>) {
    require(json.is_array());
    for (const Json& item : json) unpack(item, value.emplace_back());
  } else {
    std::size_t position = 0;
    std::apply([&](auto&... field) { (unpack(json.at(position++), field), ...); }, fields(value));
    tidy(value);
  }
}

template <typename T>
T unpacked(const Json& json) {
  T value{};
  unpack(json, value);
  return value;
}

template <typename T>
std::shared_ptr<const T> unpack_part(const Json& message, const char* key) {
  return message.contains(key) ? std::make_shared<T>(unpacked<T>(message[key])) : nullptr;
}

/// Without its closing brace. Every version starts a message so, and can name the other's number.
std::string open_message(int protocol, std::string_view kind, const std::string& body) {
  return cat("{\"protocol\":", protocol, ",\"", kind, "\":", body);
}

/// No message nests deeply, and a frame of nothing but brackets would cost many times its size.
bool shallow(std::string_view bytes) {
  constexpr int kMaxDepth = 12;
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < bytes.size() && depth <= kMaxDepth; ++i) {
    const char c = bytes[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted) depth += c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
  }
  return depth <= kMaxDepth;
}

template <typename Message, typename Read>
std::variant<std::monostate, Message, Relay> decode(std::string_view bytes, const Read& read) {
  try {
    require(shallow(bytes));
    const Json message = Json::parse(bytes);
    const int protocol = unpacked<int>(message.at("protocol"));
    if (protocol != kProtocolVersion) return Message{.protocol = protocol};
    if (message.contains("relay")) return unpacked<Relay>(message["relay"]);
    return read(message);
  } catch (const std::exception&) {
    return {};
  }
}

std::shared_ptr<const Plan> read_plan(const Json& json, const JobSpec& spec) {
  auto roster = unpacked<Roster>(json);
  require(std::ssize(roster) == spec.cluster.node_count);
  for (int rank = 0; rank < std::ssize(roster); ++rank)
    require(offer_fits(spec, rank, roster[rank]));
  return std::make_shared<Plan>(make_plan(spec, std::move(roster)));
}

}  // namespace

std::string encode(const Report& report) {
  return open_message(report.protocol, "report", packed(report)) + "}";
}

std::string encode(const Relay& relay) {
  return open_message(kProtocolVersion, "relay", packed(relay)) + "}";
}

std::string DirectiveEncoder::encode(const Directive& directive) {
  std::string text = open_message(directive.protocol, "directive", packed(directive));
  const auto add = [&text](const char* key, Part& part, const auto& source, const auto& content) {
    if (part.source != source) part = {source, packed(content)};
    text += cat(",\"", key, "\":");
    text += part.text;
  };
  if (directive.plan) add("roster", plan_, directive.plan, directive.plan->roster);
  if (directive.cause) add("cause", cause_, directive.cause, *directive.cause);
  if (directive.fence) add("fence", fence_, directive.fence, *directive.fence);
  if (directive.outcome) add("outcome", outcome_, directive.outcome, *directive.outcome);
  text += '}';
  return text;
}

std::variant<std::monostate, Report, Relay> decode_from_node(std::string_view bytes) {
  return decode<Report>(bytes, [](const Json& message) {
    auto report = unpacked<Report>(message.at("report"));
    require(std::max(report.progress.done, report.progress.total) <=
            kMaxProgress * kMaxProcessesPerNode);
    return report;
  });
}

std::variant<std::monostate, Directive, Relay> decode_from_leader(std::string_view bytes,
                                                                  const JobSpec& spec) {
  return decode<Directive>(bytes, [&spec](const Json& message) {
    auto directive = unpacked<Directive>(message.at("directive"));
    const int rank = directive.rank.value_or(0);
    require(rank >= 0 && rank < spec.cluster.node_count);
    if (message.contains("roster")) directive.plan = read_plan(message["roster"], spec);
    directive.cause = unpack_part<Cause>(message, "cause");
    directive.fence = unpack_part<Fence>(message, "fence");
    directive.outcome = unpack_part<Outcome>(message, "outcome");
    return directive;
  });
}

}  // namespace psrun
