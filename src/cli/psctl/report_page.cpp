#include "cli/psctl/report_page.hpp"

#include <cmath>
#include <set>

#include "base/text.hpp"
#include "cli/psctl/status.hpp"
#include "report/account.hpp"

namespace psrun {
namespace {

/// Past this many, rows without a failure become thin lines, and the table starts folded.
constexpr std::size_t kRoomyRows = 40;
constexpr std::size_t kOpenCauses = 5;

constexpr std::string_view kHead = R"(<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; font: 14px/1.45 system-ui, sans-serif }
body { max-width: 78rem; margin: 1.5rem auto; padding: 0 1.5rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin: 0 }
h2 { font-size: 1.15rem; margin: 1.6rem 0 .5rem }
p { margin: .4rem 0 }
pre { margin: .4rem 0; padding: .6rem; background: #8882; white-space: pre-wrap }
summary { cursor: pointer }
.cause { border-left: 3px solid #c62f2f; padding-left: .7rem; margin: .7rem 0 }
.cause.calm { border-color: #737b85 }
.cause th { width: 1% }
table { border-collapse: collapse }
th, td { text-align: left; padding: .1rem 1.4rem .1rem 0; vertical-align: top }
th, .wide td { white-space: nowrap }
.wide { overflow-x: auto }
.lane { display: grid; grid-template-columns: 12rem 1fr; height: 20px; font-size: 12px }
.lane:hover { background: #8883 }
.lane > span, .lane i { overflow: hidden; white-space: nowrap; text-overflow: ellipsis }
.lane > span { padding-left: 1rem }
.lane > div { position: relative; margin-right: 4px }
.lane i { position: absolute; top: 1px; bottom: 1px; min-width: 4px; text-align: right }
.lane i, .key { font-style: normal; color: #fff; print-color-adjust: exact; -webkit-print-color-adjust: exact }
.node { margin-top: 6px }
.node > span { padding: 0; font-weight: bold }
.thin { height: 2px; margin: 0; font-size: 0 }
.thin i { top: 0; bottom: 0 }
.axis { position: sticky; top: 0; z-index: 1; background: Canvas }
.axis i { right: 0; text-align: left; color: inherit; border-left: 1px solid #888; padding-left: 3px }
.key { display: inline-block; margin-bottom: 3px; padding: 1px 6px; font-size: 12px }
.succeeded { background: #2b7d4f }
.failed { background: #c62f2f }
.victim { background: #8a6552 }
.survived { background: #b06a00 }
.stopped { background: #737b85 }
.lost { background: #8145b5 }
.present { background: #3a6ea8 }
@media (max-width: 40rem) {
  body { padding: 0 .7rem }
  th, td { padding-right: .7rem }
  .lane { grid-template-columns: 5.5rem 1fr }
  .lane > span { padding-left: .3rem }
  .axis i:nth-child(even) { display: none }
}
@media print {
  .axis { position: static }
  details::details-content { content-visibility: visible }
}
</style>
)";

/// By Span::Kind: the class, and the words of the key.
constexpr std::pair<const char*, const char*> kKinds[] = {
    {"succeeded", "succeeded"},        {"failed", "failed"},
    {"victim", "victim of a failure"}, {"survived", "tolerated or restarted alone"},
    {"stopped", "stopped by psrun"},   {"lost", "lost, or end unknown"},
    {"present", "node in the job"}};

/// Every text that is not the page's own goes through here.
std::string escaped(std::string_view text) {
  std::string safe = replace_all(printable(text, SIZE_MAX), "&", "&amp;");
  return replace_all(replace_all(replace_all(safe, "<", "&lt;"), ">", "&gt;"), "\"", "&quot;");
}

std::string element(std::string_view tag, std::string_view text) {
  return cat("<", tag, ">", escaped(text), "</", tag, ">");
}

std::string block(Strings lines) {
  for (std::string& line : lines) line = escaped(line);
  return lines.empty() ? "" : cat("<pre>", join(lines, "\n"), "</pre>");
}

std::string in_words(double seconds) {
  return format_duration(Duration(std::llround(std::clamp(seconds, 0.0, 1e10) * 1e6)));
}

std::string cause_html(const Incident& incident, bool is_calm, bool open) {
  std::string html =
      cat("<details class=\"cause", is_calm ? " calm" : "", "\"", open ? " open" : "", "><summary>",
          element("b", cat(incident.title, ", at ", in_words(incident.time), ":")), " ",
          escaped(headline_of(incident.cause)), "</summary>\n<table>");
  for (const auto& [label, text, lines] : facts_of(incident.cause)) {
    html += label.empty() ? "<tr><td colspan=2>" : cat("<tr>", element("th", label), "<td>");
    html += cat(escaped(text), block(lines), "\n");
  }
  return html + "</table></details>\n";
}

std::string changes_html(const Timeline& timeline) {
  if (timeline.changes.empty()) return "";
  std::string html = "<h2>Nodes</h2>\n<table>";
  const auto add = [&](double time, const std::string& text) {
    html += cat("<tr>", element("th", in_words(time)), element("td", text), "\n");
  };
  if (!timeline.first_leader.empty()) add(0, timeline.first_leader + " led at the start");
  for (const auto& [time, text] : timeline.changes) add(time, text);
  return html + "</table>\n";
}

std::string percent(double part, double whole) {
  return std::to_string(std::clamp(100 * part / whole, 0.0, 100.0)) + "%";
}

std::string lane_html(const Lane& lane, bool heading, bool crowded, double seconds) {
  std::string bars;
  bool thin = crowded;
  for (const Span& span : lane.spans) {
    // A lost node stands out, and its many processes need not.
    thin = thin && (span.kind == Span::kSucceeded || span.kind == Span::kStopped ||
                    span.kind == Span::kPresent || (span.kind == Span::kLost && !heading));
    const std::string tip = cat(lane.name, ": ", in_words(span.begin), " to ", in_words(span.end),
                                span.text.empty() ? "" : ", ", span.text);
    bars += cat("<i class=\"", kKinds[span.kind].first,
                "\" style=\"left:", percent(span.begin, seconds),
                ";width:", percent(span.end - span.begin, seconds), "\" title=\"", escaped(tip),
                "\">", escaped(span.text), "&nbsp;</i>");
  }
  return cat("<div class=\"lane", heading ? " node" : "", thin ? " thin" : "", "\">",
             element("span", lane.name), "<div>", bars, "</div></div>\n");
}

std::string axis_html(double seconds) {
  constexpr double kRound[] = {0.001, 0.005, 0.02, 0.1, 0.2, 0.5,  1,    2,     5,     15,
                               30,    60,    120,  300, 900, 1800, 3600, 10800, 21600, 86400};
  const auto* fit = std::ranges::lower_bound(kRound, seconds / 8);
  const double step = fit != std::end(kRound) ? *fit : std::ceil(seconds / 8 / 86400) * 86400;
  std::string html = "<div class=\"lane axis\"><span></span><div>";
  for (int tick = 0; tick * step < seconds * 0.95; ++tick) {
    html += cat("<i style=\"left:", percent(tick * step, seconds), "\">",
                tick == 0 ? "0" : in_words(tick * step), "</i>");
  }
  return html + "</div></div>\n";
}

std::string timeline_html(const Timeline& timeline) {
  const double seconds = std::max(timeline.seconds, 0.001);
  std::size_t rows = 0;
  for (const NodeLanes& node : timeline.nodes) rows += node.processes.size();
  std::string html = "<h2>Timeline</h2>\n<p>";
  for (const auto& [style, words] : kKinds)
    html += cat("<span class=\"key ", style, "\">", words, "</span> ");
  if (rows > kRoomyRows) html += "<p>Rows without a failure are thin. Point at a bar for its name.";
  if (timeline.estimated) {
    html +=
        "<p>events.jsonl is missing or incomplete. Processes that it lacks are drawn from the "
        "start of the last attempt, with their true lengths.";
  }
  if (timeline.unreadable_lines > 0)
    html += cat("<p>Skipped ", counted(timeline.unreadable_lines, "unreadable line"),
                " of events.jsonl.");
  html += cat("</p>\n<section>", axis_html(seconds),
              lane_html(timeline.attempts, true, false, seconds));
  // In one row, a short attempt would vanish beside a long one.
  const std::vector<Span>& attempts = timeline.attempts.spans;
  for (const Span& attempt : attempts) {
    if (attempts.size() < 2 || attempts.size() > kRoomyRows) break;
    html += lane_html(
        {attempt.text,
         {{attempt.begin, attempt.end, attempt.kind, in_words(attempt.end - attempt.begin)}}},
        false, false, seconds);
  }
  for (const NodeLanes& node : timeline.nodes) {
    html += lane_html(node.node, true, timeline.nodes.size() > kRoomyRows, seconds);
    for (const Lane& lane : node.processes)
      html += lane_html(lane, false, rows > kRoomyRows, seconds);
  }
  return html + "</section>\n";
}

std::string table_html(Json& result) {
  std::string html =
      cat("<h2>Processes</h2>\n<details", result["processes"].size() > kRoomyRows ? "" : " open",
          "><summary>", result["processes"].size(),
          " in the last attempt</summary>\n<div class=\"wide\"><table>");
  const auto victims = result["cause"].is_object()
                           ? result["cause"].value("victims", std::set<std::string>())
                           : std::set<std::string>();
  const char* tag = "th";
  for (Strings& row : status_table(result)) {
    row.pop_back();  // A result has no progress.
    if (victims.contains(row.front())) row[3] += ", victim";
    html += "<tr>";
    for (const std::string& cell : row) html += element(tag, cell);
    html += "\n";
    tag = "td";
  }
  return html + "</table></div></details>\n";
}

}  // namespace

std::string report_page(Json result, const Timeline& timeline) {
  const std::string title = cat("Job ", result.value("job_id", ""), ": ",
                                replace_all(result.value("status", ""), "_", " "));
  const std::string summary =
      cat("Exit status ", result.value("exit_code", 0), " after ", in_words(timeline.seconds), ", ",
          counted(result.value("attempts", 1), "attempt"), ", ",
          counted(std::ssize(timeline.nodes), "node"), ".",
          timeline.started_at.empty() ? "" : cat(" Started at ", timeline.started_at, "."));
  std::string html = cat(kPageStart, kHead, element("title", title), "\n", element("h1", title),
                         element("p", summary), "\n");
  if (!timeline.incidents.empty()) html += "<h2>Causes</h2>\n";
  for (std::size_t shown = 0; const Incident& incident : timeline.incidents) {
    const bool is_calm =
        incident.cause.contains("resize") || (shown == 0 && result["status"] == "stopped");
    html += cause_html(incident, is_calm, shown++ < kOpenCauses);
  }
  html += changes_html(timeline);
  if (timeline.nodes.empty()) return html + "<p>No process was started.</p>\n";
  return cat(html, timeline_html(timeline), table_html(result));
}

}  // namespace psrun
