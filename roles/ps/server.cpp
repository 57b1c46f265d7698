#include <psrun/ps/server.hpp>

#include <map>
#include <set>
#include <utility>

#include "ps/channel.hpp"
#include "ps/store.hpp"

namespace psrun::ps {
namespace {

constexpr int kLastRepliesMs = 1000;

struct Trainer {
  enum class State { kExpected, kWorking, kAtBarrier, kLost, kFinished };

  State state = State::kExpected;
  std::string route;  // ZeroMQ's name for its connection.
  int descriptor = -1;
  std::vector<Request> held;
  std::vector<double> values;
};

using State = Trainer::State;

// The only link between a message and the monitor's events, though libzmq calls it deprecated.
int descriptor_of(const zmq::message_t& frame) { return zmq_msg_get(frame.handle(), ZMQ_SRCFD); }

}  // namespace

class Server::Impl {
 public:
  explicit Impl(const Identity& self) : self_(self), trainers_(self.trainer_count) {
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

  void run() {
    while (finished_ < trainers_.size()) {
      zmq::message_t route;
      if (channel_.receive(route)) {
        serve(route.to_string());
      } else {
        follow_connections();
      }
    }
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
      case Op::kDeclare: return send(trainer.route, store_.declare(request));
      case Op::kPull: return send(trainer.route, store_.pull(request));
      case Op::kScan: return send(trainer.route, store_.scan(request));
      case Op::kPush: store_.push(request); break;
      case Op::kAssign: store_.assign(request); break;
      case Op::kHold: hold(trainer, std::move(request)); break;
      case Op::kBarrier: return arrive(trainer, as_array<double>(contents(request.body)));
      case Op::kFinish: finish(trainer); break;
      default: throw Error("malformed message: unknown operation");
    }
    send(trainer.route, reply());
  }

  // A trainer that joins again replaces its former self.
  void admit(const std::string& route, int descriptor, Bytes body) {
    const auto hello = take<Hello>(body);
    if (as_text(body) != self_.job_id) throw Error("it belongs to another job");
    if (hello.trainer_count != trainers_.size() || hello.trainer >= trainers_.size() ||
        hello.server_count != self_.servers.size() || !std::cmp_equal(hello.server, self_.index)) {
      throw Error("it was given other lists of servers and trainers than this client");
    }
    if (routes_.contains(route)) throw Error("this client has joined already");
    follow_connections();  // The descriptor's number may have been another connection's.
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

  void arrive(Trainer& trainer, std::span<const double> values) {
    trainer.values.assign(values.begin(), values.end());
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

  // Float addition depends on order, so it follows the trainers' indices and not their arrival.
  void complete_barrier() {
    sums_.clear();
    for (Trainer& trainer : trainers_) {
      for (const Request& request : trainer.held) store_.add_to_step(request);
      trainer.held.clear();
      sums_.resize(std::max(sums_.size(), trainer.values.size()));
      for (size_t i = 0; i < trainer.values.size(); ++i) sums_[i] += trainer.values[i];
    }
    store_.apply_step();
    release(reply(std::as_bytes(std::span(sums_))));
  }

  void release(zmq::message_t answer) {
    for (Trainer& trainer : trainers_) {
      if (trainer.state != State::kAtBarrier) continue;
      trainer.state = State::kWorking;
      trainer.values.clear();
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
  Channel channel_{context_, zmq::socket_type::router};
  Store store_;
  std::vector<Trainer> trainers_;
  std::map<std::string, Trainer*> routes_;
  std::set<int> open_;        // Descriptors of live connections.
  std::vector<double> sums_;  // Of the latest barrier.
  size_t finished_ = 0;
};

Server::Server(const Identity& self) : impl_(std::make_unique<Impl>(self)) {}
Server::~Server() = default;
std::string Server::endpoint() const { return impl_->endpoint(); }
void Server::run() { impl_->run(); }

}  // namespace psrun::ps
