#include <psrun/ps/server.hpp>

#include <array>
#include <map>
#include <psrun/sdk.hpp>
#include <set>
#include <utility>

#include "ps/channel.hpp"
#include "ps/store.hpp"

namespace psrun::ps {
namespace {

constexpr int kLastRepliesMs = 1000;
constexpr std::chrono::seconds kReportInterval{1};

struct Trainer {
  enum class State { kExpected, kWorking, kAtBarrier, kLost, kFinished };

  State state = State::kExpected;
  std::string route;  // ZeroMQ's name for its connection.
  int descriptor = -1;
  std::vector<Request> held;
  Meeting meeting = Meeting::kBarrier;
  std::vector<double> values;
  std::optional<std::string> veto;
};

using State = Trainer::State;

// The only link between a message and the monitor's events, though libzmq calls it deprecated.
int descriptor_of(const zmq::message_t& frame) { return zmq_msg_get(frame.handle(), ZMQ_SRCFD); }

}  // namespace

class Server::Impl {
 public:
  explicit Impl(const Identity& self)
      : self_(self),
        store_({static_cast<uint32_t>(self.index), std::max<uint32_t>(self.servers.size(), 1)}),
        trainers_(self.trainer_count) {
    channel_.socket().set(zmq::sockopt::linger, kLastRepliesMs);
    channel_.socket().set(zmq::sockopt::backlog, 4096);
    try {
      channel_.socket().bind("tcp://" + self.endpoint);
    } catch (const zmq::error_t& error) {
      throw Error("cannot listen on " + self.endpoint + ": " + error.what());
    }
  }

  std::string endpoint() {
    return channel_.socket().get(zmq::sockopt::last_endpoint).substr(std::strlen("tcp://"));
  }

  bool all_finished() const { return finished_ == trainers_.size(); }

  // It wakes by itself only to tell psrun of requests that the last report lacked.
  void serve_next() {
    zmq::message_t route;
    if (channel_.receive(route, reported_ == requests_ ? Channel::kForever : kReportInterval)) {
      ++requests_;
      serve(route.to_string());
    } else {
      follow_connections();
    }
    const auto now = std::chrono::steady_clock::now();
    if (reported_ == requests_ || now < next_report_) return;
    sdk_detail::Health::instance().tables(store_.rows(), store_.bytes(), requests_);
    reported_ = requests_;
    next_report_ = now + kReportInterval;
  }

 private:
  void serve(const std::string& route) {
    Request request;
    channel_.receive(request.head);
    const int descriptor = descriptor_of(request.head);
    size_t frames = 1;
    for (bool more = request.head.more(); more; more = request.body.more(), ++frames) {
      channel_.receive(request.body);
    }
    align(request.head);
    align(request.body);
    try {
      Bytes head = contents(request.head);
      request.header = take<Header>(head);
      if (request.header.protocol != kProtocol) throw Error("it speaks another protocol version");
      if (frames > 2) throw Error("malformed message: too many frames");
      if (request.header.op == Op::kHello) return admit(route, descriptor, contents(request.body));
      if (readers_.contains(route)) return send(route, store_.read(request));
      const auto known = routes_.find(route);
      if (known == routes_.end()) throw Error("this client has not joined, or has been replaced");
      handle(*known->second, std::move(request));
    } catch (const Error& error) {
      send(route, reply(text_bytes(error.what()), Status::kError));
    }
  }

  void handle(Trainer& trainer, Request request) {
    if (trainer.state != State::kWorking) throw Error("this trainer has left, or is at a barrier");
    switch (request.header.op) {
      case Op::kHold: hold(trainer, std::move(request)); break;
      case Op::kBarrier:
      case Op::kVeto: return arrive(trainer, request);
      case Op::kFinish: finish(trainer); break;
      default: return send(trainer.route, store_.serve(request));
    }
    send(trainer.route, reply());
  }

  // A trainer that joins again replaces its former self.
  void admit(const std::string& route, int descriptor, Bytes body) {
    const auto hello = take<Hello>(body);
    if (as_text(body) != self_.job_id) throw Error("it belongs to another job");
    const bool known = hello.trainer < trainers_.size() || hello.trainer == kReader;
    if (hello.trainer_count != trainers_.size() || !known ||
        hello.server_count != self_.servers.size() || !std::cmp_equal(hello.server, self_.index)) {
      throw Error("it was given other lists of servers and trainers than this client");
    }
    if (routes_.contains(route)) throw Error("this client has joined already");
    follow_connections();  // The descriptor's number may have been another connection's.
    if (hello.trainer == kReader) {
      readers_[route] = descriptor;
      return send(route, reply());
    }
    Trainer& trainer = trainers_[hello.trainer];
    if (trainer.state == State::kAtBarrier) {
      send(trainer.route, reply(text_bytes("this client has been replaced"), Status::kError));
    }
    if (trainer.state == State::kFinished) --finished_;
    routes_.erase(trainer.route);
    routes_[route] = &trainer;
    trainer = {open_.contains(descriptor) ? State::kWorking : State::kLost, route, descriptor};
    send(route, reply(std::as_bytes(std::span(sums_))));
    settle_barrier();
  }

  void follow_connections() {
    while (const auto event = channel_.next_event()) {
      if (!event->closed) {
        open_.insert(event->descriptor);
        continue;
      }
      open_.erase(event->descriptor);
      std::erase_if(readers_, [&](const auto& each) { return each.second == event->descriptor; });
      for (Trainer& trainer : trainers_) {
        if (trainer.descriptor == event->descriptor && trainer.state != State::kFinished) {
          trainer = {State::kLost, trainer.route};
        }
      }
    }
    settle_barrier();
  }

  void hold(Trainer& trainer, Request request) {
    store_.check_push(request);
    trainer.held.push_back(std::move(request));
  }

  void arrive(Trainer& trainer, const Request& request) {
    trainer.meeting = static_cast<Meeting>(request.header.table);
    if (trainer.meeting > Meeting::kLoad) throw Error("malformed message: unknown barrier");
    if (request.header.op == Op::kVeto) {
      trainer.veto = request.body.to_string();
    } else {
      const auto values = as_array<double>(contents(request.body));
      trainer.values.assign(values.begin(), values.end());
    }
    trainer.state = State::kAtBarrier;
    settle_barrier();
  }

  void finish(Trainer& trainer) {
    trainer.state = State::kFinished;
    ++finished_;
    settle_barrier();
  }

  void settle_barrier() {
    size_t waiting = 0;
    for (size_t i = 0; i < trainers_.size(); ++i) {
      if (trainers_[i].state == State::kAtBarrier) ++waiting;
      if (trainers_[i].state != State::kLost) continue;
      const std::string text = "trainer " + std::to_string(i) + " is gone: connection closed";
      return release(reply(text_bytes(text), Status::kTrainerLost));
    }
    if (waiting > 0 && waiting + finished_ == trainers_.size()) complete_barrier();
  }

  // Why the barrier fails, if it does.
  std::optional<std::string> objection(const Trainer& first) const {
    constexpr std::array kCalls{"barrier() or backward()", "save()", "load()"};
    const auto name = [&](const Trainer& each) {
      return "trainer " + std::to_string(&each - trainers_.data());
    };
    const auto doing = [&](const Trainer& each) {
      return name(each) + " called " + kCalls.at(static_cast<size_t>(each.meeting));
    };
    for (const Trainer& trainer : trainers_) {
      if (trainer.veto) return name(trainer) + ": " + *trainer.veto;
      if (trainer.state != State::kAtBarrier || trainer.meeting == first.meeting) continue;
      return doing(first) + " but " + doing(trainer) + "; all trainers must make the same calls";
    }
    return std::nullopt;
  }

  // Float addition depends on order, so it follows the trainers' indices and not their arrival.
  void complete_barrier() {
    const Trainer& first = *std::ranges::find(trainers_, State::kAtBarrier, &Trainer::state);
    if (const auto text = objection(first)) {
      for (Trainer& trainer : trainers_) trainer.held.clear();
      return release(reply(text_bytes(*text), Status::kVetoed));
    }
    std::vector<double> sums;
    for (Trainer& trainer : trainers_) {
      for (const Request& request : trainer.held) store_.add_to_step(request);
      trainer.held.clear();
      sums.resize(std::max(sums.size(), trainer.values.size()));
      for (size_t i = 0; i < trainer.values.size(); ++i) sums[i] += trainer.values[i];
    }
    store_.apply_step();
    if (first.meeting == Meeting::kBarrier) sums_ = sums;
    release(reply(std::as_bytes(std::span(sums))));
  }

  void release(zmq::message_t answer) {
    for (Trainer& trainer : trainers_) {
      if (trainer.state != State::kAtBarrier) continue;
      trainer.state = State::kWorking;
      trainer.values.clear();
      trainer.veto.reset();
      zmq::message_t shared;
      shared.copy(answer);
      send(trainer.route, std::move(shared));
    }
  }

  void send(const std::string& route, zmq::message_t answer) {
    channel_.send(frame(text_bytes(route)), true);
    channel_.send(std::move(answer));
  }

  Identity self_;
  zmq::context_t context_;
  Channel channel_{context_, zmq::socket_type::router, self_.server_key};
  Store store_;
  std::vector<Trainer> trainers_;
  std::map<std::string, Trainer*> routes_;
  std::map<std::string, int> readers_;  // Routes and their descriptors.
  std::set<int> open_;                  // Descriptors of live connections.
  std::vector<double> sums_;            // Of the latest barrier.
  size_t finished_ = 0;
  uint64_t requests_ = 0;
  uint64_t reported_ = 0;
  std::chrono::steady_clock::time_point next_report_;
};

Server::Server(const Identity& self) : impl_(std::make_unique<Impl>(self)) {}
Server::~Server() = default;
std::string Server::endpoint() const { return impl_->endpoint(); }

void Server::run() {
  while (!impl_->all_finished()) impl_->serve_next();
}

void Server::run_forever() {
  for (;;) impl_->serve_next();
}

}  // namespace psrun::ps
