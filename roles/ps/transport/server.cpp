// A server's core on ZeroMQ and the real disk.
#include <psrun/ps/server.hpp>

#include <fstream>
#include <psrun/sdk.hpp>
#include <sstream>
#include <utility>

#include "ps/core/server_core.hpp"
#include "ps/saves/file_steps.hpp"
#include "ps/saves/posix_disk.hpp"
#include "ps/transport/site.hpp"
#include "ps/transport/sockets.hpp"

namespace psrun::ps {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using sdk_detail::Health;

constexpr int kLastRepliesMs = 1000;
constexpr auto kReportInterval = 1000ms;
constexpr auto kDeparturesInterval = 10ms;
constexpr auto kForever = -1ms;

// psrun sets this to the process's share of the node's cores.
size_t threads() { return std::max(1, std::atoi(sdk_detail::variable("OMP_NUM_THREADS").c_str())); }

}  // namespace

class Server::Impl {
 public:
  explicit Impl(const Identity& self)
      : self_(self),
        site_(self),
        core_(shape_of(self), self.index, site_.servers_come_back(), threads()) {
    socket_.set(zmq::sockopt::linger, kLastRepliesMs);
    socket_.set(zmq::sockopt::backlog, 4096);
    // The folder's rights guard this one, so it is bound before the key is asked for.
    if (const auto local = site_.local_address(self.index); !local.empty()) bind(local, local);
    require_key(socket_, self.server_key);
    bind("tcp://" + self.endpoint, self.endpoint);
    if (!site_.servers_come_back() || self.restart_count == self.attempt) return;
    step(CameBack{(std::ostringstream() << std::ifstream(site_.journal_path()).rdbuf()).str()});
  }

  std::string endpoint() {
    return socket_.get(zmq::sockopt::last_endpoint).substr(std::strlen("tcp://"));
  }

  bool all_finished() const { return core_.all_finished(); }

  // `idle_wait` is how long it may sleep when nobody waits and psrun has its latest figures.
  void serve_next(std::chrono::milliseconds idle_wait) {
    auto route = receive_frame(socket_, true);
    if (!route) {
      std::vector<zmq_pollitem_t> items{{socket_.handle(), 0, ZMQ_POLLIN, 0}};
      poll_sockets(items, site_.exists() && core_.anyone_waits() ? kDeparturesInterval
                          : reported_ != requests_               ? kReportInterval
                                                                 : idle_wait);
    }
    const auto now = Clock::now();
    if (now >= next_departures_) {
      for (const Departure& departure : site_.new_departures("trainer")) step(departure);
      flush();
      next_departures_ = now + kDeparturesInterval;
    }
    if (route) serve_message(Route(as_text(route->frame.bytes())));
    if (reported_ == requests_ || now < next_report_) return;
    Health::instance().tables(core_.store().rows(), core_.store().bytes(), requests_);
    Health::instance().disk("");  // psrun may have dropped the last of a burst.
    reported_ = requests_;
    next_report_ = now + kReportInterval;
  }

 private:
  void bind(const std::string& address, const std::string& name) {
    try {
      socket_.bind(address);
    } catch (const zmq::error_t& error) {
      throw Error("cannot listen on " + name + ": " + error.what());
    }
  }

  // The answers to one message go back as one.
  void serve_message(const Route& route) {
    for (bool more = true; more;) {
      Request request;
      for (Frame* frame : {&request.head, &request.body}) {
        auto part = more ? receive_frame(socket_, false) : std::nullopt;
        more = part && part->more;
        if (part) *frame = std::move(part->frame);
      }
      serve(route, std::move(request));
    }
    flush();
  }

  void serve(const Route& route, Request request) {
    if (SharedMemory::is_offer(request.head)) return accept(route, request.head);
    if (SharedMemory::is_ticket(request.head)) {
      const auto shared = shared_.find(route);
      // ZeroMQ has made a connection in place of a broken one. The client will make its own.
      if (shared == shared_.end()) return;
      request = shared->second->take(request.head);
    }
    ++requests_;
    step(Requested{route, std::move(request)});
  }

  void flush() { send_message(socket_, std::exchange(unsent_, {})); }

  // ZeroMQ does not say when a client has gone, so a newcomer clears up after the others.
  void accept(const Route& route, const Frame& offer) {
    auto memory = SharedMemory::accept(offer);
    if (!memory) return;
    std::erase_if(shared_, [](const auto& each) { return each.second->client_has_closed(); });
    shared_[route] = std::move(memory);
  }

  void step(ServerEvent event) {
    for (const ServerAction& action : core_.step(std::move(event))) {
      std::visit([this](const auto& request) { act(request); }, action);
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
  void act(const Remember& batch) {
    const auto path = site_.journal_path();
    const std::string draft = path.string() + ".new";
    if (batch.afresh) journal_ = std::ofstream(draft);
    if (!(journal_ << batch.bytes).flush()) act(Fail{"cannot write " + path.string()});
    if (batch.afresh) std::filesystem::rename(draft, path);
  }

  void act(const DiskWork& work) {
    flush();
    DiskResult result = perform(disk_, work);
    result.seconds = Clock::now().time_since_epoch() / 1s;
    Health::instance().disk("");
    step(std::move(result));
  }

  void act(const Say& say) { tell_user(self_, say.text); }

  [[noreturn]] void act(const Fail& failure) {
    Health::instance().fail(failure.text, true);
    throw std::runtime_error(failure.text);
  }

  const Identity self_;
  Site site_;
  ServerCore core_;
  PosixDisk disk_{[](const std::string& what) { Health::instance().disk(what); }};
  std::ofstream journal_;
  zmq::context_t context_;
  zmq::socket_t socket_ = open_socket(context_, zmq::socket_type::router);
  std::map<Route, std::unique_ptr<SharedMemory>> shared_;
  std::vector<Frame> unsent_;  // A route, and replies for it.
  uint64_t requests_ = 0;
  uint64_t reported_ = 0;
  Clock::time_point next_report_;
  Clock::time_point next_departures_;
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
