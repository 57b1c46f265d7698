#pragma once

#include <filesystem>
#include <psrun/view_file.hpp>

#include "ps/protocol/messages.hpp"
#include "ps/protocol/placement.hpp"

namespace psrun::ps {

// Says something to the user, after this process's name.
void tell_user(const Identity& self, const std::string& text);

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept { std::swap(number_, other.number_); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_ = -1;
};

// What psrun provides in the job's private folder on this node. There is none outside psrun, in a
// container that hides the folder, or for servers that a program starts by itself.
class Site {
 public:
  explicit Site(const Identity& self);

  bool exists() const { return !folder_.empty(); }
  bool servers_come_back() const { return exists() && restarts_servers_; }

  const JobShape& job() const { return job_; }
  // This process's number among the servers or the trainers. Unlike its index, it is nobody else's
  // in this attempt, even if the process has joined late.
  uint32_t number() const { return number_; }

  const Placement& placement() const { return placement_; }
  // Says whether there is a new one.
  bool update_placement();

  // The address of a server on this node, which needs no key.
  std::string local_address(uint32_t server) const;

  // Those of the role's departures that have been published since the last call.
  std::vector<Departure> new_departures(std::string_view role);

  // Says whether this process is, from now on, the one that speaks for its trainer.
  bool claim_trainer();
  void release_trainer() { claim_ = Descriptor(); }

  std::filesystem::path journal_path(uint32_t slot) const;

 private:
  std::filesystem::path folder_;
  std::string name_;
  std::string attempt_;
  std::string life_;
  JobShape job_;
  uint32_t number_;
  Placement placement_;
  sdk_detail::ViewFile view_;
  bool restarts_servers_ = false;
  Descriptor departures_;
  std::string unread_;
  Descriptor claim_;
};

}  // namespace psrun::ps
