#include "runtime/questions/stack_reader.hpp"

#include <unistd.h>

#include <array>

#include "runtime/processes/inspection.hpp"
#include "spawner/procfs.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMaxDumpBytes = 1 << 20;

}  // namespace

void StackReader::read(const LocalProcess& process, const Reply& reply) {
  const pid_t pid = worker_of(process_tree(process.record.pid));
  const ProcessInfo info = process_info(pid).value_or(ProcessInfo());
  json::Value place = {
      {"program", info.name}, {"state", cat(info.state)}, {"wait_point", wait_point(pid)}};
  const std::string program = open_file(pid, "../exe");
  if (!base_name(program).starts_with("python")) return reply(place);
  const std::string spy = find_on_path(
      "py-spy", cat(launch_.search.path, ":", parent_folder(process.role->command.front())));
  try {
    if (!spy.empty()) return start_spy(spy, pid, place, reply);
    place["spy"] = "install py-spy to see Python's stacks";
  } catch (const Error& error) {
    place["spy"] = error.what();
  }
  reply(place);
}

void StackReader::start_spy(const std::string& program, pid_t pid, json::Value place,
                            const Reply& reply) {
  Pipe output = Pipe::open();
  const int sink = output.write.get();
  spawn({{program, "dump", "--nonblocking", "--json", "--pid", cat(pid)}, {}, sink, sink, sink});
  const auto spy = spies_.insert(spies_.end(), {std::move(output.read)});
  poller_.watch(spy->output.get(), [this, spy, place = std::move(place), reply]() mutable {
    std::array<char, 16 << 10> buffer;
    const ssize_t count = ::read(spy->output.get(), buffer.data(), buffer.size());
    if (count > 0 && spy->text.append(buffer.data(), count).size() < kMaxDumpBytes) return;
    place["spy"] = spy->text;
    poller_.close(spy->output);
    spies_.erase(spy);
    reply(place);
  });
}

}  // namespace psrun
