#include "ps/core/store.hpp"

#include <deque>

#include "ps/protocol/key_map.hpp"

namespace psrun::ps {
namespace {

struct TableNote {
  std::string name;
  Declaration declaration;
  std::optional<Optimizer> optimizer;

  auto fields() { return std::tie(name, declaration, optimizer); }
};

struct Drops {
  uint64_t name_hash;
  uint64_t count;
};

std::string note_key(size_t position) { return "table " + std::to_string(position); }

std::span<const float> values(const Request& request, size_t width) {
  const auto floats = as_array<float>(request.body.bytes());
  if (floats.size() != request.keys().size() * width) {
    throw Error("malformed message: the values do not match the keys");
  }
  return floats;
}

std::string overflow_in(const LocalTable& table) {
  return " would make a row of table '" + table.name + "' NaN or infinite; ";
}

}  // namespace

void Store::recall() {
  for (const Drops& each :
       journal_.get<std::vector<Drops>>("drops").value_or(std::vector<Drops>())) {
    drops_[each.name_hash] = each.count;
  }
  while (tables_.size() < journal_.get<size_t>("tables").value_or(0)) {
    const TableNote note = journal_.get<TableNote>(note_key(tables_.size())).value_or(TableNote());
    add_table(note.name, note.declaration, note.optimizer);
  }
  tally_ = journal_.get<Tally>("tally").value_or(Tally());
  updated_ = journal_.get<bool>("updated").has_value();
}

Frame Store::read(const Request& request) {
  Answer answer;
  switch (request.header().op) {
    case Op::kPull:
    case Op::kForesee: return pull(request);
    case Op::kScan: return scan(request);
    case Op::kDeclare: answer.result = packed(declare(request)); break;
    case Op::kCount:
      answer.result =
          packed(uint64_t{table(request).rows.size()}, table(request).rows.spec().optimizer.rule);
      break;
    case Op::kTry: push(request, true); break;
    default: throw Error("malformed message: unknown operation");
  }
  return reply_frame(request.header().sequence, answer);
}

Answer Store::change(const Request& request) {
  switch (request.header().op) {
    case Op::kPush: return {.result = push(request, false) == Magnitude::kLarge ? "!" : ""};
    case Op::kAssign: assign(request); break;
    case Op::kAge: table(request).end_step(); break;
    case Op::kSetRate: {
      Optimizer optimizer = table(request).rows.spec().optimizer;
      optimizer.learning_rate = unpacked<float>(request.body.bytes());
      set_optimizer(request, optimizer);
      break;
    }
    case Op::kSetOptimizer:
      set_optimizer(request, unpacked<Optimizer>(request.body.bytes()));
      break;
    case Op::kDrop: drop(request); break;
    default: throw Error("malformed message: unknown operation");
  }
  return {};
}

uint64_t Store::declare(const Request& request) {
  Bytes body = request.body.bytes();
  const auto declaration = take<Declaration>(body);
  const std::string name(as_text(body));
  check(declaration.spec);
  if (name.size() > kMaxNameBytes) throw Error("a table's name may have 255 bytes at most");
  if (!positions_.contains(id_of(name))) {
    if (tables_.size() == kMaxTables) {
      throw Error("a job may have " + std::to_string(kMaxTables) + " tables at most");
    }
    add_table(name, declaration);
    note_table(tables_.size() - 1);
  }
  const LocalTable& known = *tables_[positions_[id_of(name)]];
  if (known.name != name) throw Error("'" + name + "' has the hash of another table; rename it");
  if (known.declared != declaration) {
    throw Error("table '" + name + "' was declared before with other settings");
  }
  return known.id;
}

// A table that is declared again after a drop has another id, so no old handle reaches it.
uint64_t Store::id_of(const std::string& name) const {
  const auto drops = drops_.find(table_id(name));
  return table_id(name) ^ (drops != drops_.end() ? drops->second : 0);
}

void Store::add_table(const std::string& name, const Declaration& declaration,
                      std::optional<Optimizer> optimizer) {
  tables_.push_back(std::make_unique<LocalTable>(name, declaration, seat_, optimizer));
  tables_.back()->id = id_of(name);
  positions_[id_of(name)] = tables_.size() - 1;
}

// Every trainer may ask for it. The last table fills the gap.
void Store::drop(const Request& request) {
  const auto dropped = positions_.extract(request.header().table);
  if (!dropped) return;
  const size_t position = dropped.mapped();
  ++drops_[table_id(tables_[position]->name)];
  std::swap(tables_[position], tables_.back());
  tables_.pop_back();
  if (position < tables_.size()) {
    positions_[tables_[position]->id] = position;
    note_table(position);
  }
  std::vector<Drops> drops;
  for (const auto& [name_hash, times] : drops_) drops.push_back({name_hash, times});
  journal_.put("drops", drops);
  journal_.put("tables", tables_.size());
}

void Store::note_table(size_t position) {
  const LocalTable& noted = *tables_[position];
  journal_.put(note_key(position), TableNote{noted.name, noted.declared, noted.optimizer});
  journal_.put("tables", tables_.size());
}

Frame Store::pull(const Request& request) {
  const Shard& shard = table(request).rows;
  const size_t size = request.keys().size() * shard.spec().width * sizeof(float);
  if (sizeof(ReplyHeader) + size > kMaxFrameBytes) throw Error("too many keys in one request");
  Frame reply = reply_frame({.sequence = request.header().sequence}, size);
  shard.pull(request.keys(), reply.at<float>(sizeof(ReplyHeader)),
             request.header().op == Op::kForesee, threads_);
  return reply;
}

Frame Store::scan(const Request& request) {
  const Shard& shard = table(request).rows;
  const size_t first = std::min<uint64_t>(unpacked<uint64_t>(request.body.bytes()), shard.size());
  const size_t width = shard.spec().stored_width();
  const size_t count = std::min(shard.size() - first, rows_per_piece(width));
  Frame reply = reply_frame({.sequence = request.header().sequence}, count * row_bytes(width));
  shard.read(first, {reply.at<Key>(sizeof(ReplyHeader)), count},
             reply.at<float>(sizeof(ReplyHeader) + count * sizeof(Key)));
  return reply;
}

Magnitude Store::push(const Request& request, bool only_try) {
  LocalTable& target = table(request);
  Update update(target, request.keys(), values(request, target.declared.spec.width).data(),
                threads_);
  if (update.magnitude() == Magnitude::kNotFinite) {
    update.revert();
    throw NotFinite("the push" + overflow_in(target) +
                    (only_try ? "nothing was changed" : "this part of it was dropped"));
  }
  if (only_try) {
    update.revert();
  } else {
    update.keep();
    count(request.keys().size());
  }
  return update.magnitude();
}

void Store::assign(const Request& request) {
  Shard& shard = table(request).rows;
  shard.assign(request.keys(), values(request, shard.spec().stored_width()).data());
  count(request.keys().size());
}

void Store::set_optimizer(const Request& request, const Optimizer& optimizer) {
  check(optimizer);
  const size_t position = position_of(request);
  const TableSpec& declared = tables_[position]->declared.spec;
  if (optimizer.rule != declared.optimizer.rule && declared.any_rule == 0) {
    throw Error("table '" + tables_[position]->name + "' was declared with another rule");
  }
  ps::set_optimizer(tables_[position], optimizer, seat_);
  note_table(position);
}

void Store::check_push(const Request& request) {
  values(request, table(request).declared.spec.width);
}

void Store::apply_step(const std::vector<Request>& pushes) {
  if (pushes.empty()) return;
  std::map<size_t, std::vector<const Request*>> stepping;  // By the table's position.
  uint64_t row_updates = 0;
  for (const Request& request : pushes) {
    if (!positions_.contains(request.header().table)) continue;  // It has been dropped since.
    stepping[position_of(request)].push_back(&request);
    row_updates += request.keys().size();
  }
  std::deque<Update> updates;
  const LocalTable* overflowing = nullptr;
  for (const auto& [position, terms] : stepping) {
    LocalTable& each = *tables_[position];
    add_up(terms, each.declared.spec.width);
    const Update& update =
        updates.emplace_back(each, step_keys_.keys(), step_sums_.data(), threads_, false);
    if (update.magnitude() == Magnitude::kNotFinite) overflowing = &each;
  }
  if (overflowing != nullptr) {
    for (Update& update : updates) update.revert();
    throw NotFinite("the step" + overflow_in(*overflowing) +
                    "this server's part of it was dropped");
  }
  for (Update& update : updates) update.keep();
  for (const auto& [position, terms] : stepping) tables_[position]->end_step();
  count(row_updates);
}

void Store::add_up(const std::vector<const Request*>& pushes, size_t width) {
  size_t most = 0;
  for (const Request* push : pushes) most += push->keys().size();
  step_keys_.begin(most);
  step_sums_.clear();
  std::vector<int64_t> numbers;
  for (const Request* push : pushes) {
    numbers.resize(push->keys().size());
    step_keys_.add(push->keys(), numbers.data());
    step_sums_.resize(step_keys_.keys().size() * width);
    add_rows(width, values(*push, width), numbers, nullptr, step_sums_.data());
  }
}

void Store::replace(LocalTables loaded) {
  for (auto& each : loaded) {
    const auto found = positions_.find(each->id);
    if (found == positions_.end()) continue;
    tables_[found->second] = std::move(each);
    note_table(found->second);
  }
}

void Store::track(uint64_t token, std::span<const uint64_t> kept) {
  for (const auto& each : tables_) each->track(token, kept);
}

void Store::count(uint64_t row_updates) {
  tally_ = {tally_.row_updates + row_updates, tally_.changes + 1};
  journal_.put("tally", tally_);
  if (!updated_) journal_.put("updated", updated_ = true);
}

void Store::roll_back(const Tally& earlier) { journal_.put("tally", tally_ = earlier); }

uint64_t Store::rows() const {
  uint64_t sum = 0;
  for (const auto& each : tables_) sum += each->rows.size();
  return sum;
}

uint64_t Store::bytes() const {
  uint64_t sum = 0;
  for (const auto& each : tables_) sum += each->rows.bytes() + each->counts.bytes();
  return sum;
}

size_t Store::position_of(const Request& request) const {
  const auto found = positions_.find(request.header().table);
  if (found == positions_.end()) throw Error("no such table; it may have been dropped");
  return found->second;
}

}  // namespace psrun::ps
