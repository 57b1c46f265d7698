// psrun-server: what --builtin_servers runs. psrun stops it once the trainers are done.
#include <cstdio>
#include <psrun/ps/server.hpp>
#include <psrun/sdk.hpp>

int main() try {
  const auto self = psrun::identity();
  if (!self) throw std::runtime_error("psrun starts this program: give it --builtin_servers");
  psrun::ps::Server server(*self);
  psrun::ready();
  server.run_forever();
} catch (const std::exception& error) {
  std::fprintf(stderr, "psrun-server: %s\n", error.what());
  psrun::fail(error.what());
  return 1;
}
