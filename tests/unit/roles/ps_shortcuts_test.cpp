// The faster ways give what the plain ones give.
#include <numeric>
#include <random>

#include "ps/saves/hash_order.hpp"
#include "ps/table/batch.hpp"
#include "ps/table/threads.hpp"
#include "ps/transport/shared_memory.hpp"
#include "unit/roles/ps_job.hpp"

namespace psrun::ps {
namespace {

Keys random_keys(std::mt19937_64& random, size_t count, Key kinds) {
  Keys keys(count);
  for (Key& key : keys) key = random() % kinds << 40;
  return keys;
}

// The keys and the stored rows, in the table's own order.
auto after_random_pushes(const TableSpec& spec, size_t threads) {
  std::mt19937_64 random(1);
  LocalTable table("t", {spec}, {});
  for (int step = 0; step < 6; ++step) {
    const Keys keys = random_keys(random, 12'000, 9'000);
    Floats gradients(keys.size() * spec.width);
    for (float& each : gradients) each = signed_unit(random());
    if (step == 3) std::fill(gradients.end() - 99, gradients.end(), INFINITY);
    Update update(table, keys, gradients.data(), threads);
    EXPECT_EQ(update.magnitude() == Magnitude::kNotFinite, step == 3);
    step == 3 ? update.revert() : update.keep();
    table.rows.pull(keys, gradients.data(), false, threads);
    EXPECT_EQ(gradients, pulled(table, keys));
  }
  std::pair all(Keys(table.rows.size()), Floats(table.rows.size() * spec.stored_width()));
  table.rows.read(0, all.first, all.second.data());
  return all;
}

TEST(Threads, DoNotChangeABit) {
  ASSERT_EQ(parts_for(12'000, 3, 4), 4);
  for (const TableSpec& spec :
       {TableSpec{3, {Rule::kAdam}},
        TableSpec{.width = 12, .init_range = 1, .admit_after = 2, .max_rows = 5000},
        TableSpec{.width = 3, .precision = Precision::kBfloat16}}) {
    EXPECT_EQ(after_random_pushes(spec, 4), after_random_pushes(spec, 1));
  }
}

TEST(DistinctKeys, NumbersThemAsTheyFirstCome) {
  std::mt19937_64 random(2);
  DistinctKeys distinct;
  for (const size_t count : {0, 1, 5000, 7}) {
    for (const Key kinds : {1, 100, 1'000'000}) {
      const Keys keys = random_keys(random, count, kinds);
      std::vector<int64_t> numbers(count);
      distinct.begin(count);
      distinct.add(std::span(keys).first(count / 2), numbers.data());
      distinct.add(std::span(keys).subspan(count / 2), numbers.data() + count / 2);
      std::map<Key, int64_t> wanted;
      for (size_t i = 0; i < count; ++i) {
        ASSERT_EQ(numbers[i], wanted.emplace(keys[i], wanted.size()).first->second);
        ASSERT_EQ(distinct.keys()[numbers[i]], keys[i]);
      }
      EXPECT_EQ(distinct.keys().size(), wanted.size());
    }
  }
}

// Among so many, some hashes agree in their high halves.
TEST(HashOrder, SortsAllRecordsOrTheChangedOnes) {
  for (const uint32_t count : {0, 1, 300'000}) {
    Records records(0);
    records.reserve(count);
    Changes changes;
    for (Key key = 0; key < count; ++key) changes.mark(records.add(key), key % 3 == 0);
    for (const Changes* only : std::initializer_list<const Changes*>{nullptr, &changes}) {
      Keys wanted;
      for (Key key = 0; key < count; key += only != nullptr ? 3 : 1) wanted.push_back(key);
      std::ranges::sort(wanted, {}, mix);
      HashOrder order(records, only);
      Keys sorted;
      for (size_t i = 0; i < order.size(); ++i) sorted.push_back(records.key(order[i]));
      EXPECT_EQ(sorted, wanted);
    }
  }
}

TEST(SharedMemory, KeepsAMessageUntilItIsLetGo) {
  auto client = SharedMemory::create(7);
  const auto body = [](size_t n) { return std::string(100'000 * (n % 7 + 1), char(n)); };
  EXPECT_FALSE(client->put(Frame("head"), Frame(body(0)))) << "before it is accepted";
  const auto server = SharedMemory::accept(client->offer());
  EXPECT_FALSE(client->put(Frame("too small to be worth it")));

  std::vector<Request> held;
  while (const auto ticket = client->put(Frame("head"), Frame(body(held.size())))) {
    ASSERT_TRUE(SharedMemory::is_ticket(*ticket));
    held.push_back(server->take(*ticket));
  }
  ASSERT_GT(held.size(), 10);
  const auto reply = client->take(server->put(Frame(body(3))).value());
  EXPECT_EQ(as_text(reply.head.bytes()), body(3));
  held[6] = {};
  EXPECT_TRUE(client->put(Frame("other"), Frame(body(13))));

  EXPECT_FALSE(server->client_has_closed());
  client.reset();
  EXPECT_TRUE(server->client_has_closed());
  for (size_t i = 0; i < held.size(); ++i) {
    if (i == 6) continue;
    EXPECT_EQ(as_text(held[i].head.bytes()), "head");
    EXPECT_EQ(as_text(held[i].body.bytes()), body(i));
  }
}

TEST(SharedMemory, TakesNoOfferOrTicketThatWasAltered) {
  const auto client = SharedMemory::create(7);
  const Frame offer = client->offer();
  ++*offer.at<uint64_t>(8);
  EXPECT_FALSE(SharedMemory::accept(offer));

  const auto server = SharedMemory::accept(client->offer());
  for (const size_t field : {8, 12, 16, 20}) {
    const Frame ticket = client->put(Frame(std::string(20'000, 'x'))).value();
    *ticket.at<uint32_t>(field) = UINT32_MAX;
    EXPECT_EQ(server->take(ticket).head.size(), 0);
  }
}

TEST(Bundle, KeepsTheOrderOfItsRequestsAndTheirErrors) {
  const Job job(2, 1);
  Client client(job.trainer(0));
  const Table table = client.table("t", {1, kSubtract});
  const Table dropped = client.table("dropped", {1, kSubtract});
  client.drop(dropped);
  const Keys keys{0, 1, 2, 3};
  const Floats ones(4, 1);
  Floats before(4);
  Floats after(4);
  client.bundle();
  client.start_push(table, keys, ones);
  client.start_push(dropped, keys, ones);
  client.start_pull(table, keys, before);
  client.start_push(table, keys, ones);
  client.start_pull(table, keys, after);
  EXPECT_TRUE(throws("no such table", [&] { client.wait(); }));
  EXPECT_EQ(before, Floats(4, -1));
  EXPECT_EQ(after, Floats(4, -2));
}

}  // namespace
}  // namespace psrun::ps
