// Debian's libzmq.a is compiled for programs: it expects three of glibc's variables inside the file
// that it is linked into. A shared library gets these copies instead, through the linker's --wrap.

#include <netinet/in.h>

#include <cstdio>

extern "C" {

extern std::FILE* __real_stderr;

std::FILE* __wrap_stderr = __real_stderr;
in6_addr __wrap_in6addr_any = IN6ADDR_ANY_INIT;
char __wrap___libc_single_threaded = 0;
}
