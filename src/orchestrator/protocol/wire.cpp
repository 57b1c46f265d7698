#include "orchestrator/protocol/wire.hpp"

#include <boost/mp11/algorithm.hpp>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "orchestrator/protocol/schema.hpp"

namespace psrun {
namespace {

using Json = nlohmann::json;
using boost::mp11::mp_similar;

constexpr char kRecordSeparator = '\x1e';

template <typename T>
concept List = mp_similar<T, std::vector<int>>::value;
template <typename T>
concept Shared = mp_similar<T, std::shared_ptr<int>>::value;
template <typename T>
concept Optional = mp_similar<T, std::optional<int>>::value;

template <typename T>
void for_each_field(const T& value, const auto& visit) {
  const auto [type, listed, members] = schema::fields(const_cast<T&>(value));
  static const Strings keys = split_list(listed);
  auto key = keys.begin();
  std::apply([&](auto&... field) { (visit(*key++, field), ...); }, members);
}

template <typename T>
Json pack(const T& value, bool exact = false) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else if constexpr (std::is_same_v<T, std::string>) {
    return exact ? to_hex(value) : value;
  } else if constexpr (std::is_enum_v<T>) {
    return schema::names(value).at(static_cast<std::size_t>(value));
  } else if constexpr (std::is_same_v<T, Duration>) {
    return std::min(value, kNever / 2).count();
  } else if constexpr (Optional<T> || Shared<T>) {
    return value ? pack(*value, exact) : Json();
  } else if constexpr (std::is_same_v<T, Reason>) {
    const auto tagged = [](auto why) {
      return Json{{std::get<0>(schema::fields(why)), pack(why)}};
    };
    return std::visit(tagged, value);
  } else if constexpr (List<T>) {
    Json items;
    for (const auto& item : value) items.push_back(pack(item, exact));
    return items;
  } else {
    Json object = Json::object();
    for_each_field(value, [&](const std::string& key, const auto& field) {
      Json packed = pack(field, exact || schema::is_exact(key));
      if (!packed.is_null() && packed != false) object[key] = std::move(packed);
    });
    return object;
  }
}

void require(bool condition) {
  if (!condition) throw std::invalid_argument("malformed message");
}

std::int64_t bounded(const Json& json, std::int64_t least, std::int64_t most) {
  require(json.is_number_integer() && json.get<std::int64_t>() >= least &&
          json.get<std::int64_t>() <= most);
  return json;
}

void check(const auto& /*other*/) {}
void check(const Cause& cause) { require(cause.status > 0 && cause.status < 256); }
void check(const Report& report) {
  require(std::max(report.progress.done, report.progress.total) <=
          kMaxProgress * kMaxProcessesPerNode);
}
void check(const View& view) {
  require(view.resizes == 0 || view.last_resize);
  std::unordered_set<ProcessId> servers;
  for (const Member& server : view.servers) servers.insert(server.process);
  for (const Slot& slot : view.slots) {
    const auto is_server = [&](ProcessId id) { return servers.contains(id); };
    require(!slot.holders.empty() && std::ranges::all_of(slot.holders, is_server) &&
            (slot.joining == kNoProcess || is_server(slot.joining)));
  }
}
void check(const Fence& fence) {
  for (const auto& [key, value] : fence.entries) require(!contains(key + value, "\n"));
}

/// What is null or missing keeps its default.
template <typename T>
void unpack(const Json& json, T& value, bool exact = false) {
  if (json.is_null()) return;
  if constexpr (std::is_same_v<T, bool>) {
    json.get_to(value);
  } else if constexpr (std::is_same_v<T, std::uint64_t>) {
    require(json.is_number_unsigned());
    json.get_to(value);
  } else if constexpr (std::is_integral_v<T>) {
    value = std::is_same_v<T, int> ? bounded(json, -1, 1 << 30)
                                   : bounded(json, 0, kMaxProgress * kMaxProcesses);
  } else if constexpr (std::is_same_v<T, std::string>) {
    const auto& text = json.get_ref<const std::string&>();
    value = exact ? from_hex(text) : printable(text, text.size());
  } else if constexpr (std::is_enum_v<T>) {
    const auto names = schema::names(value);
    const auto found = std::ranges::find_if(names, [&](const char* name) { return json == name; });
    require(found != names.end());
    value = static_cast<T>(found - names.begin());
  } else if constexpr (std::is_same_v<T, Duration>) {
    value = Duration(bounded(json, 0, kNever.count() / 2));
  } else if constexpr (Optional<T>) {
    unpack(json, value.emplace(), exact);
  } else if constexpr (Shared<T>) {
    const auto made = std::make_shared<std::remove_const_t<typename T::element_type>>();
    unpack(json, *made);
    value = made;
  } else if constexpr (std::is_same_v<T, Reason>) {
    boost::mp11::mp_for_each<Reason>([&](auto why) {
      const auto found = json.find(std::get<0>(schema::fields(why)));
      if (found != json.end()) unpack(*found, value.template emplace<decltype(why)>());
    });
  } else if constexpr (List<T>) {
    require(json.is_array());
    for (const Json& item : json) unpack(item, value.emplace_back(), exact);
  } else {
    require(json.is_object());
    for_each_field(value, [&](const std::string& key, auto& field) {
      if (const auto found = json.find(key); found != json.end())
        unpack(*found, field, exact || schema::is_exact(key));
    });
    check(value);
  }
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// Only a plan's roster travels.
void complete(std::shared_ptr<const Plan>& plan, const JobSpec& spec) {
  if (!plan) return;
  const auto nodes = static_cast<int>(plan->roster.size());
  require(plan->founders > 0 && plan->founders <= nodes && nodes <= spec.cluster.most_seats());
  for (int node = 0; node < nodes; ++node)
    require(offer_fits(spec, {node, nodes}, plan->roster[node]));
  plan = std::make_shared<Plan>(make_plan(spec, plan->roster, plan->founders, plan->version));
}

void complete(std::shared_ptr<const ReplicatedState>& replicated, const JobSpec& spec) {
  if (replicated) complete(std::const_pointer_cast<ReplicatedState>(replicated)->record.plan, spec);
}

void complete(Report& /*report*/, const JobSpec& /*spec*/) {}

void complete(Directive& directive, const JobSpec& spec) {
  const auto [rank, size] = directive.position.value_or(NodePosition());
  require(rank >= 0 && rank < size &&
          size <= spec.cluster.most_seats() + (spec.cluster.elastic() ? 1 : 0));
  // The outcome comes with the last plan, in which the node may have had no part.
  require(!directive.plan || directive.outcome || std::ssize(directive.plan->roster) == size);
  complete(directive.plan, spec);
  complete(directive.replicated, spec);
}

/// Every version has `protocol` at the top of its first object, and so can name another's number.
template <typename Message>
Decoded<Message> decode(std::string_view bytes, const JobSpec& spec) try {
  require(is_shallow_json(bytes));
  Message message;
  for (const std::string& record : split(bytes, kRecordSeparator)) {
    const Json json = Json::parse(record);
    const auto protocol = static_cast<int>(bounded(json.at("protocol"), 0, 1 << 30));
    if (protocol != kProtocolVersion) return Message{.protocol = protocol};
    if (json.contains("relay")) {
      Relay relay;
      unpack(json["relay"], relay);
      return relay;
    }
    if (json.contains("election")) {
      ElectionMessage election;
      unpack(json["election"], election);
      complete(election.replicated, spec);
      return election;
    }
    unpack(json, message);
  }
  complete(message, spec);
  return message;
} catch (const std::exception&) {
  return {};
}

}  // namespace

bool is_shallow_json(std::string_view bytes) {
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

std::string encode(const Report& report) { return dump(pack(report)); }

std::string encode(const Relay& relay) {
  return dump({{"protocol", kProtocolVersion}, {"relay", pack(relay)}});
}

std::string encode(const ElectionMessage& election) {
  return dump({{"protocol", kProtocolVersion}, {"election", pack(election)}});
}

std::string DirectiveEncoder::encode(
    const std::variant<Directive, Relay, ElectionMessage>& message) {
  if (const auto* relay = std::get_if<Relay>(&message)) return psrun::encode(*relay);
  if (const auto* election = std::get_if<ElectionMessage>(&message))
    return psrun::encode(*election);
  Directive own = std::get<Directive>(message);
  Strings records(1);
  for_each_field(own, [&]<typename Field>(const std::string& key, Field& field) {
    if constexpr (Shared<Field>) {
      if (!field) return;
      Part& part = parts_[key];
      if (part.source != field)
        part = {field, dump({{"protocol", own.protocol}, {key, pack(field)}})};
      records.push_back(part.text);
      field.reset();
    }
  });
  records.front() = dump(pack(own));
  return join(records, cat(kRecordSeparator));
}

Decoded<Report> decode_from_node(std::string_view bytes, const JobSpec& spec) {
  return decode<Report>(bytes, spec);
}

Decoded<Directive> decode_from_leader(std::string_view bytes, const JobSpec& spec) {
  return decode<Directive>(bytes, spec);
}

}  // namespace psrun
