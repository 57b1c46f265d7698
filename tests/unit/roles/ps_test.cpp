#include <map>
#include <numeric>

#include "ps/hash.hpp"
#include "ps/shard.hpp"
#include "ps/wire.hpp"
#include "unit/roles/ps_job.hpp"

namespace psrun::ps {
namespace {

Floats after_pushes(const TableSpec& spec, const Floats& gradients, Key key = 7) {
  Shard shard(spec);
  for (const float gradient : gradients) shard.push({&key, 1}, Floats(spec.width, gradient).data());
  Floats weights(spec.width);
  shard.pull({&key, 1}, weights.data());
  return weights;
}

TEST(Optimizer, FollowsTheTextbookInEveryLane) {
  const auto expect = [](const Optimizer& optimizer, float weight) {
    for (const float each : after_pushes({11, optimizer}, {3, -4})) EXPECT_NEAR(each, weight, 1e-6);
  };
  expect({Rule::kSgd, 0.5, 0, 0.1}, -1.5 - 0.5 * (-4 - 0.15));
  expect({Rule::kAdaGrad, 0.5, 0, 0, 1}, -0.5 * 3 / 4 + 0.5 * 4 / 6);
  // z = 3, w = -(3 - 0.25) / (4 / 0.5 + 2); then z = 3 - 4 - (5 - 3) / 0.5 * w = 0.1, inside l1.
  expect({Rule::kFtrl, 0.5, 0.25, 2, 1}, 0);
  // Without l1: w = -0.3, z = 0.2, w = -0.2 / (6 / 0.5 + 2).
  expect({Rule::kFtrl, 0.5, 0, 2, 1}, -0.2 / 14);
  expect({Rule::kRowWiseAdaGrad, 0.5, 0, 0, 1}, -0.5 * 3 / 4 + 0.5 * 4 / 6);
  // The corrected means are 3, then -5 / 3; the corrected squares 9, then 13.
  expect({Rule::kAdam, 0.5, 0, 0, 1, 0.5, 0.75}, -0.5 * 3 / 4 + 0.5 * 5 / 3 / (std::sqrt(13) + 1));
}

TEST(Optimizer, RowWiseAdaGradScalesARowByItsMeanSquare) {
  Shard shard({2, {Rule::kRowWiseAdaGrad, 1, 0, 0, 3}});
  Floats weights{1, 7};
  shard.push(Keys{1}, weights.data());
  shard.pull(Keys{1}, weights.data());
  EXPECT_EQ(weights, (Floats{-1.0 / 8, -7.0 / 8}));
}

TEST(Optimizer, FirstValuesDependOnKeyAndSeedAndSurviveAZeroGradient) {
  const Floats first = after_pushes({8, kSubtract, 0.5, 1}, {0});
  EXPECT_LT(std::ranges::min(first), 0);
  EXPECT_GE(std::ranges::min(first), -0.5);
  EXPECT_GT(std::ranges::max(first), 0);
  EXPECT_LE(std::ranges::max(first), 0.5);
  EXPECT_NE(first, after_pushes({8, kSubtract, 0.5, 2}, {0}));
  EXPECT_NE(first, after_pushes({8, kSubtract, 0.5, 1}, {0}, 8));
  for (const Rule rule : {Rule::kAdaGrad, Rule::kFtrl}) {
    EXPECT_FLOAT_EQ(after_pushes({8, {rule}, 0.5, 1}, {0, 0})[3], first[3]);
  }
}

TEST(Shard, TellsApartKeysWithTheSameSlotAndTag) {
  std::map<uint64_t, Key> seen;
  Keys twins;
  for (Key key = 0; twins.empty(); ++key) {
    const auto [other, fresh] = seen.emplace(mix(key) & 0xffffffff, key);
    if (!fresh) twins = {other->second, key};
  }
  Shard shard({1, kSubtract});
  Floats weights(2);
  shard.push({twins.data(), 1}, Floats{1}.data());
  shard.pull(twins, weights.data());
  EXPECT_EQ(weights, (Floats{-1, 0}));
  shard.push({&twins[1], 1}, Floats{2}.data());
  shard.pull(twins, weights.data());
  EXPECT_EQ(weights, (Floats{-1, -2}));
}

TEST(Sharding, SpreadsSmallAndStridedKeysEvenly) {
  for (const Key stride : {Key{1}, Key{4}, Key{1} << 32, Key{1} << 50}) {
    std::array<int, 4> counts{};
    for (Key i = 0; i < 10'000; ++i) ++counts[pick(mix(i * stride), counts.size())];
    for (const int count : counts) EXPECT_NEAR(count, 2500, 150) << stride;
  }
}

TEST(Client, AgreesWithAMapOnUnsortedRepeatedAndExtremeKeys) {
  const Job job(3, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {2, kSubtract});
  std::map<Key, float> expected;
  uint64_t stream = 0;
  for (int step = 0; step < 30; ++step) {
    Keys keys{0, UINT64_MAX, 0};
    for (int i = 0; i < step * 40; ++i) keys.push_back(mix(stream++) % 3000 << (i % 2 * 50));
    Floats before;
    Floats gradients;
    for (const Key key : keys) before.insert(before.end(), {expected[key], -expected[key]});
    ASSERT_EQ(pulled(client, table, keys), before);
    for (const Key key : keys) {
      const float gradient = mix(stream++) % 9;
      gradients.insert(gradients.end(), {gradient, -gradient});
      expected[key] -= gradient;
    }
    client.push(table, keys, gradients);
  }
  EXPECT_EQ(pulled(client, table, {}), Floats{});
}

TEST(Client, MovesDenseBlocksOfAnySize) {
  const Job job(3, 1);
  Client client(job.trainer(0));
  for (const size_t size : {1, 1000, 16'384, 16'385, 49'152, 2'000'003}) {
    const Table block = client.dense(std::to_string(size), size, {Rule::kSgd, 1});
    Floats values(size);
    std::iota(values.begin(), values.end(), 1);
    client.push(block, values);
    Floats weights(size);
    client.pull(block, weights);
    EXPECT_TRUE(std::ranges::equal(weights, values, {}, std::negate())) << size;
  }
}

TEST(Client, CarriesALargeTableAndItsStateToOtherServers) {
  const Job old_job(1, 1);
  const Job new_job(3, 1);
  Client from(old_job.trainer(0));
  Client to(new_job.trainer(0));
  const TableSpec spec{1000, {Rule::kAdaGrad}, 1};
  const Table source = from.table("t", spec);
  const Table target = to.table("t", spec);
  Keys keys(4500);  // More than one frame holds.
  std::iota(keys.begin(), keys.end(), 0);
  const Floats gradients(keys.size() * spec.width, 1);
  from.push(source, keys, gradients);
  from.scan(source, [&](auto piece, auto rows) { to.assign(target, piece, rows); });
  from.push(source, keys, gradients);
  to.push(target, keys, gradients);
  EXPECT_TRUE(pulled(from, source, keys) == pulled(to, target, keys));
}

TEST(Client, SyncModeAppliesTheSumOnceAtTheBarrier) {
  const Job job(2, 2);
  Client a(job.trainer(0), {Mode::kSync});
  Client b(job.trainer(1), {Mode::kSync});
  const TableSpec spec{1, {Rule::kAdaGrad, 1, 0, 0, 1}};
  const Table table = a.table("t", spec);
  a.push(table, Keys{1, 2}, Floats{1, 1});
  b.push(b.table("t", spec), Keys{1}, Floats{2});
  EXPECT_EQ(pulled(a, table, {1, 2}), (Floats{0, 0}));
  auto other = meanwhile([&] { return b.barrier(Doubles{10, 20, 30}); });
  EXPECT_EQ(a.barrier(Doubles{1}), (Doubles{11, 20, 30}));
  EXPECT_EQ(other.get(), (Doubles{11, 20, 30}));
  EXPECT_EQ(pulled(a, table, {1, 2}), (Floats{-0.75, -0.5}));
}

TEST(Client, AVetoDropsTheStepAndTellsEveryTrainer) {
  const Job job(2, 2);
  Client a(job.trainer(0), {Mode::kSync});
  Client b(job.trainer(1), {Mode::kSync});
  const Table table = a.table("t", {1, kSubtract});
  const Keys keys{1, 2, 3, 4, 5, 6};
  a.push(table, keys, Floats(6, 1));
  auto other = meanwhile([&] { return throws("trainer 1: no", [&] { b.veto("no"); }); });
  EXPECT_TRUE(throws("trainer 1: no", [&] { a.barrier(); }));
  EXPECT_TRUE(other.get());
  b.finish();
  a.push(table, keys, Floats(6, 2));
  a.barrier();
  EXPECT_EQ(pulled(a, table, keys), Floats(6, -2));
}

TEST(Client, AReaderReadsBesideItsTrainerAndHoldsUpNoBarrier) {
  const Job job(2, 1);
  Client trainer(job.trainer(0));
  const Table table = trainer.table("t", {1, kSubtract});
  trainer.push(table, Keys{1}, Floats{1});
  {
    Client reader(job.trainer(0), {.read_only = true});
    const Table same = reader.table("t", table.spec);
    EXPECT_TRUE(throws("only read", [&] { reader.push(same, Keys{1}, Floats{1}); }));
    EXPECT_TRUE(throws("only read", [&] { reader.barrier(); }));
    EXPECT_TRUE(throws("only read", [&] { reader.save("state"); }));
    EXPECT_EQ(pulled(reader, same, {1}), Floats{-1});
  }
  EXPECT_EQ(trainer.barrier(Doubles{1}), Doubles{1});
}

TEST(Client, ABarrierDoesNotWaitForAFinishedTrainer) {
  const Job job(2, 2);
  Client stayer(job.trainer(0), {Mode::kSync});
  auto sums = meanwhile([&] { return stayer.barrier(Doubles{5}); });
  Client(job.trainer(1), {Mode::kSync}).finish();
  EXPECT_EQ(sums.get(), Doubles{5});
}

TEST(Client, ALostTrainerFailsBarriersUntilItIsBack) {
  const Job job(2, 2);
  Client survivor(job.trainer(0));
  auto doomed = meanwhile([&] { Client(job.trainer(1)).barrier(Doubles{1}); });
  survivor.barrier(Doubles{2});
  EXPECT_TRUE(throws<TrainerLost>("1 is gone: connection closed", [&] { survivor.barrier(); }));

  Client restarted(job.trainer(1));
  EXPECT_EQ(restarted.barrier_before_joining(), Doubles{3});
  auto other = meanwhile([&] { return restarted.barrier(Doubles{4}); });
  EXPECT_EQ(survivor.barrier(Doubles{4}), Doubles{8});
}

TEST(Client, ALostOrAbsentServerIsAnError) {
  Job job(2, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {});
  client.finish();
  job.wait_for_the_servers_to_end();
  for (int again = 0; again < 2; ++again) {
    EXPECT_TRUE(throws<PeerLost>("connection closed", [&] { pulled(client, table, {1}); }));
  }

  Identity self = job.trainer(0);
  const Server never_run(self);
  self.servers = {never_run.endpoint()};
  const ClientOptions impatient{.connect_timeout = std::chrono::milliseconds(1)};
  EXPECT_TRUE(throws<PeerLost>("connection refused", [&] { Client(self, impatient); }));
}

TEST(Client, MistakesAreErrorsThatChangeNothing) {
  const Job job(2, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {2, kSubtract});
  EXPECT_TRUE(throws("other settings", [&] { client.table("t", {3, kSubtract}); }));
  EXPECT_TRUE(throws("width", [&] { client.table("u", {0}); }));
  EXPECT_TRUE(throws("learning_rate", [&] { client.table("u", {1, {.learning_rate = NAN}}); }));
  EXPECT_TRUE(throws("expected 2 floats", [&] { client.push(table, Keys{1}, Floats{1}); }));
  EXPECT_TRUE(throws("not a dense block", [&] { client.push(table, Floats{1}); }));
  EXPECT_EQ(pulled(client, table, {1}), (Floats{0, 0}));
}

TEST(Server, TurnsAwayAnotherJobAndAnotherLayout) {
  const Job job(2, 1);
  Identity stranger = job.trainer(0);
  stranger.job_id = "other";
  EXPECT_TRUE(throws("belongs to another job", [&] { Client{stranger}; }));
  Identity confused = job.trainer(0);
  std::swap(confused.servers[0], confused.servers[1]);
  EXPECT_TRUE(throws("other lists", [&] { Client{confused}; }));
  EXPECT_TRUE(throws("other lists", [&] { Client{job.trainer(1)}; }));
}

TEST(Server, WithAKeyServesOnlyThoseWhoHaveIt) {
  const Job job(2, 1, std::string(40, 'a'));
  Client client(job.trainer(0));
  const Table table = client.table("t", {1, kSubtract});
  client.push(table, Keys{1}, Floats{1});
  Identity stranger = job.trainer(0);
  for (const std::string& key : {std::string(), std::string(40, 'b')}) {
    stranger.server_key = key;
    EXPECT_TRUE(throws<PeerLost>("another PSRUN_SERVER_KEY", [&] { Client{stranger}; }));
  }
  stranger.server_key = "short";
  EXPECT_TRUE(throws("40 characters", [&] { Client{stranger}; }));
  EXPECT_EQ(pulled(client, table, {1}), Floats{-1});
  EXPECT_EQ(client.barrier(Doubles{1}), Doubles{1});
}

TEST(Server, BindsOnlyItsEndpoint) {
  const Server server({.endpoint = "127.0.0.1:0"});
  const std::string port = server.endpoint().substr(server.endpoint().find(':'));
  EXPECT_NO_THROW(Server({.endpoint = "127.0.0.2" + port}));
  EXPECT_TRUE(throws("already in use", [&] { Server({.endpoint = "127.0.0.1" + port}); }));
}

TEST(Server, MalformedAndOversizeRequestsHarmNothing) {
  const Job job(1, 2);
  Client client(job.trainer(0));
  const Table table = client.table("t", {4, kSubtract});
  client.push(table, Keys{0}, Floats{1, 2, 3, 4});

  zmq::context_t context;
  zmq::socket_t raw(context, zmq::socket_type::dealer);
  raw.set(zmq::sockopt::linger, 0);
  raw.connect("tcp://" + job.trainer(1).servers[0]);
  const auto ask = [&](Bytes head, size_t key_bytes, const std::vector<std::string>& bodies = {}) {
    raw.send(frame(head, text_bytes(std::string(key_bytes, 0))),
             bodies.empty() ? zmq::send_flags::none : zmq::send_flags::sndmore);
    for (const std::string& body : bodies) {
      raw.send(zmq::buffer(body),
               &body == &bodies.back() ? zmq::send_flags::none : zmq::send_flags::sndmore);
    }
    zmq::message_t answer;
    Bytes bytes = raw.recv(answer) ? contents(answer) : Bytes();
    return take<Status>(bytes);
  };
  const auto op = [](Op which) { return Header{.op = which}; };
  const std::string row(16, 'A');
  EXPECT_EQ(ask(bytes_of(op(Op::kPush)), 8, {row}), Status::kError) << "before its hello";
  const std::string hello = std::string(as_text(bytes_of(Hello{1, 2, 0, 1}))) + "job";
  ASSERT_EQ(ask(bytes_of(op(Op::kHello)), 0, {hello}), Status::kOk);

  EXPECT_EQ(ask({}, 3), Status::kError);
  EXPECT_EQ(ask(bytes_of(Header{kProtocol - 1, Op::kPush}), 8, {row}), Status::kError);
  EXPECT_EQ(ask(bytes_of(Header{kProtocol, Op::kPush, 9}), 8, {row}), Status::kError);
  EXPECT_EQ(ask(bytes_of(op(Op{99})), 0), Status::kError);
  EXPECT_EQ(ask(bytes_of(op(Op::kPush)), 8, {row, row}), Status::kError);
  EXPECT_EQ(ask(bytes_of(op(Op::kPull)), kMaxFrameBytes / 2), Status::kError);
  for (const Op which : {Op::kHello, Op::kDeclare, Op::kScan, Op::kBarrier, Op::kFiles}) {
    EXPECT_EQ(ask(bytes_of(op(which)), 0, {"odd"}), Status::kError);
  }
  for (const Op which : {Op::kPush, Op::kHold, Op::kAssign}) {
    for (const size_t key_bytes : {0, 7, 9, 16}) {
      EXPECT_EQ(ask(bytes_of(op(which)), key_bytes, {row}), Status::kError);
    }
    EXPECT_EQ(ask(bytes_of(op(which)), 8, {row + "A"}), Status::kError);
  }

  // ZeroMQ drops the connection of an oversize frame.
  raw.send(frame(bytes_of(op(Op::kPull)), text_bytes(std::string(kMaxFrameBytes, 0))),
           zmq::send_flags::none);
  EXPECT_TRUE(throws<TrainerLost>("trainer 1", [&] { client.barrier(); }));
  EXPECT_EQ(pulled(client, table, {0}), (Floats{-1, -2, -3, -4}));
}

}  // namespace
}  // namespace psrun::ps
