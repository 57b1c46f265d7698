// Values as bytes, for messages, the journal and files.
#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <psrun/ps/types.hpp>
#include <span>
#include <string>
#include <tuple>
#include <vector>

namespace psrun::ps {

static_assert(std::endian::native == std::endian::little, "numbers travel as they are in memory");

using Bytes = std::span<const std::byte>;

template <typename T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

inline Bytes text_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The bytes must be aligned for a T.
template <typename T>
std::span<const T> as_array(Bytes bytes) {
  if (bytes.size() % sizeof(T) != 0) throw Error("malformed message: a partial number");
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

// Removes so many from the front of `bytes`.
inline Bytes take_bytes(Bytes& bytes, size_t count) {
  if (bytes.size() < count) throw Error("malformed message: too short");
  const Bytes front = bytes.first(count);
  bytes = bytes.subspan(count);
  return front;
}

// A type that is more than numbers lists its members as `auto fields() { return std::tie(...); }`.
template <typename T>
concept HasFields = requires(T value) {
  value.fields();
};

template <typename T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;

template <typename T>
void pack(std::string& out, const T& value) {
  if constexpr (HasFields<T>) {
    std::apply([&](auto&... field) { (pack(out, field), ...); }, const_cast<T&>(value).fields());
  } else if constexpr (Optional<T>) {
    pack(out, value.has_value());
    if (value) pack(out, *value);
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    out += as_text(bytes_of(value));
  } else if constexpr (std::is_arithmetic_v<typename T::value_type>) {
    pack(out, uint64_t{value.size()});
    out += as_text(std::as_bytes(std::span(value)));
  } else {
    pack(out, uint64_t{value.size()});
    for (const auto& item : value) pack(out, item);
  }
}

template <typename... T>
std::string packed(const T&... values) {
  std::string out;
  (pack(out, values), ...);
  return out;
}

// Removes a T from the front of `bytes`.
template <typename T>
T take(Bytes& bytes) {
  T value{};
  if constexpr (HasFields<T>) {
    std::apply([&]<typename... Field>(Field&... field) { ((field = take<Field>(bytes)), ...); },
               value.fields());
  } else if constexpr (Optional<T>) {
    if (take<bool>(bytes)) value = take<typename T::value_type>(bytes);
  } else if constexpr (std::is_same_v<T, bool>) {
    value = take<uint8_t>(bytes) != 0;
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    std::memcpy(&value, take_bytes(bytes, sizeof(T)).data(), sizeof(T));
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = as_text(take_bytes(bytes, take<uint64_t>(bytes)));
  } else {
    for (auto left = take<uint64_t>(bytes); left > 0; --left) {
      value.push_back(take<typename T::value_type>(bytes));
    }
  }
  return value;
}

template <typename... T>
void take_into(Bytes& bytes, T&... values) {
  ((values = take<T>(bytes)), ...);
}

template <typename T>
T unpacked(Bytes bytes) {
  return take<T>(bytes);
}

}  // namespace psrun::ps
