#include <psrun/ps/server.hpp>

#include <map>
#include <psrun/sdk.hpp>
#include <set>
#include <utility>

#include "ps/barrier.hpp"
#include "ps/channel.hpp"

namespace psrun::ps {
namespace {

constexpr int kLastRepliesMs = 1000;
constexpr std::chrono::seconds kReportInterval{1};

using State = Trainer::State;

// The only link between a message and the monitor's events, though libzmq calls it deprecated.
int descriptor_of(const zmq::message_t& frame) { return zmq_msg_get(frame.handle(), ZMQ_SRCFD); }

}  // namespace

class Server::Impl {
 public:
  explicit Impl(const Identity& self)
      : self_(self),
        journal_(self),
        store_({static_cast<uint32_t>(self.index), std::max<uint32_t>(self.servers.size(), 1)},
               journal_),
        trainers_(self.trainer_count) {
    channel_.socket().set(zmq::sockopt::linger, kLastRepliesMs);
    channel_.socket().set(zmq::sockopt::backlog, 4096);
    try {
      channel_.socket().bind("tcp://" + self.endpoint);
    } catch (const zmq::error_t& error) {
      throw Error("cannot listen on " + self.endpoint + ": " + error.what());
    }
    recall_trainers();
    if (!journal_.kept() || self.restart_count == 0) return;
    const std::string news = store_.come_back();
    std::fprintf(stderr, "%s %s\n", self.name.c_str(), news.c_str());
    sdk_detail::Health::instance().warn(news);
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
    const bool had_finished = trainer.state == State::kFinished;
    finished_ -= had_finished;
    routes_.erase(trainer.route);
    routes_[route] = &trainer;
    trainer = {.state = open_.contains(descriptor) ? State::kWorking : State::kLost,
               .route = route,
               .descriptor = descriptor,
               .answered = trainer.answered};
    if (had_finished) note_trainers();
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
    Bytes name = std::as_bytes(request.keys());
    trainer.arrival = take<uint64_t>(name);
    if (trainer.arrival == trainer.answered) {  // By this server before it was restarted.
      trainer.held.clear();
      return release(trainer);
    }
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
    note_trainers();
    settle_barrier();
  }

  void settle_barrier() {
    auto answer = barrier_answer(trainers_, store_, sums_);
    if (!answer) return;
    last_answer_ = std::move(*answer);
    for (Trainer& trainer : trainers_) {
      if (trainer.state == State::kAtBarrier) trainer.answered = trainer.arrival;
    }
    note_trainers();
    for (Trainer& trainer : trainers_) {
      if (trainer.state == State::kAtBarrier) release(trainer);
    }
  }

  void release(Trainer& trainer) {
    trainer.state = State::kWorking;
    trainer.values.clear();
    trainer.veto.reset();
    zmq::message_t shared;
    shared.copy(last_answer_);
    send(trainer.route, std::move(shared));
  }

  // Some trainers may have had a barrier's answer, or have finished, when the server is killed.
  void note_trainers() const {
    if (!journal_.kept()) return;
    std::string note;
    for (const Trainer& trainer : trainers_) {
      note += as_text(bytes_of(trainer.answered));
      note += static_cast<char>(trainer.state == State::kFinished);
    }
    note += as_text(bytes_of(sums_.size()));
    note += as_text(std::as_bytes(std::span(sums_)));
    journal_.write("trainers", note.append(last_answer_.to_string_view()));
  }

  void recall_trainers() {
    const std::string note = journal_.read("trainers");
    if (note.empty()) return;
    Bytes rest = text_bytes(note);
    for (Trainer& trainer : trainers_) {
      trainer.answered = take<uint64_t>(rest);
      if (take<char>(rest) != 0) trainer.state = State::kFinished;
    }
    finished_ = std::ranges::count(trainers_, State::kFinished, &Trainer::state);
    sums_.resize(take<size_t>(rest));
    for (double& sum : sums_) sum = take<double>(rest);
    last_answer_ = frame(rest);
  }

  void send(const std::string& route, zmq::message_t answer) {
    channel_.send(frame(text_bytes(route)), true);
    channel_.send(std::move(answer));
  }

  Identity self_;
  Journal journal_;
  zmq::context_t context_;
  Channel channel_{context_, zmq::socket_type::router, self_.server_key};
  Store store_;
  std::vector<Trainer> trainers_;
  std::map<std::string, Trainer*> routes_;
  std::map<std::string, int> readers_;  // Routes and their descriptors.
  std::set<int> open_;                  // Descriptors of live connections.
  std::vector<double> sums_;            // Of the latest barrier.
  zmq::message_t last_answer_;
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
