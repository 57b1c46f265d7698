#include "runtime/fanout/child_launcher.hpp"

#include <unistd.h>

#include "runtime/fanout/input_relay.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr std::size_t kSecretDigits = 64;
constexpr std::size_t kMaxLineBytes = 128 << 10;
constexpr std::size_t kMaxLastWordsBytes = 1 << 20;
constexpr std::size_t kErrorBytesKept = 4096;

}  // namespace

std::string new_fanout_secret() { return random_hex(kSecretDigits); }

std::string read_fanout_secret() {
  // Byte by byte: what follows it belongs to the guardian.
  std::string secret;
  for (char digit = 0; secret.size() <= kSecretDigits && ::read(STDIN_FILENO, &digit, 1) == 1;) {
    if (digit == '\n') break;
    secret += digit;
  }
  if (secret.size() != kSecretDigits) {
    throw Error(kExitCannotGoOn,
                "the job's secret did not arrive on stdin; the --ssh command must "
                "pass stdin through, so it cannot have -n");
  }
  return secret;
}

ChildLauncher ChildLauncher::start(const FanoutNode& node, Environment variables,
                                   const std::string& secret) {
  variables.erase("PSRUN_SECRET");
  for (const auto& [name, value] : node.variables) variables[name] = value;
  Strings entries;
  for (const auto& [name, value] : variables) entries.push_back(cat(name, "=", value));
  std::vector<const char*> environment;
  for (const std::string& entry : entries) environment.push_back(entry.c_str());

  Pipe input = Pipe::open();
  Pipe output = Pipe::open();
  Pipe errors = Pipe::open();
  write_all(input.write.get(), secret + "\n");
  for (const Fd* fd : {&input.write, &output.read, &errors.read}) set_nonblocking(fd->get());
  return {.node = &node,
          .pid = spawn({node.command, environment, input.read.get(), output.write.get(),
                        errors.write.get()}),
          .input = std::move(input.write),
          .output = std::move(output.read),
          .errors = std::move(errors.read),
          .source = std::make_shared<ConsoleSource>(
              ConsoleSource{LineTagger("", kMaxLineBytes), ConsoleSource::Stream::kMarked}),
          .logging_in = node.dropped != nullptr};
}

Strings ChildLauncher::error_lines(std::string_view bytes) {
  Strings lines = split(unfinished_error.append(bytes), '\n');
  unfinished_error = lines.back().substr(0, kMaxLineBytes);
  lines.pop_back();
  for (std::string& line : lines) line += '\n';
  return lines;
}

ChildLauncher::Said ChildLauncher::hear(const std::string& error_line) {
  if (report) {
    if (report->size() < kMaxLastWordsBytes) *report += error_line;
  } else if (error_line == kReportMark) {
    report.emplace();
  } else if (error_line == kJoinedMark) {
    stage = FanoutResult::Stage::kJoined;
  } else if (error_line == kOutcomeMark) {
    stage = FanoutResult::Stage::kToldOutcome;
  } else if (error_line == kInputWantedMark) {
    return Said::kInputWanted;
  } else if (logging_in && contains(error_line, kLoginMark)) {
    logging_in = false;
    return Said::kLoggedIn;
  } else {
    recent_errors += error_line;
    recent_errors.erase(0, recent_errors.size() - std::min(recent_errors.size(), kErrorBytesKept));
    if (!logging_in || !node->dropped(error_line)) return Said::kText;
  }
  return Said::kNothingNew;
}

}  // namespace psrun
