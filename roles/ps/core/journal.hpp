#pragma once

#include <map>

#include "ps/protocol/bytes.hpp"

namespace psrun::ps {

// Must be on record before the replies that follow it are sent.
struct Remember {
  std::string bytes;
  bool afresh = false;  // They replace the record, and are not added to it.
};

// The notes that a server leaves for its next life, by key. They are recorded as a log of batches,
// each of which counts whole or not at all.
class Journal {
 public:
  // One that is not kept costs nothing.
  explicit Journal(bool kept) : kept_(kept) {}
  bool kept() const { return kept_; }

  template <typename T>
  void put(const std::string& key, const T& value) {
    if (kept_) put_bytes(key, packed(value));
  }

  // What has been put since the last call.
  std::optional<Remember> take_batch();

  // All notes, in a record of their own.
  Remember whole() const;

  void recall(Bytes record);

  template <typename T>
  std::optional<T> get(const std::string& key) const {
    const auto found = notes_.find(key);
    if (found == notes_.end()) return std::nullopt;
    return unpacked<T>(text_bytes(found->second));
  }

 private:
  void put_bytes(const std::string& key, std::string value);

  bool kept_;
  std::map<std::string, std::string> notes_;
  std::string batch_;
  size_t room_ = 0;  // Bytes that the log may grow by before it is written afresh.
};

}  // namespace psrun::ps
