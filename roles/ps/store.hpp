#pragma once

#include "ps/shard_file.hpp"
#include "ps/wire.hpp"

namespace psrun::ps {

struct Request {
  Header header;
  zmq::message_t head;
  zmq::message_t body;

  std::span<const Key> keys() const {
    return as_array<Key>(contents(head).subspan(sizeof(Header)));
  }
};

inline zmq::message_t reply(Bytes result = {}, Status status = Status::kOk) {
  return frame(bytes_of(status), result);
}

// A server's tables and the requests on them. Each is checked whole before it changes anything.
class Store {
 public:
  explicit Store(Seat seat = {}) : seat_(seat) {}

  // Answers a request that changes no row.
  zmq::message_t read(const Request& request);
  // Answers any request that needs no other trainer.
  zmq::message_t serve(const Request& request);

  // A synchronous step: check each push as it comes, add them up in a fixed order, apply the sums.
  void check_push(const Request& request);
  void add_to_step(const Request& request);
  void apply_step();

  uint64_t rows() const;
  uint64_t bytes() const;

 private:
  zmq::message_t declare(const Request& request);
  zmq::message_t pull(const Request& request);
  zmq::message_t scan(const Request& request);
  void set_learning_rate(const Request& request);
  zmq::message_t use_files(const Request& request);
  LocalTable& table(const Request& request);

  Seat seat_;
  LocalTables tables_;
  LocalTables staged_;  // Loaded, and waiting until the other servers have loaded theirs.
};

}  // namespace psrun::ps
