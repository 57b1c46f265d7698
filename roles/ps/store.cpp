#include "ps/store.hpp"

#include <cmath>

namespace psrun::ps {
namespace {

// SGD at this rate adds up what is pushed.
constexpr Optimizer kAdder{.rule = Rule::kSgd, .learning_rate = -1};

void check(const TableSpec& spec) {
  const auto positive = [](float x) { return std::isfinite(x) && x > 0; };
  const auto not_negative = [](float x) { return std::isfinite(x) && x >= 0; };
  const Optimizer& by = spec.optimizer;
  if (spec.width == 0 || spec.width > kMaxWidth) {
    throw Error("a row's width must be from 1 to " + std::to_string(kMaxWidth));
  }
  if (by.rule > Rule::kFtrl) throw Error("unknown optimiser");
  if (!positive(by.learning_rate) || !positive(by.epsilon)) {
    throw Error("learning_rate and epsilon must be finite and above 0");
  }
  if (!not_negative(by.l1) || !not_negative(by.l2) || !not_negative(spec.init_range)) {
    throw Error("l1, l2 and init_range must be finite and not negative");
  }
}

const float* values(const Request& request, size_t width) {
  const auto floats = as_array<float>(contents(request.body));
  if (floats.size() != request.keys().size() * width) {
    throw Error("malformed message: the values do not match the keys");
  }
  return floats.data();
}

}  // namespace

Store::Entry::Entry(std::string_view table_name, const Declare& declaration)
    : name(table_name),
      declared(declaration),
      shard(declaration.spec),
      step({.width = declaration.spec.width, .optimizer = kAdder}) {}

zmq::message_t Store::declare(const Request& request) {
  Bytes body = contents(request.body);
  const auto declared = take<Declare>(body);
  const std::string_view name = as_text(body);
  check(declared.spec);
  if (name.size() > kMaxNameBytes) throw Error("a table's name may have 255 bytes at most");
  uint32_t id = 0;
  while (id < tables_.size() && tables_[id].name != name) ++id;
  if (id == kMaxTables) throw Error("a job may have " + std::to_string(id) + " tables at most");
  if (id == tables_.size()) tables_.emplace_back(name, declared);
  if (tables_[id].declared != declared) {
    throw Error("table '" + std::string(name) + "' was declared before with other settings");
  }
  return reply(bytes_of(id));
}

zmq::message_t Store::pull(const Request& request) {
  const Shard& shard = entry(request).shard;
  const size_t size = request.keys().size() * shard.spec().width * sizeof(float);
  if (sizeof(Status) + size > kMaxFrameBytes) throw Error("too many keys in one request");
  zmq::message_t result = frame(bytes_of(Status::kOk), size);
  shard.pull(request.keys(), room<float>(result, sizeof(Status)));
  return result;
}

zmq::message_t Store::scan(const Request& request) {
  const Shard& shard = entry(request).shard;
  Bytes body = contents(request.body);
  const size_t first = std::min<uint64_t>(take<uint64_t>(body), shard.size());
  const size_t width = shard.spec().stored_width();
  const size_t count = std::min(shard.size() - first, rows_per_piece(width));
  zmq::message_t result = frame(bytes_of(Status::kOk), count * row_bytes(width));
  shard.read(first, {room<Key>(result, sizeof(Status)), count},
             room<float>(result, sizeof(Status) + count * sizeof(Key)));
  return result;
}

void Store::push(const Request& request) {
  Shard& shard = entry(request).shard;
  shard.push(request.keys(), values(request, shard.spec().width));
}

void Store::assign(const Request& request) {
  Shard& shard = entry(request).shard;
  shard.assign(request.keys(), values(request, shard.spec().stored_width()));
}

void Store::check_push(const Request& request) {
  values(request, entry(request).shard.spec().width);
}

void Store::add_to_step(const Request& request) {
  Shard& step = entry(request).step;
  step.push(request.keys(), values(request, step.spec().width));
}

void Store::apply_step() {
  for (Entry& table : tables_) {
    if (table.step.size() == 0) continue;
    std::vector<Key> keys(table.step.size());
    std::vector<float> sums(keys.size() * table.step.spec().width);
    table.step.read(0, keys, sums.data());
    table.shard.push(keys, sums.data());
    table.step.clear();
  }
}

Store::Entry& Store::entry(const Request& request) {
  if (request.header.table >= tables_.size()) throw Error("no such table");
  return tables_[request.header.table];
}

}  // namespace psrun::ps
