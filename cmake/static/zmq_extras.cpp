// Stands in for the PGM, NORM and GSSAPI libraries that a distribution's libzmq.a refers to.
// libzmq reaches them only from multicast sockets and from sockets set up for Kerberos. psrun has
// neither, and no peer can select them.

#include <cstdio>
#include <cstdlib>

extern "C" {

// Called for every context, whatever its sockets.
bool pgm_init(void* /*error*/) { return true; }
bool pgm_shutdown() { return true; }

// StaticLink.cmake points every other symbol of those libraries here.
[[noreturn]] void psrun_zmq_extra() {
  (void)std::fputs("psrun: this build has no PGM, NORM or GSSAPI\n", stderr);
  std::abort();
}
}
