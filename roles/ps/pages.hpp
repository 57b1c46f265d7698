#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>

namespace psrun::ps {

// Zeroed memory that grows without being copied, and costs nothing until it is touched.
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
    // The place comes from mmap, because ThreadSanitizer does not see mremap choose one.
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    constexpr int kMoveThere = MREMAP_MAYMOVE | MREMAP_FIXED;
    if (data_ && mremap(data_, size_ * sizeof(T), bytes, kMoveThere, start) == MAP_FAILED) {
      throw std::bad_alloc();
    }
    // Random access to small pages is mostly TLB misses.
    if (bytes >= kWorthHugePages) madvise(start, bytes, MADV_HUGEPAGE);
    data_ = static_cast<T*>(start);
    size_ = size;
  }

  void release() {
    if (data_) munmap(data_, size_ * sizeof(T));
    data_ = nullptr;
    size_ = 0;
  }

 private:
  static constexpr size_t kWorthHugePages = 16 << 20;

  T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace psrun::ps
