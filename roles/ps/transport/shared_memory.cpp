#include "ps/transport/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "ps/protocol/key_map.hpp"

namespace psrun::ps {
namespace {

// No request and no reply begins with these.
constexpr uint64_t kOfferMark = UINT64_MAX;
constexpr uint64_t kTicketMark = UINT64_MAX - 1;

constexpr size_t kUnitBytes = 16 << 10;  // A smaller message is not worth a ticket.
constexpr size_t kUnits = 512;

struct Ticket {
  uint64_t mark = kTicketMark;
  uint32_t first_unit = 0;
  uint32_t head_bytes = 0;
  uint64_t body_bytes = 0;

  size_t body_offset() const { return divide_up(head_bytes, 64) * 64; }
  size_t units() const { return divide_up(body_offset() + body_bytes, kUnitBytes); }
};

template <typename T>
bool is_marked(const Frame& frame, uint64_t mark) {
  return frame.size() == sizeof(T) && frame.at<T>(0)->mark == mark;
}

std::string name_for(uint64_t token) { return "psrun-" + std::to_string(token); }

std::filesystem::path path_of(int process, int descriptor) {
  return "/proc/" + std::to_string(process) + "/fd/" + std::to_string(descriptor);
}

}  // namespace

struct SharedMemory::Layout {
  // The sender marks units as taken, and the receiver frees them.
  struct Direction {
    std::array<std::atomic<bool>, kUnits> taken;
    alignas(4096) std::array<std::byte, kUnits * kUnitBytes> bytes;
  };

  std::atomic<bool> accepted;
  Direction requests;
  Direction replies;
};

std::unique_ptr<SharedMemory> SharedMemory::create(uint64_t token) {
  rlimit file_size{};  // Going beyond it would kill the process.
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < sizeof(Layout)) return {};
  auto made = std::make_unique<SharedMemory>();
  made->file_ = Descriptor(memfd_create(name_for(token).c_str(), MFD_CLOEXEC));
  const int file = made->file_.get();
  made->offer_ = {kOfferMark, token, getpid(), file};
  return ftruncate(file, sizeof(Layout)) == 0 && made->map(file) ? std::move(made) : nullptr;
}

std::unique_ptr<SharedMemory> SharedMemory::accept(const Frame& offer) {
  auto opened = std::make_unique<SharedMemory>();
  opened->offer_ = *offer.at<Offer>(0);
  opened->is_server_ = true;
  std::error_code error;
  if (!opened->is_offered(error)) return nullptr;
  const auto path = path_of(opened->offer_.process, opened->offer_.descriptor);
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  // The client may have closed it meanwhile, and opened something else.
  if (!opened->is_offered(error) || lseek(file.get(), 0, SEEK_END) != sizeof(Layout) ||
      !opened->map(file.get())) {
    return nullptr;
  }
  opened->memory_->accepted = true;
  return opened;
}

bool SharedMemory::map(int descriptor) {
  void* start = mmap(nullptr, sizeof(Layout), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (start == MAP_FAILED) return false;
  memory_.reset(static_cast<Layout*>(start), [](Layout* each) { munmap(each, sizeof *each); });
  return true;
}

bool SharedMemory::is_offer(const Frame& frame) { return is_marked<Offer>(frame, kOfferMark); }
bool SharedMemory::is_ticket(const Frame& frame) { return is_marked<Ticket>(frame, kTicketMark); }

Frame SharedMemory::offer() const { return Frame(bytes_of(offer_)); }

// Only the job's user can read the token, so nobody else can have another file opened.
bool SharedMemory::is_offered(std::error_code& error) const {
  return std::filesystem::read_symlink(path_of(offer_.process, offer_.descriptor), error) ==
         "/memfd:" + name_for(offer_.token) + " (deleted)";
}

// A client that has changed its user can no longer be looked at, but may still be there.
bool SharedMemory::client_has_closed() const {
  std::error_code error;
  return !is_offered(error) && error != std::errc::permission_denied;
}

// The first gap that fits, so that only as many pages are ever touched as are in use at once.
std::optional<Frame> SharedMemory::put(const Frame& head, const Frame& body) {
  if (head.size() + body.size() < kUnitBytes || !memory_->accepted) return std::nullopt;
  Layout::Direction& out = is_server_ ? memory_->replies : memory_->requests;
  Ticket ticket{.head_bytes = static_cast<uint32_t>(head.size()), .body_bytes = body.size()};
  auto* gap = std::search_n(out.taken.begin(), out.taken.end(), ticket.units(), false);
  if (gap == out.taken.end()) return std::nullopt;
  ticket.first_unit = gap - out.taken.begin();
  std::byte* start = &out.bytes[ticket.first_unit * kUnitBytes];
  std::copy_n(head.bytes().data(), head.size(), start);
  std::copy_n(body.bytes().data(), body.size(), start + ticket.body_offset());
  for (auto& unit : std::span(gap, ticket.units())) unit.store(true, std::memory_order_release);
  return Frame(bytes_of(ticket));
}

Request SharedMemory::take(const Frame& frame) const {
  const Ticket ticket = *frame.at<Ticket>(0);
  if (ticket.body_bytes > kMaxFrameBytes || ticket.first_unit + ticket.units() > kUnits) return {};
  Layout::Direction& in = is_server_ ? memory_->requests : memory_->replies;
  const auto units = std::span(in.taken).subspan(ticket.first_unit, ticket.units());
  const std::shared_ptr<void> room(nullptr, [units, mapped = memory_](void*) {
    for (std::atomic<bool>& unit : units) unit.store(false, std::memory_order_release);
  });
  const Bytes bytes = std::span(in.bytes).subspan(ticket.first_unit * kUnitBytes);
  return {Frame(room, bytes.first(ticket.head_bytes)),
          Frame(room, bytes.subspan(ticket.body_offset(), ticket.body_bytes))};
}

}  // namespace psrun::ps
