// Makes the SDK calls that its arguments name. test_sdk.py has its twin in Python.
#include <sys/wait.h>

#include <cstdio>
#include <psrun/membership.hpp>
#include <thread>

namespace {

std::string joined(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : "+") + item;
  return text;
}

void print_identity() {
  const auto self = psrun::identity();
  if (!self) return static_cast<void>(std::puts("outside"));
  std::printf("%s %s %d %d %d/%d %d/%d %d %d %s %s %s %s %s\n", self->name.c_str(),
              self->role.c_str(), self->is_server ? 1 : 0, self->index, self->local_index,
              self->local_count, self->node_rank, self->node_count, self->trainer_count,
              self->restart_count, self->job_id.c_str(), self->log_dir.c_str(),
              self->endpoint.c_str(), joined(self->servers).c_str(),
              joined(self->trainers).c_str());
}

void print_membership() {
  const psrun::Membership now = psrun::membership();
  std::printf("epoch %d: %d of %d at %s\n", now.epoch, now.index, now.trainer_count,
              joined(now.trainers).c_str());
  std::fflush(stdout);
}

void follow_membership() {
  for (int epoch = -1; access("go", F_OK) != 0; usleep(10'000)) {
    const int now = psrun::membership().epoch;
    if (std::exchange(epoch, now) != now) print_membership();
  }
}

void flood() {
  for (int done = 1; done <= 20'000; ++done) {
    psrun::beat();
    psrun::progress(done, 20'000);
  }
}

}  // namespace

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    const std::string call = argv[i];
    if (call == "identity") print_identity();
    if (call == "membership") print_membership();
    if (call == "follow") follow_membership();
    if (call == "ready") psrun::ready();
    if (call == "beat") psrun::beat();
    if (call == "progress") psrun::progress(3, 10);
    if (call == "further") psrun::progress(4, 10);
    if (call == "fail") psrun::fail(argv[++i]);
    if (call == "flood") flood();
    if (call == "thread") std::thread(psrun::ready).join();
    if (call == "wait") std::getchar();
    if (call == "fail_aside") std::thread(psrun::fail, "aside").detach();
    // Parent and child both make the remaining calls, the child first.
    if (int status = 0; call == "fork" && fork() > 0 && wait(&status) > 0 && status != 0) return 1;
  }
}
