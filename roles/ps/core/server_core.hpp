#pragma once

#include "ps/core/meetings.hpp"
#include "ps/core/save_record.hpp"

namespace psrun::ps {

// Throws unless the request has a header, of this version and from this attempt of the job.
void check_sender(const JobShape& job, const Request& request);
Reply refusal(const Route& route, const std::string& why);

constexpr const char* kOtherLists =
    "it was given other lists of servers and trainers than this client";

// Every decision about one slot. It has no clock, socket or file: the transport and the simulator
// both give it events, and carry out its actions in their order.
class ServerCore {
 public:
  // Only one that keeps a journal can come back, or be copied.
  ServerCore(const JobShape& job, uint32_t server, bool keeps_journal, size_t threads = 1);

  // Throws BrokenInvariant, and then nothing of that step has been acknowledged.
  ServerActions step(ServerEvent event);

  // All but the rows. A new core that takes it up, with the same rows, then behaves like this one.
  std::string state() const;
  Remember take_up(Bytes state, LocalTables tables);

  bool all_finished() const { return sessions_.all_finished(); }
  // Then a trainer's departure is wanted at once.
  bool anyone_waits() const { return meetings_.anyone_waits(); }
  const Store& store() const { return store_; }

 private:
  void on(CameBack& event);
  void on(Requested& event);
  void on(const Departure& departure);
  void on(DiskResult& result);
  void on(Abandoned& event);

  void recall(Bytes journal);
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
