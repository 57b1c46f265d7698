#include "ps/transport/site.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <psrun/sdk.hpp>
#include <sstream>
#include <thread>

#include "ps/protocol/key_map.hpp"

namespace psrun::ps {
namespace {

constexpr std::string_view kScheme = "ipc://";

// "trainer.3 0 finished"
std::optional<Departure> parse_departure(const std::string& line, std::string_view role) {
  if (!line.starts_with(std::string(role) + ".")) return std::nullopt;
  Departure departure;
  std::string how;
  std::istringstream(line.substr(role.size() + 1)) >> departure.index >> departure.life >> how;
  if (how == "finished") departure.how = Departure::How::kFinished;
  if (how == "restarting") departure.how = Departure::How::kRestarting;
  return departure;
}

void read_server(std::istream& words, Placement& placement) {
  uint32_t index = 0;
  words >> index;
  ServerAddress& server = placement.servers[index];
  words >> server.life >> server.endpoint >> server.is_local;
}

SlotPlace read_slot(std::istream& words) {
  SlotPlace place;
  int joining = -1;
  words >> place.term >> place.join >> joining >> place.awaits_home;
  if (joining >= 0) place.joining = joining;
  for (uint32_t holder = 0; words >> holder;) place.holders.push_back(holder);
  return place;
}

}  // namespace

void tell_user(const Identity& self, const std::string& text) {
  std::fprintf(stderr, "%s %s\n", self.name.c_str(), text.c_str());
  sdk_detail::Health::instance().warn(text);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Site::Site(const Identity& self)
    : name_(self.name),
      attempt_(std::to_string(self.attempt)),
      life_(std::to_string(self.restart_count)),
      job_{table_id(self.job_id + "/" + self.run_id), static_cast<uint32_t>(self.attempt),
           static_cast<uint32_t>(self.trainer_count), std::max<uint32_t>(self.servers.size(), 1)},
      number_(self.index),
      placement_(
          Placement::fixed(self.servers.empty() ? std::vector{self.endpoint} : self.servers)) {
  if (self.is_server) placement_.servers[number_].life = self.restart_count;
  const std::string socket = sdk_detail::variable("PSRUN_HEALTH");
  if (!socket.starts_with(kScheme) || self.servers != sdk_detail::list("ENDPOINTS")) return;
  const auto folder = std::filesystem::path(socket.substr(kScheme.size())).parent_path();
  departures_ = Descriptor(open((folder / "departures").c_str(), O_RDONLY | O_CLOEXEC));
  if (departures_.get() < 0) return;
  folder_ = folder;
  const std::string restart = sdk_detail::variable("PSRUN_RESTART");
  restarts_servers_ = restart == "process" || restart == "server";
  for (const std::string& local : sdk_detail::list("PSRUN_LOCAL_SERVERS")) {
    placement_.servers[std::stoul(local)].is_local = true;
  }
  job_.slots_move = !sdk_detail::variable("PSRUN_REPLICAS").empty();
  if (!job_.slots_move) return;
  number_ = std::strtoul(name_.substr(name_.rfind('.') + 1).c_str(), nullptr, 10);
  // The leader sends it with the plan, or just after.
  while (!update_placement()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

bool Site::update_placement() {
  const auto text = job_.slots_move ? view_.read_if_new() : std::nullopt;
  if (!text) return false;
  placement_ = {};
  std::istringstream lines(*text);
  for (std::string line, kind; std::getline(lines, line);) {
    std::istringstream words(line);
    words >> kind;
    if (kind == "founders") words >> job_.trainer_count;
    if (kind == "server") read_server(words, placement_);
    if (kind == "slot") placement_.slots.push_back(read_slot(words));
  }
  job_.server_count = placement_.slots.size();
  return true;
}

std::string Site::local_address(uint32_t server) const {
  return std::string(kScheme) + (folder_ / ("pserver." + std::to_string(server))).string();
}

std::vector<Departure> Site::new_departures(std::string_view role) {
  std::vector<Departure> departures;
  if (!exists()) return departures;
  std::array<char, 4096> bytes;
  for (ssize_t count = 0; (count = read(departures_.get(), bytes.data(), bytes.size())) > 0;) {
    unread_.append(bytes.data(), count);
  }
  size_t start = 0;
  for (size_t end = 0; (end = unread_.find('\n', start)) != unread_.npos; start = end + 1) {
    if (const auto departure = parse_departure(unread_.substr(start, end - start), role)) {
      departures.push_back(*departure);
    }
  }
  unread_.erase(0, start);
  return departures;
}

// A lock of this kind ends with its process, and no child inherits it.
bool Site::claim_trainer() {
  if (!exists()) return true;
  const auto path = folder_ / (name_ + "." + life_ + ".client");
  claim_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (lockf(claim_.get(), F_TLOCK, 0) == 0) return true;
  const bool taken = claim_.get() >= 0 && (errno == EACCES || errno == EAGAIN);
  release_trainer();
  return !taken;
}

std::filesystem::path Site::journal_path(uint32_t slot) const {
  return folder_ / (name_ + "." + attempt_ + "." + std::to_string(slot) + ".journal");
}

}  // namespace psrun::ps
