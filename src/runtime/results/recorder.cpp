#include "runtime/results/recorder.hpp"

#include "logging/messages.hpp"
#include "runtime/results/result_store.hpp"

namespace psrun {

void Recorder::await(std::function<void()> work) {
  if (writer_.run(std::move(work))) return;
  throw Error(kExitCannotGoOn, cat("the log folder ", shell_quote(launch_.spec.output.log_dir),
                                   " does not answer; choose another with --log_dir"));
}

void Recorder::check_folder() {
  await([wanted = launch_.spec.output.log_dir] { LogFolder::check_writable(wanted); });
}

void Recorder::open(const action::OpenLogs& request, bool leads) {
  const auto opened = std::make_shared<std::optional<LogFolder>>();
  const bool first_host = launch_.spec.cluster.own_host == launch_.spec.cluster.leader;
  await([=, wanted = launch_.spec.output.log_dir, links = launch_.platform.log_links,
         address = health_address_] {
    LogFolder& folder = opened->emplace(wanted, cat(request.run), request.job_id, address);
    if (!links.empty())
      folder.link_from({links, cat(request.run), request.job_id, address}, first_host);
  });
  folder_ = {opened, &opened->value()};
  events_.emplace(folder_, writer_);
  if (leads) events_->lead();
  events_->add(format_start_event(request.job_id) + std::exchange(early_events_, {}));
}

void Recorder::claim_logs(const Plan& plan, int rank) {
  Strings files;
  for (const ProcessId id : plan.by_node[rank]) {
    const std::string& name = plan.processes[id].log_name;
    files.push_back(name);
    if (launch_.spec.output.log_max_bytes > 0) files.push_back(LogFile::rotated_name(name));
  }
  writer_.post({[folder = folder_, files] { folder->claim(files); }});
}

void Recorder::add(const Milestone& milestone) {
  if (events_) return events_->add(format_event(milestone));
  early_events_ += format_event(milestone);
}

void Recorder::lead(const std::vector<Milestone>& unheard) {
  std::string lines;
  for (const Milestone& milestone : unheard) lines += format_event(milestone);
  if (events_) events_->lead(lines);
}

bool Recorder::ask(const std::function<bool()>& question) {
  flush();
  const auto answer = std::make_shared<bool>();
  return writer_.run([answer, question] { *answer = question(); }) && *answer;
}

std::string Recorder::close(const Ending& ending, ResultDuty duty) {
  const std::string path = cat(launch_.spec.output.log_dir, "/", kResultFile);
  const bool has_last_word = writes_result(
      duty,
      {.is_last_out =
           [&] { return !folder_ || ask([folder = folder_] { return folder->is_last_out(); }); },
       // A fan-out sees to that itself.
       .has_result = [&] { return launch_.in_fanout || ask([path] { return exists(path); }); }});
  if (events_) {
    if (duty == ResultDuty::kIfLastOut && has_last_word) events_->lead();
    if (has_last_word) events_->add(format_end_event(*ending.outcome));
    events_->flush();
    events_.reset();
  }
  const auto stored_in = std::make_shared<std::string>();
  const bool answered = writer_.run(
      [=, &spec = launch_.spec, folder = std::move(folder_), address = health_address_]() mutable {
        if (has_last_word) *stored_in = store_result(spec, ending, folder.get(), address);
        folder.reset();
      });
  if (answered) return *stored_in;
  log::warning("the log folder does not answer, so it lacks result.json and the last output");
  return "";
}

}  // namespace psrun
