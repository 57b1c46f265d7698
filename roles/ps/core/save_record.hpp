#pragma once

#include <deque>

#include "ps/core/server_actions.hpp"
#include "ps/core/store.hpp"

namespace psrun::ps {

// A server's memory of its saves and loads: what it may come back from, and what it has seen in
// each folder. It turns the orders of a turn's leader into work for the disk.
class SaveRecord {
 public:
  SaveRecord(Seat seat, Store& store, Journal& journal)
      : seat_(seat), store_(store), journal_(journal) {}

  // Throws if the order is of a turn that is over.
  DiskWork begin(FileOrder order);
  Answer end(DiskResult result);

  void unstage();

  void recall();

  // Coming back. Each gives the next thing to do: work that answers with restored(), or the end.
  ServerAction come_back(bool synchronous);
  ServerAction restored(DiskResult result);

 private:
  // A save that holds this server's rows as they were at some time.
  struct Copy {
    std::string folder;
    Manifest save;
    Tally tally;
    int64_t seconds = 0;
    std::vector<uint64_t> tables;  // The ids of those that it stands for, in order.

    auto fields() { return std::tie(folder, save, tally, seconds, tables); }
  };

  struct State {
    uint64_t ticket = 0;
    std::optional<Copy> base;     // The last that was committed or loaded.
    std::optional<Copy> written;  // A later one, which may or may not get committed.

    auto fields() { return std::tie(ticket, base, written); }
  };

  struct VisitNote {
    std::string folder;
    Visit visit;

    auto fields() { return std::tie(folder, visit); }
  };

  DiskWork work_for(FileOrder order) const;
  void take_effect(DiskResult& result);
  void adopt(const DiskResult& result);
  void track_changes();
  void note_visit(const std::string& folder);
  ServerAction restore_next();

  Seat seat_;
  Store& store_;
  Journal& journal_;
  State state_;
  Visits visits_;
  std::map<std::string, size_t> visit_numbers_;
  std::deque<std::pair<std::string, uint64_t>> latest_;  // A few folders' latest saves, as tokens.
  FileOrder order_;                                      // The one that the disk is working on.
  std::optional<uint64_t> staged_token_;
  LocalTables staged_;  // Loaded, and waiting until the other servers have loaded theirs.
  bool synchronous_ = false;
};

}  // namespace psrun::ps
