#pragma once

#include "ps/journal.hpp"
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
  explicit Store(Seat seat = {}, Journal journal = {})
      : seat_(seat), journal_(std::move(journal)) {}

  // Answers a request that changes no row.
  zmq::message_t read(const Request& request);
  // Answers any request that needs no other trainer.
  zmq::message_t serve(const Request& request);

  // A synchronous step: check each push as it comes, add them up in a fixed order, apply the sums.
  void check_push(const Request& request);
  void add_to_step(const Request& request);
  void apply_step();

  // Takes up the tables of its last life, as they were last saved or loaded. Says what is lost.
  std::string come_back();

  uint64_t rows() const;
  uint64_t bytes() const;

 private:
  zmq::message_t declare(const Request& request);
  zmq::message_t pull(const Request& request);
  zmq::message_t scan(const Request& request);
  void set_learning_rate(const Request& request);
  zmq::message_t use_files(const Request& request);
  LocalTable& table(const Request& request);

  // In store_journal.cpp.
  void note_save(SaveId save, std::string_view folder);
  void note_tables() const;
  void note_updates(size_t count);

  struct LastSave {
    SaveId id;
    uint64_t tables = 0;  // Later ones were declared after it.
    int64_t time = 0;
  };

  Seat seat_;
  Journal journal_;
  LastSave last_save_;
  std::string last_folder_;
  uint64_t updates_ = 0;  // Of rows, since that save.
  LocalTables tables_;
  LocalTables staged_;  // Loaded, and waiting until the other servers have loaded theirs.
};

}  // namespace psrun::ps
