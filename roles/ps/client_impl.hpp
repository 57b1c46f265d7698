#pragma once

#include <deque>
#include <psrun/ps/client.hpp>

#include "ps/channel.hpp"
#include "ps/placement.hpp"
#include "ps/wire.hpp"

namespace psrun::ps {

using Positions = std::span<const uint32_t>;
using OnReply = std::function<void(Bytes)>;

void check_size(size_t given, size_t needed);
uint64_t random_number();

// Sends requests, and hands each reply to the function that came with its request.
class Client::Impl {
 public:
  Impl(const Identity& self, const ClientOptions& options);

  uint32_t server_count() const { return endpoints_.size(); }
  Op push_op() const { return synchronous ? Op::kHold : Op::kPush; }
  Table declare(std::string_view name, const Declare& declaration);
  Header header(Op op, const Table& table, uint32_t server) const;

  // Calls visit(server, head, positions) for each request that the keys need.
  void deal(Op op, const Table& table, Keys keys, size_t width,
            const std::function<void(uint32_t, zmq::message_t, Positions)>& visit);

  // Calls visit(server, head, part) for each request that a dense block needs.
  template <typename Float, typename Visit>
  void deal_dense(Op op, const Table& table, std::span<Float> block, Visit visit) {
    if (table.dense_size == 0) throw Error("this table is not a dense block: pass keys");
    check_size(block.size(), table.dense_size);
    const size_t width = table.spec.width;
    const Placement placement = placement_of(table);
    for (Key next = 0; !block.empty();) {
      const uint32_t server = placement.owner(next);
      const size_t most = std::min(rows_per_piece(width), block.size() / width);
      std::vector<Key> keys{next++};
      while (keys.size() < most && placement.owner(next) == server) keys.push_back(next++);
      const auto part = block.first(std::min(block.size(), keys.size() * width));
      block = block.subspan(part.size());
      visit(server, frame(bytes_of(header(op, table, server)), std::as_bytes(Keys(keys))), part);
    }
  }

  void send_rows(Op op, const Table& table, Keys keys, Floats rows, size_t width);
  void send_to_all(Op op, const Table& table, Bytes body = {}, const OnReply& on_reply = nullptr);
  void send(uint32_t server, Op op, zmq::message_t body = {}, OnReply on_reply = nullptr);
  void send(uint32_t server, zmq::message_t head, zmq::message_t body, OnReply on_reply = nullptr);
  void wait(std::chrono::milliseconds timeout = Channel::kForever);

  std::vector<double> meet(Meeting meeting, std::span<const double> values);
  [[noreturn]] void veto(std::string_view reason, Meeting meeting = Meeting::kBarrier);

  // In client_saves.cpp.
  double lead(Meeting meeting, const std::function<double()>& work);
  void order(FileStep step, SaveId save, const std::string& folder,
             const OnReply& on_reply = nullptr);
  void order_or_undo(FileStep step, FileStep undo, SaveId save, const std::string& folder);

  const bool synchronous;
  const uint32_t trainer;
  const uint32_t trainer_count;
  const bool restarted;
  std::vector<double> barrier_before_joining;

 private:
  struct Pending {
    uint32_t server;
    OnReply on_reply;
    zmq::message_t head;  // These two are kept only if the server would come back.
    zmq::message_t body;
  };

  Placement placement_of(const Table& table) const {
    return {server_count(), divide_up(table.dense_size, table.spec.width), table.first_server};
  }

  void arrive(Op op, Meeting meeting, Bytes body, OnReply on_reply);
  std::string describe(uint32_t server) const;
  void connect(uint32_t server);
  void transmit(uint32_t server, zmq::message_t head, zmq::message_t body);
  zmq::message_t receive(uint32_t server, std::chrono::milliseconds timeout);
  void rejoin(uint32_t server);
  zmq::message_t hello(uint32_t server) const;
  void deliver(uint32_t server, zmq::message_t& answer, const OnReply& on_reply) const;
  [[noreturn]] void give_up_on(uint32_t server);

  const std::vector<std::string> endpoints_;
  const std::string job_id_;
  const std::string key_;
  const std::chrono::milliseconds connect_timeout_;
  zmq::context_t context_;
  std::vector<std::unique_ptr<Channel>> channels_;
  bool joined_ = false;
  bool rejoins_ = false;
  uint64_t arrivals_ = random_number() >> 1;
  std::string loss_;
  std::vector<std::vector<uint32_t>> table_ids_;  // By table, then server.
  std::vector<std::vector<uint32_t>> dealt_;      // Kept between calls for its capacity.
  std::deque<Pending> pending_;
};

}  // namespace psrun::ps
