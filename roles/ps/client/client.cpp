#include <psrun/ps/client.hpp>

#include <filesystem>

#include "ps/client/dealer.hpp"
#include "ps/client/turns.hpp"

namespace psrun::ps {
namespace {

// A dense block is stored in rows of at most this width.
constexpr size_t kDenseWidth = 1 << 14;
constexpr size_t kMaxBarrierValues = 1 << 20;
constexpr size_t kMaxReasonBytes = 4096;

std::string absolute(const std::string& folder) {
  if (folder.empty()) throw Error("a save needs the name of a folder");
  return std::filesystem::absolute(folder);
}

}  // namespace

class Client::Impl {
 public:
  explicit Impl(std::shared_ptr<Driver> driver) : requests(std::move(driver)) {}

  Table declare(std::string_view name, const Declaration& declaration) {
    std::set<uint64_t> ids;
    requests.send_to_all(Op::kDeclare, 0, Frame(packed(declaration).append(name)),
                         [&](uint32_t, Bytes result) { ids.insert(unpacked<uint64_t>(result)); });
    requests.wait();
    if (ids.size() > 1) throw Error("table '" + std::string(name) + "' is just being dropped");
    const uint64_t id = *ids.begin();
    return {id, declaration.spec, declaration.dense_size, dealer.key_map().first_server(id)};
  }

  Requests requests;
  Dealer dealer{requests};
};

Client::Client(std::shared_ptr<Driver> driver) : impl_(std::make_unique<Impl>(std::move(driver))) {}

Client::~Client() = default;

Table Client::table(std::string_view name, const TableSpec& spec) {
  return impl_->declare(name, {spec});
}

Table Client::dense(std::string_view name, size_t size, const Optimizer& optimizer) {
  if (size == 0) throw Error("a dense block cannot be empty");
  const auto width = static_cast<uint32_t>(divide_up(size, divide_up(size, kDenseWidth)));
  return impl_->declare(name, {{.width = width, .optimizer = optimizer}, size});
}

void Client::start_pull(const Table& table, Keys keys, std::span<float> weights) {
  impl_->dealer.pull(table, keys, weights);
}

void Client::start_push(const Table& table, Keys keys, Floats gradients) {
  impl_->dealer.push(table, keys, gradients);
}

void Client::start_pull(const Table& dense, std::span<float> weights) {
  impl_->dealer.pull(dense, weights);
}

void Client::start_push(const Table& dense, Floats gradients) {
  impl_->dealer.push(dense, gradients);
}

void Client::bundle() {
  const std::lock_guard lock(impl_->requests.driver().in_use);
  impl_->requests.driver().bundles = true;
}

void Client::start_foreseeing(const Table& table, Keys keys, std::span<float> weights) {
  impl_->dealer.pull(table, keys, weights, Op::kForesee);
}

void Client::start_set_optimizer(const Table& table, const Optimizer& optimizer) {
  impl_->requests.send_to_all(Op::kSetOptimizer, table.id, Frame(packed(optimizer)));
  impl_->dealer.mind_rate(table, optimizer.learning_rate);
}

Table Client::as_it_is_now(Table table) {
  const std::string answer = impl_->requests.ask_first_server(Op::kCount, "", table.id);
  table.spec.optimizer.rule = unpacked<Rule>(text_bytes(answer).subspan(sizeof(uint64_t)));
  return table;
}

void Client::end_step() {
  Requests& requests = impl_->requests;
  const Requests::Call call(requests, "a synchronous step");
  requests.meet({Meeting::kStep, requests.synchronous()});
}

void Client::set_mode(Mode mode) {
  const std::lock_guard lock(impl_->requests.driver().in_use);
  impl_->requests.driver().synchronous = mode == Mode::kSync;
}

Team Client::form_team(std::span<const TeamMember> members) {
  Requests& requests = impl_->requests;
  const Requests::Call call(requests, "the forming of a team");
  const Regrouping order{requests.disband(0), {members.begin(), members.end()}};
  requests.send_to_all(Op::kRegroup, 0, Frame(packed(order)));
  wait();
  return {order.furthest.team + 1, order.furthest.rounds.everywhere,
          order.furthest.rounds.at_first};
}

void Client::join_team(const Team& team, uint64_t repeated_steps) {
  Driver& driver = impl_->requests.driver();
  const std::lock_guard lock(driver.in_use);
  driver.step(Regrouped{{team.steps, team.other_barriers}});
  driver.team = team.number;
  driver.muted_until = team.steps + repeated_steps;
  driver.synchronous = true;
  driver.may_rejoin = false;
}

void Client::leave_team() {
  if (const uint64_t team = impl_->requests.driver().team) impl_->requests.disband(team);
}

uint64_t Client::steps() {
  const std::lock_guard lock(impl_->requests.driver().in_use);
  return impl_->requests.driver().core().rounds();
}

void Client::drop(const Table& table) {
  impl_->requests.send_to_all(Op::kDrop, table.id);
  wait();
}

void Client::wait() { impl_->requests.wait(); }

void Client::pull(const Table& table, Keys keys, std::span<float> weights) {
  start_pull(table, keys, weights);
  wait();
}

void Client::push(const Table& table, Keys keys, Floats gradients) {
  start_push(table, keys, gradients);
  wait();
}

void Client::pull(const Table& dense, std::span<float> weights) {
  start_pull(dense, weights);
  wait();
}

void Client::push(const Table& dense, Floats gradients) {
  start_push(dense, gradients);
  wait();
}

std::vector<double> Client::barrier(std::span<const double> values) {
  if (values.size() > kMaxBarrierValues) throw Error("a barrier takes 2^20 values at most");
  Requests& requests = impl_->requests;
  const Requests::Call call(requests, "barrier()");
  const std::string sums = requests.meet(
      {.everywhere = requests.synchronous(), .values = {values.begin(), values.end()}});
  return unpacked<std::vector<double>>(text_bytes(sums));
}

void Client::veto(std::string_view reason) {
  Requests& requests = impl_->requests;
  const Requests::Call call(requests, "barrier()");
  requests.meet({.everywhere = requests.synchronous(),
                 .veto = std::string(reason.substr(0, kMaxReasonBytes))});
  throw Error("malformed message: a veto was passed over");
}

const std::vector<double>& Client::barrier_before_joining() const {
  return impl_->requests.driver().core().welcome().sums;
}

void Client::scan(const Table& table, const std::function<void(Keys, Floats)>& visit) {
  for (uint32_t server = 0; server < impl_->requests.server_count(); ++server) {
    for (uint64_t first = 0;;) {
      Frame piece;
      impl_->requests.send(server, Request::of(Op::kScan, table.id, Frame(packed(first))),
                           [&](uint32_t, Bytes result) { piece = Frame(result); });
      wait();
      const size_t count = piece.size() / row_bytes(table.spec.stored_width());
      if (count == 0) break;
      visit(as_array<Key>(piece.bytes().first(count * sizeof(Key))),
            as_array<float>(piece.bytes().subspan(count * sizeof(Key))));
      first += count;
    }
  }
}

void Client::assign(const Table& table, Keys keys, Floats rows) {
  impl_->dealer.assign(table, keys, rows);
  wait();
}

void Client::set_learning_rate(const Table& table, float rate) {
  impl_->requests.send_to_all(Op::kSetRate, table.id, Frame(packed(rate)));
  wait();
  impl_->dealer.mind_rate(table, rate);
}

uint64_t Client::row_count(const Table& table) {
  uint64_t sum = 0;
  impl_->requests.send_to_all(Op::kCount, table.id, {},
                              [&](uint32_t, Bytes result) { sum += unpacked<uint64_t>(result); });
  wait();
  return sum;
}

void Client::save(const std::string& folder, std::string_view extra, bool incremental) {
  save_tables(impl_->requests, absolute(folder), extra, incremental);
}

std::optional<std::string> Client::load(const std::string& folder, bool strict) {
  return load_tables(impl_->requests, absolute(folder), strict);
}

void Client::finish() {
  Requests& requests = impl_->requests;
  if (requests.setup().trainer == kReader) return;
  const Requests::Call call(requests, "finish()");
  // Server 0 excuses this trainer at once, so all servers must have its pushes by then.
  wait();
  requests.send_to_all(Op::kFinish, 0);
  wait();
  requests.driver().step_down();
}

}  // namespace psrun::ps
