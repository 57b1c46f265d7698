// The messages between a client and a server. A request is a frame of Header and keys, and for some
// operations a second frame, the body. Each gets one reply, in order: a Status, then the result or
// the error's text.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <string_view>
#include <zmq.hpp>

#include <psrun/ps/types.hpp>

namespace psrun::ps {

static_assert(std::endian::native == std::endian::little, "numbers travel as they are in memory");

constexpr uint16_t kProtocol = 2;
constexpr size_t kMaxFrameBytes = 16 << 20;
constexpr size_t kPieceBytes = 2 << 20;  // Larger transfers are cut up and overlap.
constexpr uint32_t kMaxWidth = 1 << 18;
constexpr size_t kMaxTables = 4096;
constexpr size_t kMaxNameBytes = 255;
constexpr uint32_t kReader = UINT32_MAX;  // In a Hello, in place of a trainer's index.
constexpr std::string_view kExtraTable = "psrun.extra";  // Holds the `extra` of a save.

enum class Op : uint16_t {
  //         Keys  Body              Result
  kHello,    // -    Hello, job id     the latest barrier's sums
  kDeclare,  // -    Declare, name     the table's id, uint32_t
  kPull,     // yes  -                 weights
  kPush,     // yes  gradients         -
  kHold,     // yes  gradients         -       (a push that waits for the barrier)
  kAssign,   // yes  stored rows       -
  kScan,     // -    first row's index keys, then stored rows; nothing at the end
  kBarrier,  // name doubles           their sums (the name is a number that is not 0)
  kFinish,   // -    -                 -
  kVeto,     // name the reason        -       (arrives at a barrier, and fails it)
  kAge,      // -    -                 -       (ends an asynchronous step)
  kCount,    // -    -                 the number of rows, uint64_t
  kSetRate,  // -    a float           -
  kFiles,    // -    FileOrder, folder a SaveId, for kFind
};

enum class Status : uint64_t { kOk, kError, kTrainerLost, kVetoed };

// What a barrier is for, in place of its Header's table. All trainers must agree.
enum class Meeting : uint32_t { kBarrier, kSave, kLoad };

struct Header {
  uint16_t protocol = kProtocol;
  Op op = Op::kHello;
  uint32_t table = 0;
};

struct Hello {
  uint32_t trainer = 0;
  uint32_t trainer_count = 0;
  uint32_t server = 0;
  uint32_t server_count = 0;
};

struct Declare {
  TableSpec spec;
  uint64_t dense_size = 0;

  bool operator==(const Declare&) const = default;
};

struct SaveId {
  uint64_t token = 0;         // Random; it begins the names of the save's files.
  uint64_t server_count = 0;  // 0 if there is no save.
};

// One trainer leads the servers through a save or a load. Nothing that counts changes until all
// have done the first half.
enum class FileStep : uint64_t {
  kWrite,
  kDiscard,
  kCommit,
  kSweep,
  kFind,
  kStage,
  kUnstage,
  kAdopt
};

struct FileOrder {
  FileStep step = FileStep::kFind;
  SaveId save;
};

using Bytes = std::span<const std::byte>;

template <typename T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

inline Bytes text_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline Bytes contents(const zmq::message_t& frame) {
  return {frame.data<std::byte>(), frame.size()};
}

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <typename T>
std::span<const T> as_array(Bytes bytes) {
  if (bytes.size() % sizeof(T) != 0) throw Error("malformed message: a partial number");
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

// Removes a T from the front of `bytes`.
template <typename T>
T take(Bytes& bytes) {
  if (bytes.size() < sizeof(T)) throw Error("malformed message: too short");
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  bytes = bytes.subspan(sizeof(T));
  return value;
}

// A frame that starts with `front` and has room for `spare` more bytes.
inline zmq::message_t frame(Bytes front, size_t spare) {
  zmq::message_t message(front.size() + spare);
  std::copy(front.begin(), front.end(), message.data<std::byte>());
  return message;
}

inline zmq::message_t frame(Bytes front, Bytes back = {}) {
  zmq::message_t message = frame(front, back.size());
  std::copy(back.begin(), back.end(), message.data<std::byte>() + front.size());
  return message;
}

// ZeroMQ leaves a small frame where it arrived in its buffer, at any address.
inline void align(zmq::message_t& message) {
  if (reinterpret_cast<uintptr_t>(message.data()) % 8 != 0) message = frame(contents(message));
}

template <typename T>
T* room(zmq::message_t& message, size_t offset) {
  return reinterpret_cast<T*>(message.data<std::byte>() + offset);
}

inline size_t row_bytes(size_t width) { return sizeof(Key) + width * sizeof(float); }

inline size_t rows_per_piece(size_t width) {
  return std::max<size_t>(1, kPieceBytes / row_bytes(width));
}

}  // namespace psrun::ps
