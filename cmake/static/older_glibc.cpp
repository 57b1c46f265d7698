// Debian 12's libgcc and libstdc++ archives call two functions that glibc 2.34 lacks. With these
// in their place, the same binaries run on RHEL 9, Amazon Linux 2023 and Ubuntu 22.04.

#include <dlfcn.h>
#include <link.h>
#include <sys/random.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <span>

#ifdef __GLIBC__

#if __GLIBC_PREREQ(2, 36)
// For std::random_device.
extern "C" std::uint32_t arc4random() noexcept {
  std::uint32_t value = 0;
  while (::getrandom(&value, sizeof value, 0) != sizeof value) {
    if (errno != EINTR) std::abort();
  }
  return value;
}
#endif

#if __GLIBC_PREREQ(2, 35) && (defined(__x86_64__) || defined(__aarch64__))
namespace {

struct FrameSearch {
  std::uintptr_t address = 0;
  std::uintptr_t unwind_table = 0;
};

int search_object(dl_phdr_info* object, std::size_t /*size*/, void* data) {
  auto& search = *static_cast<FrameSearch*>(data);
  bool holds_address = false;
  search.unwind_table = 0;
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const std::uintptr_t start = object->dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD && search.address - start < segment.p_memsz) holds_address = true;
    if (segment.p_type == PT_GNU_EH_FRAME) search.unwind_table = start;
  }
  return holds_address ? 1 : 0;
}

}  // namespace

// For the exception unwinder, which reads only dlfo_eh_frame.
// NOLINTNEXTLINE: the name and the parameters are glibc's.
extern "C" int _dl_find_object(void* address, dl_find_object* result) noexcept {
  FrameSearch search{.address = reinterpret_cast<std::uintptr_t>(address)};
  if (::dl_iterate_phdr(search_object, &search) == 0) return -1;
  *result = {};
  result->dlfo_eh_frame = reinterpret_cast<void*>(search.unwind_table);  // NOLINT(*-int-to-ptr)
  return 0;
}
#endif

#endif
