#include "ps/client/turns.hpp"

#include <utility>

#include "ps/saves/checksum.hpp"
#include "ps/saves/fallback.hpp"
#include "ps/saves/loading.hpp"
#include "ps/saves/manifest.hpp"

namespace psrun::ps {
namespace {

// A save that has been loaded, for each trainer to fetch its `extra` from.
struct Loaded {
  std::string folder;
  std::optional<Manifest> save;

  auto fields() { return std::tie(folder, save); }
};

// Gives orders about one folder.
class Orders {
 public:
  Orders(Requests& requests, const std::string& folder, uint64_t ticket = 0)
      : order{.ticket = ticket, .folder = folder}, requests_(requests) {}

  void give(FileStep step, const Requests::OnResult& on_result = nullptr) {
    order.step = step;
    requests_.send_to_all(Op::kFiles, 0, Frame(packed(order)), on_result);
    requests_.wait();
  }

  void give_to(uint32_t server, FileStep step) {
    order.step = step;
    requests_.send(server, Request::of(Op::kFiles, 0, Frame(packed(order))));
    requests_.wait();
  }

  // For a step whose failure would show in another's.
  void give_quietly(FileStep step) {
    try {
      give(step);
    } catch (const Error&) {
    }
  }

  Survey survey() {
    std::vector<Survey> surveys(requests_.server_count());
    give(FileStep::kSurvey,
         [&](uint32_t server, Bytes result) { surveys[server] = unpacked<Survey>(result); });
    return merge(surveys);
  }

  // On disks of their own, some servers may have been stopped before they had committed.
  void finish_last_commit() {
    const Survey found = survey();
    if (found.generations.empty()) return;
    const Generation& newest = found.generations.front();
    if (!newest.manifest || newest.looks_whole()) return;
    order.save = *newest.manifest;
    give_quietly(FileStep::kCatchUp);
  }

  void put_extra(std::string_view extra) {
    do {
      order.piece = extra.substr(order.offset, kExtraPieceBytes);
      give_to(0, FileStep::kPutExtra);
      order.offset += order.piece.size();
    } while (order.offset < extra.size());
    order.piece.clear();
  }

  std::string get_extra() {
    return whole_extra(Path(order.folder) / order.save.name, order.save,
                       [this](uint64_t offset) { return get_piece(offset); });
  }

  FileOrder order;

 private:
  std::string get_piece(uint64_t offset) {
    order.offset = offset;
    std::string piece;
    const auto overlay = [&](uint32_t, Bytes part) {
      piece.resize(std::max(piece.size(), part.size()));
      for (size_t i = 0; i < part.size(); ++i) piece[i] |= std::to_integer<char>(part[i]);
    };
    const Frame body(packed(order));
    for (uint32_t i = 0; i < (order.save.format == 1 ? requests_.server_count() : 1); ++i) {
      requests_.send(i, Request::of(Op::kReadExtra, 0, body), overlay);
    }
    requests_.wait();
    return piece;
  }

  Requests& requests_;
};

// Runs `lead` on the first trainer that has not finished. All get its result, or its error.
std::string take_turn(Requests& requests, Meeting meeting,
                      const std::function<std::string(uint64_t ticket)>& lead) {
  if (requests.synchronous()) requests.meet({meeting, true});  // It applies held pushes.
  const auto turn = unpacked<Turn>(text_bytes(requests.meet({meeting})));
  if (turn.leader != requests.setup().trainer) {
    try {
      return requests.ask_first_server(Op::kAwait, packed(turn.ticket));
    } catch (const StartOver&) {
      return take_turn(requests, meeting, lead);
    }
  }
  Answer outcome;
  try {
    outcome.result = lead(turn.ticket);
  } catch (const PeerLost&) {
    throw;
  } catch (const Error& error) {
    outcome = {Status::kVetoed, error.what()};
  }
  requests.ask_first_server(Op::kConclude, packed(turn.ticket, outcome));
  if (outcome.status != Status::kOk) throw Error(outcome.result);
  return outcome.result;
}

void write_draft(Orders& orders, std::string_view extra, bool incremental) {
  FileOrder& order = orders.order;
  orders.give(FileStep::kPrepare);
  // Only now does the folder stand still: a slow server may have won the draft back from a rival.
  const Survey found = orders.survey();
  const uint64_t newest = found.generations.empty() ? 0 : found.generations.front().number;
  order.save.name = generation_name(newest + 1, order.save.token);
  const auto chain = chain_to_keep(found);
  for (const Generation* each : chain) order.keep.push_back(each->name);
  if (incremental && may_extend(chain, order.save.rows.size())) order.save.parent = order.keep[0];
  order.tables = found.tables;
  order.visit = {tokens_in(found)};
  orders.give(FileStep::kWrite, [&](uint32_t server, Bytes result) {
    order.save.rows[server] = unpacked<FileEntry>(result);
  });
  orders.put_extra(extra);
  orders.give(FileStep::kSeal);
}

void lead_save(Requests& requests, Orders orders, std::string_view extra, bool incremental) {
  orders.finish_last_commit();
  const uint64_t token = requests.driver().random_number();
  orders.order.save = {.token = token,
                       .run_id = requests.driver().run_id,
                       .attempt = requests.setup().job.epoch,
                       .rows = std::vector<FileEntry>(requests.server_count()),
                       .extra = {extra.size(), checksum_at(text_bytes(extra), token)}};
  try {
    write_draft(orders, extra, incremental);
  } catch (const Error&) {
    orders.give_quietly(FileStep::kDiscard);
    throw;
  }
  orders.give(FileStep::kCommit);
  // Only now, because even a save in parts is better than none.
  if (requests.driver().hosts_may_go) orders.give(FileStep::kFindAll);
}

std::optional<Manifest> lead_load(Requests& requests, Orders orders, bool strict,
                                  std::string& extra) {
  orders.order.strict = strict;
  Choice choice;
  try {
    orders.finish_last_commit();
    choice = choose_save(orders.survey(), [&](const Generation& generation) {
      orders.order.save = *generation.manifest;
      orders.give(FileStep::kStage);
      extra = orders.get_extra();
    });
  } catch (const Error&) {
    orders.give_quietly(FileStep::kUnstage);
    throw;
  }
  orders.order.save = choice.save.value_or(Manifest());
  orders.order.visit = choice.visit;
  orders.give(FileStep::kAdopt);
  if (!choice.warning.empty()) requests.driver().warn(choice.warning);
  if (!choice.save && requests.setup().life > 0) {
    requests.driver().warn("has nothing to resume from, since no server finds a save in " +
                           orders.order.folder);
  }
  return choice.save;
}

// The `extra` of the save that the other trainers have loaded, or have made since.
std::optional<std::string> load_alone(Orders orders) {
  std::optional<std::string> extra;
  choose_save(orders.survey(), [&](const Generation& generation) {
    if (generation.rejected) throw_damaged(Path(orders.order.folder) / generation.name);
    orders.order.save = *generation.manifest;
    extra = orders.get_extra();
  });
  return extra;
}

bool tables_are_in_use(Requests& requests) {
  const bool updated = requests.driver().core().welcome().updated;
  return unpacked<bool>(text_bytes(requests.ask_first_server(Op::kRejoin, packed(updated))));
}

}  // namespace

void save_tables(Requests& requests, const std::string& folder, std::string_view extra,
                 bool incremental) {
  const Requests::Call call(requests, "save()");
  take_turn(requests, Meeting::kSave, [&](uint64_t ticket) {
    lead_save(requests, Orders(requests, folder, ticket), extra, incremental);
    return "";
  });
}

std::optional<std::string> load_tables(Requests& requests, const std::string& folder, bool strict) {
  const Requests::Call call(requests, "load()");
  if (std::exchange(requests.driver().may_rejoin, false) && tables_are_in_use(requests)) {
    return load_alone(Orders(requests, folder));
  }
  std::optional<std::string> extra;
  const std::string result = take_turn(requests, Meeting::kLoad, [&](uint64_t ticket) {
    return packed(
        Loaded{folder, lead_load(requests, {requests, folder, ticket}, strict, extra.emplace())});
  });
  const auto loaded = unpacked<Loaded>(text_bytes(result));
  if (!loaded.save) return std::nullopt;
  if (extra) return extra;
  Orders orders(requests, loaded.folder);
  orders.order.save = *loaded.save;
  return orders.get_extra();
}

}  // namespace psrun::ps
