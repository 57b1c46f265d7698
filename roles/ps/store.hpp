#pragma once

#include <deque>
#include <string>
#include <vector>

#include "ps/shard.hpp"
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
  zmq::message_t declare(const Request& request);
  zmq::message_t pull(const Request& request);
  zmq::message_t scan(const Request& request);
  void push(const Request& request);
  void assign(const Request& request);

  // A synchronous step: check each push as it comes, add them up in a fixed order, apply the sums.
  void check_push(const Request& request);
  void add_to_step(const Request& request);
  void apply_step();

 private:
  struct Entry {
    Entry(std::string_view table_name, const Declare& declaration);

    std::string name;
    Declare declared;
    Shard shard;
    Shard step;
  };

  Entry& entry(const Request& request);

  std::deque<Entry> tables_;
};

}  // namespace psrun::ps
