// What reaches a parameter server from its clients.

#include <array>
#include <deque>

#include "base/text.hpp"
#include "fuzz/targets.hpp"
#include "ps/protocol/key_map.hpp"
#include "ps/replication/host.hpp"
#include "ps/transport/shared_memory.hpp"

namespace psrun::fuzz {
namespace {

/// A byte for the operation and one for the trainer, and then the keys and the body, each after a
/// byte that gives its length. All requests are about the table "t".
ps::Requested take_request(ps::Bytes& rest, std::uint64_t sequence) {
  const auto next_byte = [&] { return ps::take<std::uint8_t>(rest); };
  const auto next_part = [&] {
    return std::string(ps::as_text(ps::take_bytes(rest, next_byte())));
  };
  const ps::Header header{.op = ps::Op{next_byte()},
                          .trainer = next_byte(),
                          .session = 1,
                          .sequence = sequence,
                          .table = ps::table_id("t")};
  const ps::Frame head(ps::packed(header) + next_part());
  return {cat(header.trainer), {head, ps::Frame(next_part())}};
}

bool is_accepted(const ps::Reply& reply) {
  const auto status = ps::unpacked<ps::Status>(reply.frame.bytes());
  return status == ps::Status::kOk || status == ps::Status::kWelcome;
}

std::string rows_in(const ps::ServerCore& core) {
  std::string all;
  for (const auto& table : core.store().tables()) {
    for (const ps::Shard* shard : {&table->rows, &table->counts}) {
      std::vector<ps::Key> keys(shard->size());
      std::vector<float> rows(keys.size() * shard->spec().stored_width());
      shard->read(0, keys, rows.data());
      all += ps::packed(table->name, keys, rows);
    }
  }
  return all;
}

/// Two servers with one slot between them, and psrun's part in moving it.
class Pair {
 public:
  enum Move : std::uint8_t { kCopy = 250, kHandOver, kDropBackup, kDeliver, kLose, kTick };

  Pair() { announce(); }

  void request(ps::Requested event) {
    event.request.header().term = slot_.term;
    step(slot_.primary(), std::move(event));
  }

  void make(std::uint8_t move) {
    const bool has_backup = slot_.holders.size() == 2;
    if (move == kCopy && !has_backup) {
      slot_.joining = 1 - slot_.primary();
      ++slot_.join;
    } else if (move == kHandOver && has_backup) {
      std::ranges::reverse(slot_.holders);
      ++slot_.term;
    } else if (move == kDropBackup) {
      slot_.holders.resize(1);
      slot_.joining.reset();
    } else if (move == kDeliver) {
      deliver_all();
    } else if (move == kLose && !in_flight_.empty()) {
      in_flight_.pop_front();
    } else if (move == kTick) {
      for (const std::uint32_t server : {0, 1}) step(server, ps::Tick{});
    }
    announce();
  }

  /// Says whether there are two copies, and all requests were accepted.
  bool settle() {
    for (int round = 0; round < 4; ++round) {
      make(kTick);
      make(kDeliver);
    }
    if (slot_.holders.size() < 2) return false;
    promise(rows_in(*hosts_[0].core(0)) == rows_in(*hosts_[1].core(0)), "the copies are the same");
    return accepted_;
  }

 private:
  static ps::Host host(std::uint32_t server) {
    return ps::Host({{.trainer_count = 2, .server_count = 1, .slots_move = true}, server});
  }

  void announce() {
    for (const std::uint32_t server : {0, 1})
      step(server, ps::Placement{{{0, {}}, {1, {}}}, {slot_}});
  }

  void deliver_all() {
    for (; !in_flight_.empty(); in_flight_.pop_front())
      step(in_flight_.front().server, in_flight_.front().message);
  }

  void step(std::uint32_t server, ps::HostEvent event) {
    for (ps::HostAction& action : hosts_.at(server).step(std::move(event))) {
      if (const auto* reply = std::get_if<ps::Reply>(&action)) accepted_ &= is_accepted(*reply);
      if (auto* send = std::get_if<ps::SendToPeer>(&action)) in_flight_.push_back(std::move(*send));
      if (std::holds_alternative<ps::DiskWork>(action))
        step(server, ps::DiskDone{0, {{ps::Status::kError}}});
      const auto* copied = std::get_if<ps::Copied>(&action);
      if (copied != nullptr && slot_.joining && copied->join == slot_.join)
        slot_.holders.push_back(*std::exchange(slot_.joining, std::nullopt));
    }
  }

  std::array<ps::Host, 2> hosts_{host(0), host(1)};
  ps::SlotPlace slot_{.holders = {0}};
  std::deque<ps::SendToPeer> in_flight_;
  bool accepted_ = true;
};

bool is_filled_with(const ps::Frame& frame, size_t size, char filling) {
  return ps::as_text(frame.bytes()) == std::string(size, filling);
}

}  // namespace

/// Requests of two trainers.
bool ps_requests(std::string_view input) {
  ps::ServerCore core({.trainer_count = 2, .server_count = 1}, 0, true);
  bool accepted = true;
  const std::function<void(ps::ServerEvent)> step = [&](ps::ServerEvent event) {
    for (const ps::ServerAction& action : core.step(std::move(event))) {
      // The disk is left out, since it would be written wherever the input says.
      if (std::holds_alternative<ps::DiskWork>(action)) step(ps::DiskResult{{ps::Status::kError}});
      if (const auto* reply = std::get_if<ps::Reply>(&action)) accepted &= is_accepted(*reply);
    }
  };
  ps::Bytes rest = ps::text_bytes(input);
  try {
    for (std::uint64_t sequence = 1; !rest.empty(); ++sequence) step(take_request(rest, sequence));
  } catch (const ps::Error&) {
    return false;
  }
  return accepted;
}

/// The same requests, with a Pair's moves between them.
bool replicas(std::string_view input) {
  Pair pair;
  ps::Bytes rest = ps::text_bytes(input);
  for (std::uint64_t sequence = 0; !rest.empty();) {
    if (ps::unpacked<std::uint8_t>(rest) >= Pair::kCopy) {
      pair.make(ps::take<std::uint8_t>(rest));
      continue;
    }
    ps::Requested request;
    try {
      request = take_request(rest, ++sequence);
    } catch (const ps::Error&) {
      return false;
    }
    pair.request(std::move(request));
  }
  return pair.settle();
}

/// Steps of one letter and sixteen bytes. `p` puts a message of the size that they give, `d` drops
/// one that has been taken, and `t` has them taken as a ticket.
bool shared_memory(std::string_view input) try {
  struct Held {
    ps::Request message;
    size_t head_bytes, body_bytes;
    char filling;
  };
  const auto client = ps::SharedMemory::create(1);
  const auto server = ps::SharedMemory::accept(client->offer());
  std::vector<Held> held;
  bool forged = false;
  for (ps::Bytes rest = ps::text_bytes(input); !rest.empty();) {
    const char letter = ps::take<char>(rest);
    const auto [first, second] = ps::take<std::array<std::uint64_t, 2>>(rest);
    if (letter == 'p') {
      Held next{{}, first % (1 << 16), second % (1 << 20), static_cast<char>(rest.size())};
      const auto ticket = client->put(ps::Frame(std::string(next.head_bytes, next.filling)),
                                      ps::Frame(std::string(next.body_bytes, next.filling)));
      if (!ticket) continue;
      next.message = server->take(*ticket);
      held.push_back(std::move(next));
    } else if (letter == 'd' && !held.empty()) {
      held.erase(held.begin() + first % held.size());
    } else if (letter == 't') {
      const auto [head, body] = server->take(ps::Frame(ps::packed(UINT64_MAX - 1, first, second)));
      promise(head.size() + body.size() <= 8 << 20, "a ticket stays within the memory");
      if (body.size() > 0) *body.at<char>(body.size() - 1) = 0;
      forged = true;
    }
  }
  for (const auto& [message, head_bytes, body_bytes, filling] : held) {
    promise(forged || (is_filled_with(message.head, head_bytes, filling) &&
                       is_filled_with(message.body, body_bytes, filling)),
            "a message stays as it was while it is held");
  }
  return !forged && !held.empty();
} catch (const ps::Error&) {
  return false;
}

}  // namespace psrun::fuzz
