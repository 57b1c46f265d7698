// What reaches a node from other processes. Messages go on into the state machines, one a line.

#include "cli/psctl/report_page.hpp"
#include "fuzz/targets.hpp"
#include "logging/line_tagger.hpp"
#include "orchestrator/blame/last_words.hpp"
#include "orchestrator/invariant.hpp"
#include "orchestrator/launcher.hpp"
#include "orchestrator/protocol/wire.hpp"
#include "planner/frameworks/framework.hpp"
#include "report/report.hpp"
#include "unit/jobs.hpp"

namespace psrun::fuzz {
namespace {

constexpr Duration kPauseBetweenLines = 150ms;

JobSpec job_on_two_nodes() {
  JobSpec spec = job_of(1, 3, 2);
  spec.framework = &find_framework("mpi");
  spec.recovery.max_restarts = 1;
  return spec;
}

void report(const JobSpec& spec, const Ending& ending) {
  format_result(spec, ending);
  if (!ending.outcome->cause) return;
  promise(!contains(failure_block(*ending.outcome, ending.plan.get()), "\x1b"),
          "another node's text is made printable");
}

/// A node whose processes start at once, and end when they are signalled.
class Follower {
 public:
  explicit Follower(JobSpec job) : spec(std::move(job)) {}

  bool leads() const { return launcher_.node().leads(); }

  void deliver(const Event& event) {
    for (const Action& action : launcher_.step(now_, event)) act(action);
  }

  void wait() {
    now_ += kPauseBetweenLines;
    for (int ticks = 0; launcher_.next_deadline() <= now_; ++ticks) {
      promise(ticks < 100, "a node comes to rest");
      deliver(event::Tick{});
    }
  }

  const JobSpec spec;
  bool agreed = false;

 private:
  void act(const Action& action) {
    if (const auto* send = std::get_if<action::SendToLeader>(&action)) {
      const auto& report = std::get<Report>(send->message);
      encode(report);
      if (leads()) deliver(event::Reported{"own", report});
    } else if (const auto* sent = std::get_if<action::SendToNode>(&action)) {
      DirectiveEncoder().encode(sent->message);
      const auto* directive = std::get_if<Directive>(&sent->message);
      if (directive != nullptr && sent->route == "own") deliver(event::Heard{*directive});
    } else if (const auto* state = std::get_if<action::ClaimPorts>(&action)) {
      deliver(event::PortsClaimed{imagine_roster(spec, {})[state->position.rank]});
    } else if (const auto* signal = std::get_if<action::Signal>(&action)) {
      deliver(event::Exited{signal->process, {.signal = signal->signal}});
    } else if (std::holds_alternative<action::Sweep>(action)) {
      deliver(event::Swept{});
    } else if (const auto* finish = std::get_if<action::Finish>(&action)) {
      report(spec, {finish->outcome, launcher_.node().plan()});
      agreed = finish->agreed;
    }
  }

  Time now_{};
  Launcher launcher_{spec, {.id = 2, .rank = 1}, "", now_};
};

}  // namespace

bool reports(std::string_view input) try {
  const JobSpec spec = job_on_two_nodes();
  Actions out;
  Coordinator coordinator(spec, {.id = 1}, "job", {}, out);
  DirectiveEncoder encoder;
  Time now{};
  const auto step = [&](const auto& event) {
    coordinator.step(now, event);
    for (const Action& action : std::exchange(out, {})) {
      if (const auto* sent = std::get_if<action::SendToNode>(&action))
        encoder.encode(std::get<Directive>(sent->message));
      if (const auto* milestone = std::get_if<Milestone>(&action)) format_event(*milestone);
    }
  };
  for (const std::string& line : split(input, '\n')) {
    const auto message = decode_from_node(line, spec);
    if (const auto* report = std::get_if<Report>(&message)) {
      step(event::Reported{cat(report->node), *report});
    } else {
      step(event::RouteDropped{line});
    }
    now += kPauseBetweenLines;
    for (int ticks = 0; coordinator.next_deadline() <= now; ++ticks) {
      promise(ticks < 100, "the coordinator comes to rest");
      step(event::Tick{});
    }
  }
  return coordinator.finished();
} catch (const BrokenInvariant&) {
  return false;  // The reports contradict each other, and the launcher ends the job.
}

bool directives(std::string_view input) {
  Follower follower(job_on_two_nodes());
  for (const std::string& line : split(input, '\n')) {
    const auto message = decode_from_leader(line, follower.spec);
    if (const auto* heard = std::get_if<Directive>(&message))
      follower.deliver(event::Heard{*heard});
    follower.wait();
  }
  return follower.agreed;
}

bool elections(std::string_view input) {
  JobSpec spec = job_on_two_nodes();
  spec.cluster.min_nodes = 1;
  Follower follower(spec);
  for (const std::string& line : split(input, '\n')) {
    const auto message = decode_from_node(line, spec);
    const auto order = decode_from_leader(line, spec);
    if (const auto* election = std::get_if<ElectionMessage>(&message)) {
      follower.deliver(event::ElectionHeard{election->voted_for == 0 ? "" : "other", *election});
    } else if (const auto* report = std::get_if<Report>(&message); report && report->node != 0) {
      follower.deliver(event::Reported{cat(report->node), *report});
    } else if (const auto* directive = std::get_if<Directive>(&order)) {
      follower.deliver(event::Heard{*directive});
    }
    follower.wait();
  }
  return follower.leads();
}

bool role_messages(std::string_view input) {
  const auto message = decode_from_role(input);
  if (const auto* word = std::get_if<RoleMessage>(&message)) {
    const auto [done, total] = word->progress;
    promise(0 <= done && done <= total && total <= kMaxProgress, "progress stays in its range");
    const JobSpec spec = job_on_two_nodes();
    return make_plan(spec, imagine_roster(spec, {})).find(word->name) != nullptr;
  }
  return std::holds_alternative<Question>(message);
}

bool events(std::string_view input) try {
  const Json result = Json::parse(format_result({}, {std::make_shared<Outcome>()}));
  const Timeline timeline = build_timeline(result, input);
  promise(!contains(report_page(result, timeline), "<script"), "text stays text");
  return timeline.unreadable_lines == 0;
} catch (const Json::exception&) {
  return false;  // psctl says that the file is damaged.
}

bool pmi(std::string_view input) {
  const JobSpec spec = job_on_two_nodes();
  Pmi1 server(make_plan(spec, imagine_roster(spec, {})), 1);
  Actions replies;
  for (const std::string& line : split(input, '\n')) {
    server.handle(0, line, replies);
    if (const auto fence = server.waiting_fence()) server.pass(*fence, replies);
  }
  for (const Action& reply : replies) {
    const auto& [process, line, to_sidecar] = std::get<action::BootstrapReply>(reply);
    promise(!contains(line, "\n"), "a reply is one line");
    promise(to_sidecar || line.starts_with("cmd="), "a rank is answered with a command");
  }
  return !server.desertion(0);
}

bool role_output(std::string_view input) {
  std::string whole, in_pieces;
  LineTagger("> ", 40).feed(input, whole);
  LineTagger tagger("> ", 40);
  for (std::size_t at = 0; at < input.size(); at += 7) tagger.feed(input.substr(at, 7), in_pieces);
  promise(whole == in_pieces, "the console does not depend on how the output was read");

  const Strings tail = tail_of(input);
  promise(!contains(join(tail, ""), "\x1b"), "a tail is printable");
  loss_in(ExitStatus{1}, tail);
  remedy_of({.reason = reason::Failed{}, .tail = tail});
  parse_python_stack(input);
  since_healthy(split(input, '\n'));
  return !error_line(tail).empty();
}

}  // namespace psrun::fuzz
