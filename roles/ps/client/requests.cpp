#include "ps/client/requests.hpp"

#include <utility>

#include "ps/saves/disk.hpp"

namespace psrun::ps {
namespace {

[[noreturn]] void throw_as(Status status, const std::string& server, const std::string& text) {
  switch (status) {
    case Status::kTrainerLost: throw TrainerLost(text);
    case Status::kVetoed: throw Error(text);
    case Status::kAgain: throw StartOver(text);
    case Status::kNotFinite: throw NotFinite(server + ": " + text);
    case Status::kDamaged: throw Damaged(server + ": " + text);
    default: throw Error(server + ": " + text);
  }
}

}  // namespace

Requests::Requests(std::shared_ptr<Driver> driver) : driver_(std::move(driver)) { wait(); }

Requests::~Requests() {
  const std::lock_guard lock(driver_->in_use);
  outcome_->abandoned = true;
}

OnAnswer Requests::answer_to(OnResult on_result) const {
  return [&core = driver_->core(), outcome = outcome_, on_result = std::move(on_result)](
             uint32_t server, Status status, Bytes result) {
    if (outcome->abandoned) return;
    try {
      if (status != Status::kOk) {
        throw_as(status, core.describe(server), std::string(as_text(result)));
      }
      if (on_result) on_result(server, result);
    } catch (const Error&) {
      if (!outcome->first_error) outcome->first_error = std::current_exception();
    }
  };
}

void Requests::send(uint32_t server, Request request, OnResult on_result) {
  const std::lock_guard lock(driver_->in_use);
  driver_->step(Submitted{server, std::move(request), answer_to(std::move(on_result))});
  if (!driver_->core().loss().empty()) wait();
}

void Requests::send_to_all(Op op, uint64_t table, const Frame& body, const OnResult& on_result) {
  for (uint32_t server = 0; server < server_count(); ++server) {
    send(server, Request::of(op, table, body), on_result);
  }
}

void Requests::wait() {
  const std::lock_guard lock(driver_->in_use);
  driver_->wait();
  const std::exception_ptr error = std::exchange(outcome_->first_error, nullptr);
  if (!driver_->core().loss().empty()) throw PeerLost(driver_->core().loss());
  if (error) std::rethrow_exception(error);
}

std::string Requests::ask_first_server(Op op, std::string_view body, uint64_t table) {
  std::string answer;
  send(0, Request::of(op, table, Frame(body)),
       [&](uint32_t, Bytes result) { answer = as_text(result); });
  wait();
  return answer;
}

std::string Requests::meet(Arrival arrival) {
  // Whoever passes the barrier must see this trainer's pushes, on servers that take no part too.
  // For a team, see Meetings::regroup().
  const bool is_teams_step = arrival.everywhere && driver_->team != 0;
  if (!arrival.everywhere || is_teams_step) wait();
  const bool has_sums = arrival.meeting == Meeting::kBarrier;
  try {
    return arrive(std::move(arrival));
  } catch (const TrainerLost&) {
    if (!is_teams_step || !complete_everywhere() || has_sums) throw;
    return "";
  }
}

// If any server has completed the barrier. Every member comes to the same result.
bool Requests::complete_everywhere() {
  const uint64_t before = driver_->core().rounds();
  const Standing furthest = disband(driver_->team);
  if (furthest.team != driver_->team || furthest.rounds.everywhere == before) return false;
  send_to_all(Op::kRegroup, 0, Frame(packed(Regrouping{furthest})));
  wait();
  driver_->step(Regrouped{furthest.rounds});
  return furthest.applied;
}

Standing Requests::disband(uint64_t team) {
  Standing furthest;
  send_to_all(Op::kDisband, 0, Frame(packed(team)), [&](uint32_t, Bytes result) {
    const auto one = unpacked<Standing>(result);
    if (one.rounds.everywhere > furthest.rounds.everywhere) furthest.applied = one.applied;
    furthest.team = std::max(furthest.team, one.team);
    furthest.rounds = {std::max(furthest.rounds.everywhere, one.rounds.everywhere),
                       std::max(furthest.rounds.at_first, one.rounds.at_first)};
  });
  wait();
  return furthest;
}

std::string Requests::arrive(Arrival arrival) {
  std::string answer;
  driver_->step(Arrived{std::move(arrival), answer_to([&](uint32_t server, Bytes result) {
                          if (server == 0) answer = as_text(result);
                        })});
  wait();
  return answer;
}

Requests::Call::Call(Requests& requests, const char* name)
    : driver_(requests.driver()), lock_(driver_.in_use) {
  if (requests.setup().trainer == kReader) throw Error("this client may only read");
  driver_.step(Calling{name});
}

}  // namespace psrun::ps
