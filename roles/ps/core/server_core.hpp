#pragma once

#include "ps/core/meetings.hpp"
#include "ps/core/save_record.hpp"

namespace psrun::ps {

// Every decision of one server. It has no clock, socket or file: the transport and the simulator
// both give it events, and carry out its actions in their order.
class ServerCore {
 public:
  // `comes_back` says that psrun would give this server another life.
  ServerCore(const JobShape& job, uint32_t server, bool comes_back, size_t threads = 1);

  // Throws BrokenInvariant, and then nothing of that step has been acknowledged.
  ServerActions step(ServerEvent event);

  bool all_finished() const { return sessions_.all_finished(); }
  // Then a trainer's departure is wanted at once.
  bool anyone_waits() const { return meetings_.anyone_waits(); }
  const Store& store() const { return store_; }

 private:
  void on(CameBack& event);
  void on(Requested& event);
  void on(const Departure& departure);
  void on(DiskResult& result);

  void check_sender(const Request& request) const;
  void greet(const Route& route, const Request& request);
  void serve_reader(const Route& route, const Request& request);
  void serve(Trainer& trainer, Request request);
  void change(Trainer& trainer, const Request& request);
  void use_disk(Trainer& trainer, const Request& request);
  void look_after_pushes_of(const Trainer& trainer);

  struct DiskUser {
    Trainer* trainer;
    Header request;
  };

  const JobShape job_;
  const Seat seat_;
  ServerActions out_;
  Journal journal_;
  Store store_;
  Sessions sessions_{job_.trainer_count, journal_, out_};
  Meetings meetings_{sessions_, store_, journal_};
  SaveRecord saves_{seat_, store_, journal_};
  std::optional<DiskUser> disk_user_;  // None while the server is coming back.
};

}  // namespace psrun::ps
