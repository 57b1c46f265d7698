// Saving and loading. All trainers wait, so that the tables stand still, and the first one leads
// the servers through the steps.
#include <filesystem>
#include <numeric>
#include <psrun/sdk.hpp>

#include "ps/client_impl.hpp"

namespace psrun::ps {
namespace {

// `extra` lies in a table, after its length, so that it is saved, checked and shared as rows are.
constexpr TableSpec kExtraSpec{.width = 1024, .optimizer = {Rule::kSgd}};

struct ExtraRows {
  explicit ExtraRows(uint64_t length)
      : keys(divide_up(sizeof length + length, kExtraSpec.width * sizeof(float))),
        floats(keys.size() * kExtraSpec.width) {
    std::iota(keys.begin(), keys.end(), 0);
    std::memcpy(floats.data(), &length, sizeof length);
  }

  uint64_t length() const {
    Bytes bytes = std::as_bytes(std::span(floats));
    return take<uint64_t>(bytes);
  }
  char* text() { return reinterpret_cast<char*>(floats.data()) + sizeof(uint64_t); }

  std::vector<Key> keys;
  std::vector<float> floats;
};

// The servers may have another working directory.
std::string absolute(const std::string& folder) {
  if (folder.empty()) throw Error("a save needs the name of a folder");
  return std::filesystem::absolute(folder);
}

}  // namespace

// Runs `work` on the first trainer that has not finished. All get its result, or its error.
double Client::Impl::lead(Meeting meeting, const std::function<double()>& work) {
  if (trainer == kReader) throw Error("this client may only read");
  std::vector<double> present(trainer_count);
  present[trainer] = 1;
  present = meet(meeting, present);
  double result = 0;
  try {
    if (std::ranges::find(present, 1) - present.begin() == trainer) result = work();
  } catch (const PeerLost&) {
    throw;
  } catch (const std::runtime_error& error) {
    veto(error.what(), meeting);
  }
  return meet(meeting, {&result, 1}).at(0);
}

void Client::Impl::order(FileStep step, SaveId save, const std::string& folder,
                         const OnReply& on_reply) {
  for (uint32_t server = 0; server < server_count(); ++server) {
    send(server, Op::kFiles, frame(bytes_of(FileOrder{step, save}), text_bytes(folder)), on_reply);
    if (step == FileStep::kCommit) wait();
  }
  wait();
}

void Client::Impl::order_or_undo(FileStep step, FileStep undo, SaveId save,
                                 const std::string& folder) {
  try {
    order(step, save, folder);
  } catch (const Error&) {
    order(undo, save, folder);
    throw;
  }
}

void Client::save(const std::string& folder, std::string_view extra) {
  const Table extra_table = table(kExtraTable, kExtraSpec);
  impl_->lead(Meeting::kSave, [&] {
    ExtraRows rows(extra.size());
    extra.copy(rows.text(), extra.size());
    assign(extra_table, rows.keys, rows.floats);
    const SaveId save{random_number(), impl_->server_count()};
    const std::string path = absolute(folder);
    impl_->order_or_undo(FileStep::kWrite, FileStep::kDiscard, save, path);
    impl_->order(FileStep::kCommit, save, path);
    impl_->order(FileStep::kSweep, save, path);
    return 0;
  });
}

std::optional<std::string> Client::load(const std::string& folder) {
  const Table extra_table = table(kExtraTable, kExtraSpec);
  const double found = impl_->lead(Meeting::kLoad, [&] {
    const std::string path = absolute(folder);
    SaveId save;
    impl_->order(FileStep::kFind, save, path, [&](Bytes result) {
      if (save.server_count == 0) save = take<SaveId>(result);
    });
    if (save.server_count == 0 && impl_->restarted) {
      sdk_detail::Health::instance().warn(
          "has nothing to resume from, since no server finds a save in " + path);
    }
    if (save.server_count == 0) return false;
    impl_->order_or_undo(FileStep::kStage, FileStep::kUnstage, save, path);
    impl_->order(FileStep::kAdopt, save, path);
    return true;
  });
  if (found == 0) return std::nullopt;
  ExtraRows first(0);
  pull(extra_table, first.keys, first.floats);
  ExtraRows rows(first.length());
  pull(extra_table, rows.keys, rows.floats);
  return std::string(rows.text(), first.length());
}

}  // namespace psrun::ps
