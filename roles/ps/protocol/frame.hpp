#pragma once

#include <algorithm>
#include <memory>

#include "ps/protocol/bytes.hpp"

namespace psrun::ps {

// A part of a message. Copies share the bytes, which are aligned for any number.
class Frame {
 public:
  Frame() = default;

  // `owner` keeps the bytes alive.
  Frame(const std::shared_ptr<void>& owner, Bytes bytes)
      : data_(owner, const_cast<std::byte*>(bytes.data())), size_(bytes.size()) {}

  // With room for so many bytes, which the maker fills in.
  explicit Frame(size_t size) : data_(new std::byte[size]), size_(size) {}

  // GCC 12 makes a slow loop of std::ranges::copy.
  explicit Frame(Bytes bytes) : Frame(bytes.size()) {
    std::copy_n(bytes.data(), size_, data_.get());
  }
  explicit Frame(std::string_view text) : Frame(text_bytes(text)) {}

  Bytes bytes() const { return {data_.get(), size_}; }
  size_t size() const { return size_; }

  template <typename T>
  T* at(size_t offset) const {
    return reinterpret_cast<T*>(data_.get() + offset);
  }

 private:
  std::shared_ptr<std::byte[]> data_;
  size_t size_ = 0;
};

}  // namespace psrun::ps
