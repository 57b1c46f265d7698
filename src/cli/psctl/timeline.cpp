#include "cli/psctl/timeline.hpp"

#include <cmath>
#include <ctime>
#include <map>
#include <set>

#include "base/text.hpp"
#include "cli/psctl/status.hpp"

namespace psrun {
namespace {

struct Event {
  double time = 0;
  std::string name;
  int attempt = 0;
  std::string process;
  std::string host;
  Json fields;
};

std::string text_at(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

std::optional<Event> parse_event(const std::string& line) {
  Json fields = parse_record(line);
  if (!fields.is_object() || fields["format"] != 1) return std::nullopt;
  std::tm date{};
  const std::string time = text_at(fields, "time");
  const char* fraction = ::strptime(time.c_str(), "%Y-%m-%dT%H:%M:%S", &date);
  if (fraction == nullptr) return std::nullopt;
  return Event{::timegm(&date) + (*fraction == '.' ? std::strtod(fraction, nullptr) : 0),
               text_at(fields, "event"),
               fields["attempt"].is_number_integer() ? fields["attempt"].get<int>() : 0,
               text_at(fields, "process"),
               text_at(fields, "host"),
               std::move(fields)};
}

/// In order, and counted from the first.
std::vector<Event> read_events(std::string_view text, Timeline& timeline) {
  std::vector<Event> events;
  for (const std::string& line : split_list(text, '\n')) {
    if (auto event = parse_event(line)) {
      events.push_back(std::move(*event));
    } else {
      ++timeline.unreadable_lines;
    }
  }
  if (events.empty()) return events;
  std::ranges::stable_sort(events, {}, &Event::time);
  timeline.started_at = events.front().fields["time"];
  const double start = events.front().time;
  for (Event& event : events) event.time -= start;
  timeline.seconds = std::max(timeline.seconds, events.back().time);
  return events;
}

struct Attempt {
  double begin = 0;
  double end = 0;
  Json cause;
};

/// The best that the result can tell, and over it what the events do.
std::map<int, Attempt> find_attempts(Json& result, std::vector<Event>& events, double seconds) {
  std::map<int, Attempt> attempts;
  double clock = 0;
  for (Json& entry : result["history"]) {
    const double begin = std::exchange(clock, clock + entry.value("seconds", 0.0));
    attempts[entry.at("attempt")] = {begin, clock, entry["cause"]};
  }
  if (attempts.empty()) {
    double longest = 0;
    for (Json& process : result["processes"])
      longest = std::max(longest, process.value("seconds", 0.0));
    attempts[result.value("attempts", 1) - 1] = {std::max(0.0, seconds - longest), seconds,
                                                 result["cause"]};
  }
  std::set<int> begun;
  for (Event& event : events) {
    if (event.name != "process_started" && event.name != "attempt_ended") continue;
    Attempt& attempt = attempts[event.attempt];
    if (begun.insert(event.attempt).second) attempt.begin = event.time;
    attempt.end = std::max(attempt.end, event.time);
    if (event.name == "attempt_ended") attempt = {attempt.begin, event.time, event.fields["cause"]};
  }
  return attempts;
}

bool is_victim(const Json& cause, const std::string& process) {
  return cause.is_object() && has(cause.value("victims", Strings()), process);
}

bool is_resize(const Json& cause) { return cause.contains("resize"); }

/// `cause` is that of the process's attempt.
void finish(Span& span, double time, Json& exit, const std::string& process, const Json& cause) {
  span.end = std::max(span.begin, time);
  span.text = state_in_words(exit);
  span.kind = exit["exit_code"] == 0 ? Span::kSucceeded : Span::kFailed;
  // psrun stops a process that hangs, but it is the one that failed.
  if (span.text == "stopped")
    span.kind = text_at(cause, "process") == process ? Span::kFailed : Span::kStopped;
  if (span.text == "unknown") span.kind = Span::kLost;
  if (exit.value("tolerated", false)) span.kind = Span::kSurvived;
  if (!is_victim(cause, process)) return;
  span.kind = Span::kVictim;
  span.text = "victim, " + span.text;
}

/// At the job's end every node leaves, which is no news.
void drop_last_goodbyes(std::vector<Event>& events) {
  const auto last_end =
      std::ranges::find(events.rbegin(), events.rend(), "attempt_ended", &Event::name);
  if (last_end == events.rend()) return;
  const auto is_goodbye = [](const Event& event) { return event.name == "node_left"; };
  events.erase(std::remove_if(last_end.base(), events.end(), is_goodbye), events.end());
}

void add_changes(std::vector<Event>& events, Timeline& timeline) {
  const std::map<std::string, std::string> words = {{"node_joined", " joined"},
                                                    {"node_left", " left"},
                                                    {"node_lost", " was lost"},
                                                    {"node_set_aside", " was set aside"},
                                                    {"leader_changed", " became the leader"}};
  bool has_begun = false;
  for (Event& event : events) {
    has_begun |= event.name == "process_started";
    if (event.name == "node_joined" && timeline.first_leader.empty())
      timeline.first_leader = event.host;
    if (event.name == "node_joined" && !has_begun) continue;
    if (words.contains(event.name))
      timeline.changes.emplace_back(event.time, event.host + words.at(event.name));
    if (event.name != "resized") continue;
    timeline.changes.emplace_back(
        event.time, cat("The job went from ", event.fields.value("previous_nodes", 0), " to ",
                        counted(event.fields.value("nodes", 0), "node"),
                        event.fields["in_place"] == true ? " in place" : ""));
  }
}

/// Finds or adds lanes, which keep the order in which they were first named.
class Lanes {
 public:
  explicit Lanes(std::vector<NodeLanes>& nodes) : nodes_(nodes) {}

  NodeLanes& node(const std::string& host) {
    const auto [entry, added] = hosts_.try_emplace(host, nodes_.size());
    if (added) nodes_.push_back({{host}});
    return nodes_[entry->second];
  }

  std::vector<Span>& process(const std::string& host, const std::string& name) {
    std::vector<Lane>& lanes = node(host).processes;
    const auto [entry, added] = processes_.try_emplace({host, name}, lanes.size());
    if (added) lanes.push_back({name});
    return lanes[entry->second].spans;
  }

 private:
  std::vector<NodeLanes>& nodes_;
  std::map<std::string, std::size_t> hosts_;
  std::map<std::pair<std::string, std::string>, std::size_t> processes_;
};

void add_nodes(const std::vector<Event>& events, double seconds, Lanes& lanes) {
  for (const Event& event : events) {
    const bool lost = event.name == "node_lost";
    if (event.name != "node_joined" && event.name != "node_left" && !lost) continue;
    std::vector<Span>& spans = lanes.node(event.host).node.spans;
    const bool present = !spans.empty() && spans.back().text.empty();
    if (event.name == "node_joined") {
      if (!present) spans.push_back({event.time, seconds, Span::kPresent});
    } else if (present) {
      spans.back() = {spans.back().begin, event.time, lost ? Span::kLost : Span::kPresent,
                      lost ? "lost" : "left"};
    }
  }
}

void add_processes(std::vector<Event>& events, std::map<int, Attempt>& attempts, Lanes& lanes) {
  // Found by pid, since a short run's exit may be stamped before its start.
  const auto run_of = [](Event& event) {
    return cat(event.attempt, " ", event.process, " ", event.fields["pid"].dump());
  };
  std::map<std::string, Event*> exits;
  for (Event& event : events) {
    if (event.name == "process_exited") exits[run_of(event)] = &event;
  }
  for (Event& event : events) {
    if (event.name != "process_started") continue;
    const Attempt& attempt = attempts[event.attempt];
    Span span{event.time, attempt.end, Span::kLost, "lost"};
    if (const auto exit = exits.find(run_of(event)); exit != exits.end()) {
      finish(span, exit->second->time, exit->second->fields, event.process, attempt.cause);
    } else {
      for (const Span& stay : lanes.node(event.host).node.spans) {
        if (stay.end >= span.begin) span.end = std::min(span.end, stay.end);
      }
    }
    lanes.process(event.host, event.process).push_back(span);
  }
}

void add_incidents(std::vector<Event>& events, std::map<int, Attempt>& attempts, Lanes& lanes,
                   std::multimap<double, Incident>& incidents) {
  for (Event& event : events) {
    const bool tolerated = event.name == "process_tolerated";
    if (!tolerated && event.name != "process_restarting") continue;
    const std::string title =
        cat(tolerated ? "Tolerated" : "Restarted alone", " in attempt ", event.attempt + 1L);
    incidents.insert({event.time, {title, event.fields["cause"], event.time}});
    // The run that it is about is the one whose end is nearest.
    std::vector<Span>& spans = lanes.process(event.host, event.process);
    const auto run = std::ranges::min_element(spans, {}, [&](const Span& span) {
      return span.kind == Span::kSucceeded ? HUGE_VAL : std::abs(span.end - event.time);
    });
    if (run != spans.end()) run->kind = Span::kSurvived;
  }
  for (const auto& [number, attempt] : attempts)
    incidents.insert(
        {attempt.end, {cat("Ended attempt ", number + 1L), attempt.cause, attempt.end}});
}

}  // namespace

Timeline build_timeline(Json result, std::string_view events_text) {
  Timeline timeline{.seconds = result.value("seconds", 0.0), .attempts = {"attempts"}};
  std::vector<Event> events = read_events(events_text, timeline);
  drop_last_goodbyes(events);
  add_changes(events, timeline);
  std::map<int, Attempt> attempts = find_attempts(result, events, timeline.seconds);
  Attempt& last = attempts.rbegin()->second;

  Lanes lanes(timeline.nodes);
  for (Json& process : result["processes"]) lanes.process(process.at("host"), process.at("name"));
  add_nodes(events, timeline.seconds, lanes);
  add_processes(events, attempts, lanes);
  for (Json& process : result["processes"]) {
    std::vector<Span>& spans = lanes.process(process["host"], process["name"]);
    if (!spans.empty() || process["pid"].is_null()) continue;
    const double end = last.begin + process.value("seconds", 0.0);
    finish(spans.emplace_back(Span{last.begin}), end, process, process["name"], last.cause);
    timeline.estimated = true;
  }
  for (const auto& [number, attempt] : attempts) {
    Span::Kind kind = attempt.cause.is_null() ? Span::kSucceeded : Span::kFailed;
    if (is_resize(attempt.cause) || (&attempt == &last && result["status"] == "stopped"))
      kind = Span::kStopped;
    timeline.attempts.spans.push_back(
        {attempt.begin, attempt.end, kind, cat("attempt ", number + 1L)});
  }

  // Mostly, what ended the last attempt ended the job. It is told once.
  const auto gist = [](const Json& cause) {
    return text_at(cause, "process") + text_at(cause, "reason");
  };
  if (gist(last.cause) == gist(result["cause"])) last.cause = nullptr;
  std::multimap<double, Incident> incidents = {{-1, {"Ended the job", result["cause"], last.end}}};
  add_incidents(events, attempts, lanes, incidents);
  for (auto& [time, incident] : incidents) {
    if (incident.cause.is_object()) timeline.incidents.push_back(std::move(incident));
  }
  return timeline;
}

}  // namespace psrun
