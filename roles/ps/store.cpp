#include "ps/store.hpp"

#include <utility>

#include "ps/loading.hpp"

namespace psrun::ps {
namespace {

const float* values(const Request& request, size_t width) {
  const auto floats = as_array<float>(contents(request.body));
  if (floats.size() != request.keys().size() * width) {
    throw Error("malformed message: the values do not match the keys");
  }
  return floats.data();
}

}  // namespace

zmq::message_t Store::read(const Request& request) {
  switch (request.header.op) {
    case Op::kDeclare: return declare(request);
    case Op::kPull: return pull(request);
    case Op::kScan: return scan(request);
    case Op::kCount: return reply(bytes_of(uint64_t{table(request).rows.size()}));
    default: throw Error("this client may only read");
  }
}

zmq::message_t Store::serve(const Request& request) {
  const auto spec = [&] { return table(request).declared.spec; };
  switch (request.header.op) {
    case Op::kPush:
      table(request).push(request.keys(), values(request, spec().width));
      note_updates(request.keys().size());
      break;
    case Op::kAssign:
      table(request).rows.assign(request.keys(), values(request, spec().stored_width()));
      note_updates(request.keys().size());
      break;
    case Op::kAge: table(request).end_step(); break;
    case Op::kSetRate: set_learning_rate(request); break;
    case Op::kFiles: return use_files(request);
    default: return read(request);
  }
  return reply();
}

zmq::message_t Store::declare(const Request& request) {
  Bytes body = contents(request.body);
  const auto declared = take<Declare>(body);
  const std::string_view name = as_text(body);
  check(declared.spec);
  if (name.size() > kMaxNameBytes) throw Error("a table's name may have 255 bytes at most");
  uint32_t id = 0;
  while (id < tables_.size() && tables_[id]->name != name) ++id;
  if (id == kMaxTables) throw Error("a job may have " + std::to_string(id) + " tables at most");
  if (id == tables_.size()) {
    tables_.push_back(std::make_unique<LocalTable>(name, declared, seat_));
    note_tables();
  }
  if (tables_[id]->declared != declared) {
    throw Error("table '" + std::string(name) + "' was declared before with other settings");
  }
  return reply(bytes_of(id));
}

zmq::message_t Store::pull(const Request& request) {
  const Shard& shard = table(request).rows;
  const size_t size = request.keys().size() * shard.spec().width * sizeof(float);
  if (sizeof(Status) + size > kMaxFrameBytes) throw Error("too many keys in one request");
  zmq::message_t result = frame(bytes_of(Status::kOk), size);
  shard.pull(request.keys(), room<float>(result, sizeof(Status)));
  return result;
}

zmq::message_t Store::scan(const Request& request) {
  const Shard& shard = table(request).rows;
  Bytes body = contents(request.body);
  const size_t first = std::min<uint64_t>(take<uint64_t>(body), shard.size());
  const size_t width = shard.spec().stored_width();
  const size_t count = std::min(shard.size() - first, rows_per_piece(width));
  zmq::message_t result = frame(bytes_of(Status::kOk), count * row_bytes(width));
  shard.read(first, {room<Key>(result, sizeof(Status)), count},
             room<float>(result, sizeof(Status) + count * sizeof(Key)));
  return result;
}

void Store::set_learning_rate(const Request& request) {
  Bytes body = contents(request.body);
  const auto rate = take<float>(body);
  check({.optimizer = {.learning_rate = rate}});
  table(request).rows.set_learning_rate(rate);
  note_tables();
}

zmq::message_t Store::use_files(const Request& request) try {
  Bytes body = contents(request.body);
  const auto [step, save] = take<FileOrder>(body);
  const auto folder = [&] { return SaveFolder(as_text(body)); };
  switch (step) {
    case FileStep::kWrite: folder().write(save, seat_.server, tables_); break;
    case FileStep::kDiscard: folder().discard(save); break;
    case FileStep::kCommit:
      folder().commit(save);
      note_save(save, as_text(body));
      break;
    case FileStep::kSweep: folder().sweep_all_but(save); break;
    case FileStep::kFind: return reply(bytes_of(folder().find()));
    case FileStep::kStage: staged_ = load_tables(folder(), save, seat_, tables_); break;
    case FileStep::kAdopt:
      // A restart has lost what was staged.
      if (staged_.empty()) staged_ = load_tables(folder(), save, seat_, tables_);
      std::ranges::move(staged_, tables_.begin());
      note_save(save, as_text(body));
      [[fallthrough]];
    case FileStep::kUnstage: staged_.clear(); break;
    default: throw Error("malformed message: unknown step");
  }
  return reply();
} catch (const std::filesystem::filesystem_error& error) {
  throw Error("cannot use " + error.path1().string() + ": " + error.code().message());
}

void Store::check_push(const Request& request) {
  values(request, table(request).held.spec().width);
}

void Store::add_to_step(const Request& request) {
  table(request).hold(request.keys(), values(request, table(request).held.spec().width));
  note_updates(request.keys().size());
}

void Store::apply_step() {
  for (const auto& table : tables_) table->apply_held();
}

uint64_t Store::rows() const {
  uint64_t sum = 0;
  for (const auto& table : tables_) sum += table->name == kExtraTable ? 0 : table->rows.size();
  return sum;
}

uint64_t Store::bytes() const {
  uint64_t sum = 0;
  for (const auto& table : tables_) sum += table->rows.bytes() + table->counts.bytes();
  return sum;
}

LocalTable& Store::table(const Request& request) {
  if (request.header.table >= tables_.size()) throw Error("no such table");
  return *tables_[request.header.table];
}

}  // namespace psrun::ps
