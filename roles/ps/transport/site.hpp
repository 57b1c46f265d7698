#pragma once

#include <filesystem>
#include <psrun/identity.hpp>

#include "ps/protocol/messages.hpp"

namespace psrun::ps {

JobShape shape_of(const Identity& self);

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

  // The address of a server on this node, which needs no key. Empty for any other.
  std::string local_address(uint32_t server) const;

  // Those of the role's departures that have been published since the last call.
  std::vector<Departure> new_departures(std::string_view role);

  // Says whether this process is, from now on, the one that speaks for its trainer.
  bool claim_trainer();
  void release_trainer() { claim_ = Descriptor(); }

  std::filesystem::path journal_path() const;

 private:
  std::filesystem::path folder_;
  std::string name_;
  std::string attempt_;
  std::string life_;
  std::vector<std::string> local_servers_;
  bool restarts_servers_ = false;
  Descriptor departures_;
  std::string unread_;
  Descriptor claim_;
};

}  // namespace psrun::ps
