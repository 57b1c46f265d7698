// The client as C functions, for psrun/_native.py, which is their only user and checks the
// arguments. A function returns 0, or the kind of its error, whose text psrun_error() then has.
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <psrun/ps/client.hpp>

#include "ps/saves/offline.hpp"
#include "ps/saves/posix_disk.hpp"
#include "ps/table/batch.hpp"

namespace psrun::ps {
namespace {

using TakeBytes = void (*)(const char* bytes, size_t size);
// Called first with no rows, since a table may have none.
using TakeRows = void (*)(const char* table, size_t width, size_t count, const void* keys,
                          size_t key_stride, const float* weights, size_t weight_stride);

struct Handle {
  std::timed_mutex in_use;
  std::optional<Client> client;
  std::vector<Table> tables;
  pid_t owner = getpid();
};

struct Pull {
  size_t table;
  size_t count;
  const Key* keys;
  float* weights;
  size_t foresee;
};

thread_local std::string last_error;

template <typename Call>
int guarded(Call call) {
  try {
    call();
    return 0;
  } catch (const std::exception& error) {
    last_error = error.what();
    if (dynamic_cast<const TrainerLost*>(&error) != nullptr) return 3;
    return dynamic_cast<const PeerLost*>(&error) != nullptr ? 2 : 1;
  }
}

template <typename Call>
int with_client(Handle* handle, Call call) {
  const std::lock_guard lock(handle->in_use);
  return guarded([&] {
    if (!handle->client) throw Error("this client has finished; open another");
    call(*handle->client);
  });
}

// Python's own exit handlers are not told the status. A call that is still waiting is left to it.
void finish_at_exit(int status, void* argument) {
  auto* handle = static_cast<Handle*>(argument);
  if (status != 0 || handle->owner != getpid()) return;
  const std::unique_lock lock(handle->in_use, std::chrono::seconds(1));
  if (lock && handle->client) guarded([&] { handle->client->finish(); });
}

}  // namespace

extern "C" {

const char* psrun_error() { return last_error.c_str(); }

// It lives as long as the process.
Handle* psrun_new() {
  auto* handle = new Handle;
  on_exit(finish_at_exit, handle);
  return handle;
}

int psrun_open(Handle* handle, bool synchronous, bool read_only, double timeout_seconds) {
  const std::lock_guard lock(handle->in_use);
  const std::chrono::milliseconds timeout(static_cast<int64_t>(timeout_seconds * 1000));
  const ClientOptions options{synchronous ? Mode::kSync : Mode::kAsync, timeout, read_only};
  return guarded([&] { handle->client.emplace(identity().value(), options); });
}

int psrun_finish(Handle* handle) {
  return with_client(handle, [&](Client& client) {
    client.finish();
    handle->client.reset();
  });
}

int psrun_table(Handle* handle, const char* name, const TableSpec* spec, size_t* number) {
  return with_client(handle, [&](Client& client) {
    handle->tables.push_back(client.table(name, *spec));
    *number = handle->tables.size() - 1;
  });
}

// All in one round trip.
int psrun_pull(Handle* handle, size_t count, const Pull* pulls) {
  return with_client(handle, [&](Client& client) {
    if (count > 1) client.bundle();
    for (const Pull& pull : std::span(pulls, count)) {
      const Table& table = handle->tables[pull.table];
      const Client::Keys keys(pull.keys, pull.count);
      const std::span weights(pull.weights, pull.count * table.spec.width);
      pull.foresee != 0 ? client.start_foreseeing(table, keys, weights)
                        : client.start_pull(table, keys, weights);
    }
    client.wait();
  });
}

int psrun_bundle(Handle* handle) {
  return with_client(handle, [](Client& client) { client.bundle(); });
}

int psrun_start_set_optimizer(Handle* handle, size_t number, const Optimizer* optimizer) {
  return with_client(handle, [&](Client& client) {
    client.start_set_optimizer(handle->tables[number], *optimizer);
  });
}

int psrun_end_step(Handle* handle) {
  return with_client(handle, [](Client& client) { client.end_step(); });
}

int psrun_set_mode(Handle* handle, bool synchronous) {
  return with_client(
      handle, [&](Client& client) { client.set_mode(synchronous ? Mode::kSync : Mode::kAsync); });
}

int psrun_form_team(Handle* handle, size_t count, const TeamMember* members, Team* team) {
  return with_client(handle, [&](Client& client) { *team = client.form_team({members, count}); });
}

int psrun_join_team(Handle* handle, const Team* team, size_t repeated_steps) {
  return with_client(handle, [&](Client& client) { client.join_team(*team, repeated_steps); });
}

int psrun_leave_team(Handle* handle) {
  return with_client(handle, [](Client& client) { client.leave_team(); });
}

int psrun_steps(Handle* handle, size_t* steps) {
  return with_client(handle, [&](Client& client) { *steps = client.steps(); });
}

int psrun_drop(Handle* handle, size_t number) {
  return with_client(handle, [&](Client& client) { client.drop(handle->tables[number]); });
}

// It has copied the gradients when it returns.
int psrun_start_push(Handle* handle, size_t number, size_t count, const Key* keys,
                     const float* gradients) {
  return with_client(handle, [&](Client& client) {
    const Table& table = handle->tables[number];
    client.start_push(table, {keys, count}, {gradients, count * table.spec.width});
  });
}

int psrun_wait(Handle* handle) {
  return with_client(handle, [](Client& client) { client.wait(); });
}

// `given` floats belong to each row: the weights, with a state that starts afresh, or all.
int psrun_assign(Handle* handle, size_t number, size_t count, const Key* keys, const float* floats,
                 size_t given) {
  return with_client(handle, [&](Client& client) {
    const Table table = client.as_it_is_now(handle->tables[number]);
    const size_t stored_width = table.spec.stored_width();
    if (given != table.spec.width && given != stored_width) {
      throw Error("a stored row of this table has " + std::to_string(stored_width) + " floats");
    }
    std::vector<float> rows(count * stored_width);
    for (size_t i = 0; i < count; ++i) copy_row(floats + i * given, given, &rows[i * stored_width]);
    client.assign(table, {keys, count}, rows);
  });
}

int psrun_row_count(Handle* handle, size_t number, size_t* count) {
  return with_client(handle,
                     [&](Client& client) { *count = client.row_count(handle->tables[number]); });
}

int psrun_set_learning_rate(Handle* handle, size_t number, float rate) {
  return with_client(
      handle, [&](Client& client) { client.set_learning_rate(handle->tables[number], rate); });
}

int psrun_scan(Handle* handle, size_t number, bool with_state, TakeRows take_rows) {
  return with_client(handle, [&](Client& client) {
    const Table table = client.as_it_is_now(handle->tables[number]);
    const size_t width = with_state ? table.spec.stored_width() : table.spec.width;
    take_rows("", width, 0, nullptr, 0, nullptr, 0);
    client.scan(table, [&](Client::Keys keys, Client::Floats rows) {
      take_rows("", width, keys.size(), keys.data(), sizeof(Key), rows.data(),
                table.spec.stored_width() * sizeof(float));
    });
  });
}

int psrun_barrier(Handle* handle, size_t count, const double* values, TakeBytes take_sums) {
  return with_client(handle, [&](Client& client) {
    const std::vector<double> sums = client.barrier({values, count});
    take_sums(reinterpret_cast<const char*>(sums.data()), sums.size() * sizeof(double));
  });
}

int psrun_veto(Handle* handle, const char* reason) {
  return with_client(handle, [&](Client& client) { client.veto(reason); });
}

int psrun_save(Handle* handle, const char* folder, const char* extra, size_t size,
               bool incremental) {
  return with_client(handle, [&](Client& client) {
    client.save(folder, {extra, size}, incremental);
  });
}

int psrun_load(Handle* handle, const char* folder, bool strict, TakeBytes take_extra) {
  return with_client(handle, [&](Client& client) {
    if (const auto extra = client.load(folder, strict)) take_extra(extra->data(), extra->size());
  });
}

// Needs no server. `start_over` drops the rows so far.
int psrun_read_save(const char* path, void (*start_over)(), TakeRows take_rows, TakeBytes warn) {
  return guarded([&] {
    const auto take = [&](const Section& section, std::span<const float> records) {
      const size_t stride = section.record_floats() * sizeof(float);
      take_rows(section.table.c_str(), section.width, records.size_bytes() / stride, records.data(),
                stride, records.empty() ? nullptr : &records[kKeyFloats], stride);
    };
    PosixDisk disk;
    read_save(disk, path,
              {start_over, take, [&](const std::string& text) { warn(text.data(), text.size()); }});
  });
}

// Gives null in `opened` if `known`, which may be null too, is still the newest. Otherwise it
// describes the save: its `extra`, and its tables, with no rows.
int psrun_open_save(const char* path, const OpenSave* known, OpenSave** opened,
                    TakeBytes take_extra, TakeRows take_table, TakeBytes warn) {
  return guarded([&] {
    PosixDisk disk;
    auto save = open_newest(disk, path, known ? std::optional(known->token()) : std::nullopt,
                            [&](const std::string& text) { warn(text.data(), text.size()); });
    if (!save) return;
    take_extra(save->extra().data(), save->extra().size());
    for (const auto& [name, width] : save->widths())
      take_table(name.c_str(), width, 0, nullptr, 0, nullptr, 0);
    *opened = save.release();
  });
}

int psrun_look_up(OpenSave* save, const char* table, size_t width, size_t count, const Key* keys,
                  float* weights) {
  return guarded([&] { save->look_up(table, width, {keys, count}, weights); });
}

void psrun_close_save(OpenSave* save) { delete save; }

// Moves the distinct keys to the front, and gives each key's number among them.
int psrun_distinct(size_t* count, Key* keys, int64_t* numbers) {
  return guarded([&] {
    thread_local DistinctKeys distinct;
    distinct.begin(*count);
    distinct.add({keys, *count}, numbers);
    *count = std::ranges::copy(distinct.keys(), keys).out - keys;
  });
}

void psrun_add_rows(size_t bags, size_t width, const float* rows, size_t count,
                    const int64_t* numbers, const int64_t* ends, float* sums) {
  add_rows(width, {rows, bags * width}, {numbers, count}, ends, sums);
}

bool psrun_all_finite(size_t count, const float* values) {
  return magnitude_of({values, count}) != Magnitude::kNotFinite;
}
}

}  // namespace psrun::ps
