// A server's Host on ZeroMQ and the real disk.
#include <psrun/ps/server.hpp>

#include <fstream>
#include <psrun/sdk.hpp>
#include <sstream>
#include <utility>

#include "ps/replication/host.hpp"
#include "ps/saves/file_steps.hpp"
#include "ps/saves/posix_disk.hpp"
#include "ps/transport/peer_lines.hpp"

namespace psrun::ps {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using sdk_detail::Health;

constexpr int kLastRepliesMs = 1000;
constexpr auto kReportInterval = 1000ms;
constexpr auto kNewsInterval = 10ms;
constexpr auto kTickInterval = 100ms;
constexpr auto kForever = -1ms;

// psrun sets this to the process's share of the node's cores.
size_t threads() { return std::max(1, std::atoi(sdk_detail::variable("OMP_NUM_THREADS").c_str())); }

// Without its key, a server would serve anyone who reaches its port.
void refuse_hidden_key(const Identity& self) {
  const char* file = std::getenv("PSRUN_SERVER_KEY_FILE");
  if (file == nullptr || !self.server_key.empty() || std::getenv("PSRUN_SERVER_KEY") != nullptr)
    return;
  throw Error(std::string("cannot read the servers' key in ") + file +
              "; mount that folder, set PSRUN_SERVER_KEY, or give psrun --trust_network");
}

HostSetup setup_of(const Identity& self, const Site& site) {
  HostSetup setup{site.job(),
                  site.number(),
                  self.restart_count,
                  self.restart_count == self.attempt,
                  site.servers_come_back(),
                  threads()};
  for (uint32_t slot = 0; setup.comes_back && !setup.is_founder && slot < setup.job.server_count;
       ++slot) {
    std::ifstream journal(site.journal_path(slot));
    if (journal) setup.journals[slot] = (std::ostringstream() << journal.rdbuf()).str();
  }
  return setup;
}

}  // namespace

class Server::Impl {
 public:
  explicit Impl(const Identity& self) : self_(self), site_(self), host_(setup_of(self, site_)) {
    refuse_hidden_key(self);
    socket_.set(zmq::sockopt::linger, kLastRepliesMs);
    socket_.set(zmq::sockopt::backlog, 4096);
    // The folder's rights guard this one, so it is bound before the key is asked for.
    if (const auto local = site_.local_address(site_.number()); site_.exists()) bind(local, local);
    require_key(socket_, self.server_key);
    bind("tcp://" + self.endpoint, self.endpoint);
    step(site_.placement());
    work_on_disk();
  }

  std::string endpoint() {
    return socket_.get(zmq::sockopt::last_endpoint).substr(std::strlen("tcp://"));
  }

  bool all_finished() const {
    return std::ranges::all_of(host_.led_cores(), &ServerCore::all_finished);
  }

  // `idle_wait` is how long it may sleep when nobody waits and psrun has its latest figures.
  void serve_next(std::chrono::milliseconds idle_wait) {
    auto route = receive_frame(socket_, true);
    if (!route) {
      std::vector<zmq_pollitem_t> items{{socket_.handle(), 0, ZMQ_POLLIN, 0}};
      poll_sockets(items, wants_news()             ? kNewsInterval
                          : reported_ != requests_ ? kReportInterval
                                                   : idle_wait);
    }
    const auto now = Clock::now();
    if (now >= next_news_) read_news(now);
    if (route) serve_message(Route(as_text(route->frame.bytes())));
    if (now >= disk_due_) work_on_disk();
    if (reported_ != requests_ && now >= next_report_) report(now);
  }

 private:
  void bind(const std::string& address, const std::string& name) {
    try {
      socket_.bind(address);
    } catch (const zmq::error_t& error) {
      throw Error("cannot listen on " + name + ": " + error.what());
    }
  }

  bool wants_news() const {
    return site_.job().slots_move ||
           (site_.exists() && std::ranges::any_of(host_.led_cores(), &ServerCore::anyone_waits));
  }

  void read_news(Clock::time_point now) {
    next_news_ = now + kNewsInterval;
    if (site_.update_placement()) {
      step(site_.placement());
      reported_.reset();  // Its share of the rows may have changed.
    }
    for (const Departure& departure : site_.new_departures("trainer")) step(departure);
    if (site_.job().slots_move && now >= next_tick_) {
      next_tick_ = now + kTickInterval;
      peers_.drop_broken();
      step(Tick{});
    }
    flush();
  }

  void report(Clock::time_point now) {
    uint64_t rows = 0;
    uint64_t bytes = 0;
    for (const ServerCore* core : host_.led_cores()) {
      rows += core->store().rows();
      bytes += core->store().bytes();
    }
    Health::instance().tables(rows, bytes, requests_);
    Health::instance().disk("");  // psrun may have dropped the last of a burst.
    reported_ = requests_;
    next_report_ = now + kReportInterval;
  }

  // The answers to one message go back as one.
  void serve_message(const Route& route) {
    std::optional<Frame> for_peer;  // The first frame of a peer's message, until its payload comes.
    for (bool more = true; more;) {
      Request request;
      for (Frame* frame : {&request.head, &request.body}) {
        auto part = more ? receive_frame(socket_, false) : std::nullopt;
        more = part && part->more;
        if (part) *frame = std::move(part->frame);
      }
      if (PeerMessage::begins_with(request.head)) {
        for_peer = std::move(request.head);
      } else {
        serve(route, std::move(request), std::exchange(for_peer, std::nullopt));
      }
    }
    flush();
  }

  void serve(const Route& route, Request request, const std::optional<Frame>& for_peer) {
    if (SharedMemory::is_offer(request.head)) return accept(route, request.head);
    if (SharedMemory::is_ticket(request.head)) {
      const auto shared = shared_.find(route);
      // ZeroMQ has made a connection in place of a broken one. The sender will make its own.
      if (shared == shared_.end()) return;
      request = shared->second->take(request.head);
    }
    if (!for_peer) {
      ++requests_;
      return step(Requested{route, std::move(request)});
    }
    if (auto message = PeerMessage::from(*for_peer, std::move(request))) step(std::move(*message));
  }

  void flush() {
    peers_.flush();
    send_message(socket_, std::exchange(unsent_, {}));
  }

  // ZeroMQ does not say when a client has gone, so a newcomer clears up after the others.
  void accept(const Route& route, const Frame& offer) {
    auto memory = SharedMemory::accept(offer);
    if (!memory) return;
    std::erase_if(shared_, [](const auto& each) { return each.second->client_has_closed(); });
    shared_[route] = std::move(memory);
  }

  void step(HostEvent event) {
    for (HostAction& action : host_.step(std::move(event))) {
      std::visit([this](auto& request) { this->act(request); }, action);
    }
  }

  void act(const Reply& reply) {
    const auto shared = shared_.find(reply.route);
    const auto ticket = shared != shared_.end() ? shared->second->put(reply.frame) : std::nullopt;
    if (!unsent_.empty() && as_text(unsent_.front().bytes()) != reply.route) flush();
    if (unsent_.empty()) unsent_.emplace_back(reply.route);
    unsent_.push_back(ticket.value_or(reply.frame));
  }

  // It need only outlive this process, so it is not synced.
  void act(const RememberFor& note) {
    const auto path = site_.journal_path(note.slot);
    const std::string draft = path.string() + ".new";
    std::ofstream& journal = journals_[note.slot];
    if (note.batch.afresh) journal = std::ofstream(draft);
    if (!(journal << note.batch.bytes).flush()) act(Fail{"cannot write " + path.string()});
    if (note.batch.afresh) std::filesystem::rename(draft, path);
  }

  // Other primaries begin only once this server has acknowledged their orders, which come about
  // now.
  void act(DiskWork& work) {
    const bool is_long = work.order.step == FileStep::kWrite || work.order.step == FileStep::kStage;
    if (is_long && site_.job().slots_move && disk_work_.empty())
      disk_due_ = Clock::now() + kNewsInterval;
    disk_work_.push_back(std::move(work));
  }

  void work_on_disk() {
    while (!disk_work_.empty()) {
      const DiskWork work = std::move(disk_work_.front());
      disk_work_.pop_front();
      DiskResult result = perform(disk_, work);
      result.seconds = std::chrono::system_clock::now().time_since_epoch() / 1s;
      Health::instance().disk("");
      step(DiskDone{work.seat.server, std::move(result)});
      flush();
    }
  }

  void act(const SendToPeer& order) { peers_.add(order); }
  static void act(const Copied& copied) { Health::instance().copied(copied.slot, copied.join); }
  void act(const Say& say) { tell_user(self_, say.text); }

  [[noreturn]] static void act(const Fail& failure) {
    Health::instance().fail(failure.text, true);
    throw std::runtime_error(failure.text);
  }

  const Identity self_;
  Site site_;
  Host host_;
  PosixDisk disk_{[](const std::string& what) { Health::instance().disk(what); }};
  std::deque<DiskWork> disk_work_;
  std::map<uint32_t, std::ofstream> journals_;
  zmq::context_t context_;
  zmq::socket_t socket_ = open_socket(context_, zmq::socket_type::router);
  PeerLines peers_{context_, site_, self_.server_key};
  std::map<Route, std::unique_ptr<SharedMemory>> shared_;
  std::vector<Frame> unsent_;  // A route, and replies for it.
  uint64_t requests_ = 0;
  std::optional<uint64_t> reported_ = 0;
  Clock::time_point next_report_;
  Clock::time_point next_news_;
  Clock::time_point next_tick_;
  Clock::time_point disk_due_;
};

Server::Server(const Identity& self) : impl_(std::make_unique<Impl>(self)) {}
Server::~Server() = default;
std::string Server::endpoint() const { return impl_->endpoint(); }

// The last trainer may end without a word.
void Server::run() {
  while (!impl_->all_finished()) impl_->serve_next(250ms);
}

void Server::run_forever() {
  for (;;) impl_->serve_next(kForever);
}

}  // namespace psrun::ps
