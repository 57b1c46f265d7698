#include "ps/core/server_core.hpp"

#include <utility>

namespace psrun::ps {
namespace {

Answer refusal_for(const Error& error) {
  const bool overflows = dynamic_cast<const NotFinite*>(&error) != nullptr;
  return {overflows ? Status::kNotFinite : Status::kError, error.what()};
}

}  // namespace

void check_sender(const JobShape& job, const Request& request) {
  if (unpacked<uint16_t>(request.head.bytes()) != kProtocol) {
    throw Error("it speaks another protocol version; use one version of psrun in all of a job");
  }
  const auto header = unpacked<Header>(request.head.bytes());
  if (header.job != job.id) throw Error("it belongs to another job");
  if (header.epoch != job.epoch) throw Error("it belongs to another attempt of the job");
}

Reply refusal(const Route& route, const std::string& why) {
  return {route, Frame(packed(Status::kRefused) + why)};
}

ServerCore::ServerCore(const JobShape& job, uint32_t server, bool keeps_journal, size_t threads)
    : job_(job),
      seat_{server, job.server_count},
      journal_(keeps_journal),
      store_(seat_, journal_, threads) {}

ServerActions ServerCore::step(ServerEvent event) {
  std::visit([this](auto& happening) { on(happening); }, event);
  if (auto batch = journal_.take_batch()) {
    // A loss is told before it is struck off, and all else is on record before anyone hears of it.
    const auto is_told = [](const ServerAction& each) { return std::holds_alternative<Say>(each); };
    out_.insert(std::ranges::find_if_not(out_, is_told), std::move(*batch));
  }
  return std::exchange(out_, {});
}

void ServerCore::recall(Bytes journal) {
  journal_.recall(journal);
  store_.recall();
  sessions_.recall();
  meetings_.recall();
  saves_.recall();
}

std::string ServerCore::state() const { return packed(journal_.whole().bytes) + sessions_.state(); }

Remember ServerCore::take_up(Bytes state, LocalTables tables) {
  recall(text_bytes(take<std::string>(state)));
  sessions_.take_up(state);
  store_.replace(std::move(tables));
  return journal_.whole();
}

void ServerCore::on(CameBack& event) {
  recall(text_bytes(event.journal));
  out_.push_back(saves_.come_back(std::ranges::any_of(sessions_.all(), &Trainer::synchronous)));
}

void ServerCore::on(const Departure& departure) {
  if (departure.index >= (job_.slots_move ? kMaxTrainers : job_.trainer_count)) return;
  const Trainer& trainer = sessions_.at(departure.index);
  const bool had_finished = trainer.state == Trainer::State::kFinished;
  sessions_.depart(departure);
  if (!had_finished && trainer.has_ended() && trainer.in_team) meetings_.disband();
  if (!had_finished && trainer.state == Trainer::State::kFinished) look_after_pushes_of(trainer);
  meetings_.settle();
}

// A finished trainer's pushes wait for the next barrier, but it would not send them again.
void ServerCore::look_after_pushes_of(const Trainer& trainer) {
  if (trainer.last_hold > trainer.held_up_to) {
    out_.emplace_back(Fail{"was restarted, and has lost the last synchronous pushes of trainer " +
                           std::to_string(sessions_.index_of(trainer)) + ", which has ended"});
  }
  if (!trainer.held.empty()) store_.count(0);
}

void ServerCore::on(Requested& event) {
  const auto& [route, request] = event;
  try {
    check_sender(job_, request);
    if (request.header().op == Op::kHello) return greet(route, request);
  } catch (const Error& error) {
    out_.emplace_back(refusal(route, error.what()));
    return;
  }
  const Header header = request.header();
  Trainer* trainer = sessions_.sender_of(header);
  // An earlier connection may have lost requests, so what comes on it may be out of order.
  if (trainer != nullptr && trainer->route != route) return;
  try {
    trainer != nullptr ? serve(*trainer, std::move(event.request)) : serve_reader(route, request);
  } catch (const Error& error) {
    out_.emplace_back(Reply{route, reply_frame(header.sequence, refusal_for(error))});
  }
}

void ServerCore::greet(const Route& route, const Request& request) {
  const Header& header = request.header();
  const auto hello = unpacked<Hello>(request.body.bytes());
  if (job_.slots_move && !hello.follows_slots) {
    throw Error(
        "this job's rows can move between servers, so its clients must see psrun's private folder; "
        "mount the folder of PSRUN_HEALTH in the container");
  }
  const uint32_t most_trainers = job_.slots_move ? kMaxTrainers : job_.trainer_count;
  if (hello.trainer_count != job_.trainer_count || hello.server_count != job_.server_count ||
      hello.server != seat_.server ||
      (header.trainer >= most_trainers && header.trainer != kReader)) {
    throw Error(kOtherLists);
  }
  if (header.trainer != kReader) {
    const bool was_in_team = sessions_.at(header.trainer).in_team;
    sessions_.greet(route, header, hello, meetings_.has_team());
    if (was_in_team && !sessions_.at(header.trainer).in_team) meetings_.disband();
  }
  if (const Trainer* trainer = sessions_.sender_of(header)) meetings_.hear_from(*trainer);
  out_.emplace_back(Reply{route, reply_frame(0, {Status::kWelcome, packed(meetings_.welcome())})});
  meetings_.settle();
}

void ServerCore::serve_reader(const Route& route, const Request& request) {
  const Op op = request.header().op;
  if (op == Op::kBye) return;
  if (op == Op::kProbe) {
    out_.emplace_back(Reply{route, reply_frame(0, {Status::kMissing})});
  } else if (only_reads(op) && op != Op::kTry && op != Op::kReadExtra) {
    out_.emplace_back(Reply{route, store_.read(request)});
  } else if (request.header().trainer == kReader) {
    throw Error("this client may only read");
  } else {
    throw Error(
        "this client may only read, since its trainer has ended or has opened another; what it "
        "sent last may not have taken effect");
  }
}

void ServerCore::serve(Trainer& trainer, Request request) {
  const Header header = request.header();
  meetings_.hear_from(trainer);
  switch (header.op) {
    case Op::kBye: sessions_.lose(trainer); return meetings_.settle();
    case Op::kProbe:
      return sessions_.answer(
          trainer, 0,
          {Status::kMissing, meetings_.missing_for(trainer, unpacked<bool>(request.body.bytes()))});
    case Op::kReadExtra: return use_disk(trainer, request);
    default: break;
  }
  if (only_reads(header.op)) return out_.push_back(Reply{trainer.route, store_.read(request)});
  if (sessions_.repeat_answer(trainer, header)) return;
  if (header.op <= Op::kFinish) return change(trainer, request);
  if (trainer.state != Trainer::State::kWorking) throw Error("this trainer has finished");
  if (header.op <= Op::kArrive && meetings_.leaves_out(trainer)) {
    return sessions_.answer(trainer, header.sequence,
                            {Status::kTrainerLost, "this trainer is not in the team"});
  }
  switch (header.op) {
    case Op::kHold: store_.check_push(request); return sessions_.hold(trainer, std::move(request));
    case Op::kArrive: return meetings_.arrive(trainer, request);
    case Op::kAwait: return meetings_.await(trainer, request);
    case Op::kRejoin: return meetings_.rejoin(trainer, request);
    default: throw Error("malformed message: unknown operation");
  }
}

// Carries out a request that must take effect only once.
void ServerCore::change(Trainer& trainer, const Request& request) {
  const Header& header = request.header();
  if (header.sequence <= trainer.done) return sessions_.answer(trainer, header.sequence, {});
  Answer answer;
  try {
    if (trainer.state != Trainer::State::kWorking) throw Error("this trainer has finished");
    switch (header.op) {
      case Op::kFiles: return use_disk(trainer, request);
      case Op::kConclude: meetings_.conclude(trainer, request); break;
      case Op::kWithdraw: meetings_.withdraw(trainer); break;
      case Op::kDisband:
        answer.result = packed(meetings_.disband(unpacked<uint64_t>(request.body.bytes())));
        break;
      case Op::kRegroup: meetings_.regroup(unpacked<Regrouping>(request.body.bytes())); break;
      case Op::kFinish:
        sessions_.finish(trainer);
        look_after_pushes_of(trainer);
        meetings_.settle();
        break;
      default: answer = store_.change(request);
    }
  } catch (const Error& error) {
    answer = refusal_for(error);
  }
  sessions_.answer_once(trainer, header.sequence, answer);
}

void ServerCore::use_disk(Trainer& trainer, const Request& request) {
  auto order = unpacked<FileOrder>(request.body.bytes());
  if (request.header().op == Op::kReadExtra) order.step = FileStep::kGetExtra;
  out_.emplace_back(saves_.begin(std::move(order)));
  disk_user_ = {&trainer, request.header()};
}

void ServerCore::on(Abandoned& /*event*/) {
  disk_user_.reset();
  saves_.unstage();
}

void ServerCore::on(DiskResult& result) {
  if (!disk_user_) return out_.push_back(saves_.restored(std::move(result)));
  const auto [trainer, request] = *std::exchange(disk_user_, std::nullopt);
  const Answer answer = saves_.end(std::move(result));
  if (only_reads(request.op)) return sessions_.answer(*trainer, request.sequence, answer);
  sessions_.answer_once(*trainer, request.sequence, answer);
}

}  // namespace psrun::ps
