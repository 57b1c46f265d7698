#include "ps/transport/site.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <psrun/sdk.hpp>
#include <sstream>

#include "ps/protocol/slot_map.hpp"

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

}  // namespace

JobShape shape_of(const Identity& self) {
  return {table_id(self.job_id + "/" + self.run_id), static_cast<uint32_t>(self.attempt),
          static_cast<uint32_t>(self.trainer_count), std::max<uint32_t>(self.servers.size(), 1)};
}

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
      local_servers_(sdk_detail::list("PSRUN_LOCAL_SERVERS")),
      restarts_servers_(sdk_detail::variable("PSRUN_RESTART") == "process") {
  const std::string socket = sdk_detail::variable("PSRUN_HEALTH");
  if (!socket.starts_with(kScheme) || self.servers != sdk_detail::list("ENDPOINTS")) return;
  const auto folder = std::filesystem::path(socket.substr(kScheme.size())).parent_path();
  departures_ = Descriptor(open((folder / "departures").c_str(), O_RDONLY | O_CLOEXEC));
  if (departures_.get() >= 0) folder_ = folder;
}

std::string Site::local_address(uint32_t server) const {
  const std::string index = std::to_string(server);
  if (!exists() || std::ranges::count(local_servers_, index) == 0) return "";
  return std::string(kScheme) + (folder_ / ("pserver." + index)).string();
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

std::filesystem::path Site::journal_path() const {
  return folder_ / (name_ + "." + attempt_ + ".journal");
}

}  // namespace psrun::ps
