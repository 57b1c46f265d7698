#pragma once

#include <psrun/ps/client.hpp>
#include <set>

#include "ps/client/requests.hpp"
#include "ps/protocol/key_map.hpp"

namespace psrun::ps {

// Deals the rows of a pull or a push out to their servers, in pieces that fit a frame.
class Dealer {
 public:
  using Keys = Client::Keys;
  using Floats = Client::Floats;

  explicit Dealer(Requests& requests) : requests_(requests), key_map_(requests.server_count()) {}

  const KeyMap& key_map() const { return key_map_; }

  void pull(const Table& table, Keys keys, std::span<float> weights, Op op = Op::kPull);
  void push(const Table& table, Keys keys, Floats gradients);
  void assign(const Table& table, Keys keys, Floats rows);

  void pull(const Table& dense, std::span<float> weights);
  void push(const Table& dense, Floats gradients);

  void mind_rate(const Table& table, float rate);

 private:
  using Positions = std::span<const uint32_t>;

  // Call visit(server, request, which) for each request that the keys, or the block, need.
  template <typename Visit>
  void deal(Op op, const Table& table, Keys keys, size_t width, Visit visit);
  template <typename Float, typename Visit>
  void deal_dense(Op op, const Table& table, std::span<Float> block, Visit visit);

  bool is_muted() const;
  void push_with(const Table& table, Floats gradients, const std::function<void(Op)>& send);
  void send_rows(Op op, const Table& table, Keys keys, Floats rows, size_t width);
  Requests::OnResult watch_magnitude(Op op, const Table& table);

  Requests& requests_;
  const KeyMap key_map_;
  std::vector<std::vector<uint32_t>> dealt_;  // Kept between calls for its capacity.
  std::set<uint64_t> near_overflow_;          // Tables.
};

}  // namespace psrun::ps
