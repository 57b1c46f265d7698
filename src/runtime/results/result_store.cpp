#include "runtime/results/result_store.hpp"

#include <future>

#include "logging/messages.hpp"

namespace psrun {

std::string store_result(const JobSpec& spec, const Ending& ending, LogFolder* logs,
                         const std::string& health_address) {
  std::optional<LogFolder> taken;
  try {
    if (logs == nullptr && ending.outcome->exit_code() == kExitUsage) return "";
    if (logs == nullptr)
      logs = &taken.emplace(spec.output.log_dir, random_hex(16), random_hex(8), health_address);
  } catch (const Error&) {
    // Either that is the cause that is being reported, or a greater one is.
    return "";
  }
  logs->restore();
  logs->claim({kResultFile});
  const std::string path = cat(logs->path(), "/", kResultFile);
  if (!write_file_atomically(path, format_result(spec, ending))) {
    log::warning(system_error("write " + shell_quote(path)).what());
  }
  return logs->path();
}

std::string result_in(const std::string& log_dir) {
  const auto promise = std::make_shared<std::promise<std::string>>();
  std::future<std::string> text = promise->get_future();
  try_for(5s, [=] {
    promise->set_value(read_file(cat(log_dir, "/", kResultFile), 1 << 30).value_or(""));
  });
  return text.wait_for(0s) == std::future_status::ready ? text.get() : "";
}

void store_bare_result(const std::string& log_dir, int status, const std::string& text) {
  const auto outcome = std::make_shared<Outcome>();
  if (status != 0) outcome->cause = cause_of({status, text});
  try_for(5s, [=] { store_result({.output = {.log_dir = log_dir}}, {outcome}, nullptr); });
}

void overrule_result(const std::string& log_dir, const std::string& result, int status,
                     const std::string& text) {
  const std::string mended = with_other_ending(result, {.cause = cause_of({status, text})});
  if (mended.empty()) return;
  try_for(5s, [=] { write_file_atomically(cat(log_dir, "/", kResultFile), mended); });
}

}  // namespace psrun
