#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace psrun::ps {

// Zeroed memory. Once it is large it grows without being copied, and costs nothing until it is
// touched. While it is small it is on the heap, since a process may have only 65,530 mappings.
template <typename T>
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { release(); }

  T& operator[](size_t i) const { return data_[i]; }
  size_t size() const { return size_; }

  void grow(size_t size) {
    const size_t bytes = size * sizeof(T);
    T* start = allocate(bytes);
    if (!mapped()) {
      std::copy_n(data_, size_, start);
      std::free(data_);
    } else if (mremap(data_, size_ * sizeof(T), bytes, kMoveThere, start) == MAP_FAILED) {
      throw std::bad_alloc();
    }
    // Random access to small pages is mostly TLB misses.
    if (bytes >= kWorthHugePages) madvise(start, bytes, MADV_HUGEPAGE);
    data_ = start;
    size_ = size;
  }

  void release() {
    mapped() ? void(munmap(data_, size_ * sizeof(T))) : std::free(data_);
    data_ = nullptr;
    size_ = 0;
  }

 private:
  static constexpr size_t kWorthMapping = 256 << 10;
  static constexpr size_t kWorthHugePages = 4 << 20;
  // The place comes from mmap, because ThreadSanitizer does not see mremap choose one.
  static constexpr int kMoveThere = MREMAP_MAYMOVE | MREMAP_FIXED;

  static T* allocate(size_t bytes) {
    void* start = bytes < kWorthMapping ? std::calloc(bytes, 1)
                                        : mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == nullptr || start == MAP_FAILED) throw std::bad_alloc();
    return static_cast<T*>(start);
  }

  bool mapped() const { return size_ * sizeof(T) >= kWorthMapping; }

  T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace psrun::ps
