#include "runtime/questions/py_spy.hpp"

#include <sys/resource.h>
#include <unistd.h>
#include <array>

#include "spawner/procfs.hpp"
#include "spawner/spawn.hpp"

namespace psrun {
namespace {

constexpr std::size_t kMaxOutputBytes = 1 << 20;

}  // namespace

void PySpy::run(const RoleSpec& role, pid_t pid, Strings arguments, const Done& done) try {
  if (!base_name(open_file(pid, "../exe")).starts_with("python")) return done("");
  const std::string program =
      find_on_path("py-spy", cat(launch_.search.path, ":", parent_folder(role.command.front())));
  if (program.empty()) return done("install py-spy to see Python's stacks");
  arguments.insert(arguments.begin(), program);
  arguments.insert(arguments.end(), {"--nonblocking", "--pid", cat(pid)});
  Pipe output = Pipe::open();
  const int sink = output.write.get();
  // So that it takes time which the job has left over.
  ::setpriority(PRIO_PROCESS, spawn({arguments, {}, sink, sink, sink}), 10);
  const auto spy = runs_.insert(runs_.end(), {std::move(output.read)});
  poller_.watch(spy->output.get(), [this, spy, done] {
    std::array<char, 16 << 10> buffer;
    const ssize_t count = ::read(spy->output.get(), buffer.data(), buffer.size());
    if (count > 0 && spy->text.append(buffer.data(), count).size() < kMaxOutputBytes) return;
    const std::string text = std::move(spy->text);
    poller_.close(spy->output);
    runs_.erase(spy);
    done(text);
  });
} catch (const Error& error) {
  done(error.what());
}

}  // namespace psrun
