#include <map>
#include <numeric>

#include "ps/protocol/key_map.hpp"
#include "ps/protocol/peer_messages.hpp"
#include "ps/transport/site.hpp"
#include "ps/transport/sockets.hpp"
#include "unit/roles/ps_job.hpp"

namespace psrun::ps {
namespace {

Floats after_pushes(const TableSpec& spec, const Floats& gradients, Key key = 7) {
  LocalTable table("t", {spec}, {});
  for (const float gradient : gradients) push(table, {key}, Floats(spec.width, gradient));
  return pulled(table, {key});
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
  LocalTable table("t", {{2, {Rule::kRowWiseAdaGrad, 1, 0, 0, 3}}}, {});
  push(table, {1}, {1, 7});
  EXPECT_EQ(pulled(table, {1}), (Floats{-1.0 / 8, -7.0 / 8}));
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

TEST(Index, TellsApartKeysWithTheSamePlaceAndTag) {
  std::map<uint64_t, Key> seen;
  Keys twins;
  for (Key key = 0; twins.empty(); ++key) {
    const auto [other, fresh] = seen.emplace(mix(key) & 0xffffffff, key);
    if (!fresh) twins = {other->second, key};
  }
  LocalTable table("t", {{1, kSubtract}}, {});
  push(table, {twins[0]}, {1});
  EXPECT_EQ(pulled(table, twins), (Floats{-1, 0}));
  push(table, {twins[1]}, {2});
  EXPECT_EQ(pulled(table, twins), (Floats{-1, -2}));
}

TEST(Index, FindsEveryRowWhileSegmentsAreSplitAndRowsAreErased) {
  LocalTable table("t", {{1, kSubtract}}, {});
  Keys keys;
  Floats expected;
  while (keys.size() < 400'000) {
    Keys fresh(25'000);
    std::iota(fresh.begin(), fresh.end(), keys.size());
    push(table, fresh, Floats(fresh.begin(), fresh.end()));
    for (const Key key : fresh) expected.push_back(-static_cast<float>(keys.emplace_back(key)));
    for (int i = 0; i < 3000; ++i) {
      const Key key = mix(keys.size() + i) % keys.size();
      table.rows.erase(key);
      expected[key] = 0;
    }
    ASSERT_TRUE(pulled(table, keys) == expected) << keys.size();
    EXPECT_LT(table.rows.bytes(), table.rows.size() * (12 + 13)) << keys.size();
  }
}

// Format 1 had no slots, and its files must belong to one server each.
TEST(KeyMap, SpreadsSmallAndStridedKeysEvenlyAndAsFormat1Did) {
  for (const uint32_t servers : {3, 4, 2000}) {
    const KeyMap slots(servers);
    for (const Key stride : {Key{1}, Key{4}, Key{1} << 32, Key{1} << 50}) {
      std::vector<int> counts(servers);
      for (Key i = 0; i < 10'000; ++i) {
        const uint32_t server = slots.server_of({0, 0, 1}, i * stride);
        ASSERT_EQ(server, pick(mix(i * stride), servers));
        ++counts[server];
      }
      for (const int count : counts) EXPECT_NEAR(count, 10'000.0 / servers, 150) << stride;
    }
    const Spread block(table_id("block"), 77, 1);
    for (Key row = 0; row < 77; ++row) {
      ASSERT_EQ(slots.server_of(block, row),
                (pick(block.table, servers) + row * servers / 77) % servers);
    }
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

TEST(Client, AnotherRoleOnlyReads) {
  const Job job(2, 1);
  Identity evaluator = job.trainer(0);
  evaluator.role = "evaluator";
  Client trainer(job.trainer(0));
  Client reader(evaluator);
  const Table table = reader.table("t", {1, kSubtract});
  EXPECT_TRUE(throws("only read", [&] { reader.push(table, Keys{1}, Floats{1}); }));
  trainer.push(table, Keys{1}, Floats{1});
  EXPECT_EQ(pulled(reader, table, {1}), Floats{-1});
}

TEST(Client, EachThreadMayHaveOneAndGetsItsOwnErrors) {
  const Job job(2, 1);
  Client first(job.trainer(0));
  const Table table = first.table("t", {1, kSubtract});
  std::vector<std::future<void>> threads;
  for (int i = 0; i < 4; ++i) {
    threads.push_back(meanwhile([&, i] {
      Client client(job.trainer(0));
      for (int step = 0; step < 100; ++step) {
        client.push(table, Keys{1, 2, 3}, Floats(3, 1));
        if (i > 0) continue;
        ASSERT_TRUE(throws("no such table", [&] { client.row_count({}); }));
      }
    }));
  }
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(pulled(first, table, {1, 2, 3}), Floats(3, -400));
  EXPECT_TRUE(throws("other mode", [&] { Client(job.trainer(0), {Mode::kSync}); }));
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

  const Identity self = job.trainer(0);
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
  Identity later = job.trainer(0);
  later.attempt = 1;
  EXPECT_TRUE(throws("belongs to another attempt", [&] { Client{later}; }));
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
  Line raw(context, "tcp://" + job.trainer(1).servers[0], "");
  uint64_t sequence = 0;
  const auto send = [&](Header header, size_t key_bytes, const std::vector<std::string>& bodies) {
    header.trainer = header.session = 1;
    header.job = Site(job.trainer(1)).job().id;
    header.sequence = ++sequence;
    std::vector frames{Frame(packed(header) + std::string(key_bytes, 0))};
    for (const auto& body : bodies) frames.emplace_back(body);
    send_message(raw.socket, frames);
  };
  const auto answer = [&] {
    std::optional<Part> part;
    while (!part) part = receive_frame(raw.socket, true);
    return unpacked<Status>(part->frame.bytes());
  };
  const auto ask = [&](Header header, size_t key_bytes,
                       const std::vector<std::string>& bodies = {}) {
    send(header, key_bytes, bodies);
    return answer();
  };
  const auto op = [&](Op which) { return Header{.op = which, .table = table.id}; };
  const std::string row(16, 'A');
  EXPECT_EQ(ask(op(Op::kPush), 8, {row}), Status::kError) << "before its hello";
  EXPECT_EQ(ask(op(Op::kHello), 0, {"odd"}), Status::kRefused);
  ASSERT_EQ(ask(op(Op::kHello), 0, {packed(Hello{2, 1})}), Status::kWelcome);

  send_message(raw.socket, std::array{Frame(packed(kProtocol) + "x")});
  EXPECT_EQ(answer(), Status::kRefused);
  for (const size_t size : {sizeof(Envelope), packed(PeerMessage()).size()}) {
    send_message(raw.socket,
                 std::array{Frame(packed(PeerMessage()).substr(0, size)), Frame(), Frame(row)});
  }
  EXPECT_EQ(ask({kProtocol - 1, Op::kPush}, 8, {row}), Status::kRefused);
  EXPECT_EQ(ask(op(Op::kPull), 8, {"", row}), Status::kOk);
  EXPECT_EQ(answer(), Status::kRefused) << "the second request of that message";
  EXPECT_EQ(ask({.op = Op::kPush, .table = 9}, 8, {row}), Status::kError);
  EXPECT_EQ(ask(op(Op{99}), 0), Status::kError);
  EXPECT_EQ(ask(op(Op::kPull), kMaxFrameBytes / 2), Status::kError);
  for (const Op which : {Op::kDeclare, Op::kScan, Op::kArrive, Op::kFiles, Op::kReadExtra,
                         Op::kAwait, Op::kConclude, Op::kSetRate}) {
    EXPECT_EQ(ask(op(which), 0, {"odd"}), Status::kError);
  }
  for (const Op which : {Op::kPush, Op::kTry, Op::kHold, Op::kAssign}) {
    for (const size_t key_bytes : {0, 7, 9, 16}) {
      EXPECT_EQ(ask(op(which), key_bytes, {row}), Status::kError);
    }
    EXPECT_EQ(ask(op(which), 8, {row + "A"}), Status::kError);
  }

  // ZeroMQ drops the connection of an oversize frame.
  send(op(Op::kPull), kMaxFrameBytes, {});
  while (raw.next_event() != false) std::this_thread::yield();
  EXPECT_EQ(pulled(client, table, {0}), (Floats{-1, -2, -3, -4}));
}

}  // namespace
}  // namespace psrun::ps
