#pragma once

#include <functional>

#include "ps/replication/slot_log.hpp"
#include "ps/replication/table_copy.hpp"

namespace psrun::ps {

// Leads one slot for one term. It puts the slot's events in order, sends them to the backups, and
// lets a reply go or disk work begin only when every backup has all that came before.
//
// A term begins with each backup sending the entries that others may lack. Once a backup has done
// so, it takes no more from an earlier primary, which can then acknowledge nothing new.
class Primary {
 public:
  using Send = std::function<void(uint32_t server, PeerMessage)>;

  Primary(uint32_t slot, SlotLog& log, HostActions& out, Send send)
      : slot_(slot), log_(log), out_(out), send_(std::move(send)) {}

  // For each placement of this term.
  void place(const SlotPlace& place);
  void come_back(std::string journal);

  // Whether it takes a request or a departure now.
  bool is_free() const;
  void take(Requested event);
  void take(const Departure& departure);

  void hear(uint32_t server, PeerMessage message);
  void take(DiskResult result);
  void tick();

  // Then the tables must stand still, and only the result may come.
  bool is_on_disk() const { return disk_ == Disk::kWorking; }
  // A backup that has held up the slot for seconds.
  std::optional<uint32_t> laggard() const;

 private:
  struct Backup {
    std::optional<uint64_t> applied;  // None until it has said so in this term.
    uint64_t sent = 0;
    int silent_ticks = 0;
  };

  // A server that gets a copy, and then the entries since. Once it has been sent all, it is a
  // Backup.
  struct Joiner {
    uint32_t server = 0;
    uint32_t join = 0;
    int pieces_wanted = 0;
    std::optional<TableCopy> tables;
    std::string state;
    bool installs = false;
    Backup progress;
    int64_t credit = 0;  // Bytes of new entries that it can still catch up with.
    std::optional<uint64_t> counts_from;
    bool is_copied = false;
  };

  enum class Disk : uint8_t { kIdle, kAwaitsBackups, kWorking, kSharing };

  void append(PeerMessage entry);
  void hold(ServerActions actions);
  void advance();
  void share_loaded();
  void serve(Joiner& joiner);
  void send_pieces(Joiner& joiner);
  void release();
  uint64_t committed() const;

  const uint32_t slot_;
  SlotLog& log_;
  HostActions& out_;
  const Send send_;
  std::map<uint32_t, Backup> backups_;
  std::optional<Joiner> joiner_;
  bool leads_ = false;  // It has heard from all backups.
  std::deque<std::pair<uint64_t, ServerAction>> held_;
  Disk disk_ = Disk::kIdle;
  bool logs_result_ = false;
  std::optional<TableCopy> loaded_;  // While they are being shared.
  Frame rest_of_result_;
};

}  // namespace psrun::ps
