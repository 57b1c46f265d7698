#include "ps/saves/offline.hpp"

#include <deque>
#include <numeric>
#include <utility>

#include "ps/saves/fallback.hpp"
#include "ps/saves/format1.hpp"
#include "ps/saves/loading.hpp"
#include "ps/saves/manifest.hpp"
#include "ps/saves/save_folder.hpp"

namespace psrun::ps {
namespace {

// A file that is open can still be read after a later save has removed it.
constexpr size_t kFilesOpenAhead = 512;

bool has_rows(const Manifest& save, const Section& section) {
  return !section.are_counts && !holds_extra(save, section);
}

void visit_weights(SavedRows& file, size_t index, const SaveVisitor& visitor) {
  const Section& section = file.sections()[index];
  const Section plain{.table = section.table, .width = section.width};
  std::vector<float> unpacked;
  visitor.take(plain, {});
  file.read(index, [&](std::span<const float> records, auto /*stamps*/) {
    const size_t count = records.size() / section.record_floats();
    unpacked.resize(count * plain.record_floats());
    for (size_t i = 0; i < count; ++i) {
      const float* from = &records[i * section.record_floats()];
      float* to = &unpacked[i * plain.record_floats()];
      std::memcpy(to, from, sizeof(Key));
      unpack_weights(section.spec(), from + kKeyFloats, to + kKeyFloats);
    }
    visitor.take(plain, unpacked);
  });
}

void read_generation(Disk& disk, const Path& folder, const Manifest& save,
                     const SaveVisitor& visitor) {
  visitor.start_over();
  const size_t ahead = kFilesOpenAhead / (save.parent.empty() ? 1 : kLongestChain);
  std::deque<std::unique_ptr<SavedRows>> files;
  for (uint32_t opened = 0; opened < save.rows.size() || !files.empty(); files.pop_front()) {
    while (opened < save.rows.size() && files.size() < ahead) {
      files.push_back(open_rows(disk, folder, save, opened++));
    }
    for (size_t i = 0; i < files.front()->sections().size(); ++i) {
      if (has_rows(save, files.front()->sections()[i])) visit_weights(*files.front(), i, visitor);
    }
  }
}

std::vector<std::string> names_in(const Survey& survey) {
  std::vector<std::string> names;
  for (const Generation& each : survey.generations) names.push_back(each.name);
  return names;
}

// Calls `use` with one generation's folder after another, until it has found one whole.
void with_newest(Disk& disk, const Path& path, const Warner& warn,
                 const std::function<void(const Path&, const Manifest&)>& use) {
  const SaveFolder folder(disk, path);
  for (Survey survey = folder.survey();;) {
    try {
      const Choice choice = choose_save(survey, [&](const Generation& generation) {
        use(folder.path() / generation.name, *generation.manifest);
      });
      if (!choice.save) throw Error(path.string() + " holds no save");
      if (!choice.warning.empty()) warn(choice.warning);
      return;
    } catch (const Error&) {
      // Saves that came meanwhile may have removed the files.
      const Survey earlier = std::exchange(survey, folder.survey());
      if (names_in(survey) == names_in(earlier)) throw;
    }
  }
}

}  // namespace

void read_save(Disk& disk, const Path& folder, const SaveVisitor& visitor) {
  with_newest(disk, folder, visitor.warn, [&](const Path& generation, const Manifest& save) {
    read_generation(disk, generation, save, visitor);
  });
}

OpenSave::OpenSave(Disk& disk, const Path& folder, const Manifest& save)
    : token_(save.token), key_map_(save.rows.size()) {
  for (uint32_t server = 0; server < save.rows.size(); ++server) {
    files_.push_back(open_rows(disk, folder, save, server));
    for (size_t i = 0; const Section& section : files_.back()->sections()) {
      if (has_rows(save, section)) sections_[section.table].push_back(i);
      ++i;
    }
  }
  std::erase_if(sections_, [&](const auto& each) { return each.second.size() != files_.size(); });
  extra_ = whole_extra(folder, save,
                       [&](uint64_t offset) { return read_extra(disk, folder, save, {}, offset); });
}

std::map<std::string, uint32_t> OpenSave::widths() const {
  std::map<std::string, uint32_t> widths;
  for (const auto& [name, indices] : sections_)
    widths[name] = files_[0]->sections()[indices[0]].width;
  return widths;
}

void OpenSave::look_up(const std::string& table, uint32_t width, std::span<const Key> keys,
                       float* weights) {
  const auto indices = sections_.find(table);
  if (indices == sections_.end()) throw Error("the save has no table '" + table + "'");
  const Spread spread(table_id(table), files_[0]->sections()[indices->second[0]].dense_size, width);
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return mix(keys[i]); });
  for (const size_t i : order) {
    const Key key = keys[i];
    const uint32_t server = key_map_.server_of(spread, key);
    const size_t index = indices->second[server];
    const TableSpec spec = files_[server]->sections()[index].spec();
    if (spec.width != width) throw Error("table '" + table + "' has another width now");
    if (const float* record = files_[server]->find(index, key)) {
      unpack_weights(spec, record + kKeyFloats, weights + i * width);
    } else {
      std::fill_n(weights + i * width, width, 0.0F);
    }
  }
}

std::unique_ptr<OpenSave> open_newest(Disk& disk, const Path& folder, std::optional<uint64_t> known,
                                      const Warner& warn) {
  std::unique_ptr<OpenSave> opened;
  with_newest(disk, folder, warn, [&](const Path& generation, const Manifest& save) {
    if (save.token != known) opened = std::make_unique<OpenSave>(disk, generation, save);
  });
  return opened;
}

}  // namespace psrun::ps
