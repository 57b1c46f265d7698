#include "ps/saves/chain.hpp"

#include <map>
#include <unordered_set>

#include "ps/saves/manifest.hpp"

namespace psrun::ps {
namespace {

class Overlay : public SavedRows {
 public:
  Overlay(std::unique_ptr<SavedRows> file, std::unique_ptr<SavedRows> parent, const Path& path)
      : file_(std::move(file)), parent_(std::move(parent)) {
    std::map<std::pair<std::string, bool>, size_t> in_parent;
    for (size_t i = 0; const Section& each : parent_->sections()) {
      in_parent[{each.table, each.are_counts}] = i++;
    }
    const std::vector<Section>& own = file_->sections();
    for (size_t i = 0; i < own.size(); ++i) {
      sections_.push_back(own[i]);
      sections_.back().partial = false;
      sources_.push_back({i});
      if (!own[i].partial) continue;
      const auto older = in_parent.find({own[i].table, own[i].are_counts});
      const bool fits = older != in_parent.end() && i + 1 < own.size() && own[i + 1].are_removals &&
                        parent_->sections()[older->second].spec() == own[i].spec();
      if (!fits) throw_damaged(path);
      sources_.back().older = older->second;
      ++i;
    }
  }

  void read(size_t index, const Take& take) override {
    const auto [own, older] = sources_[index];
    if (!older) return file_->read(own, take);
    const Section& section = sections_[index];
    const size_t floats = section.record_floats();
    std::unordered_set<Key> superseded;
    file_->read(own, [&](std::span<const float> records, std::span<const Stamp> stamps) {
      for (size_t at = 0; at < records.size(); at += floats)
        superseded.insert(key_of(&records[at]));
      take(records, stamps);
    });
    file_->read(own + 1, [&](std::span<const float> keys, auto /*stamps*/) {
      for (size_t at = 0; at < keys.size(); at += kKeyFloats) superseded.insert(key_of(&keys[at]));
    });
    const uint32_t steps_since = section.steps - parent_->sections()[*older].steps;
    std::vector<float> kept;
    std::vector<Stamp> aged;
    parent_->read(*older, [&](std::span<const float> records, std::span<const Stamp> stamps) {
      kept.clear();
      aged.clear();
      for (size_t row = 0; row * floats < records.size(); ++row) {
        const float* record = &records[row * floats];
        if (superseded.contains(key_of(record))) continue;
        kept.insert(kept.end(), record, record + floats);
        if (!stamps.empty()) aged.push_back({stamps[row].age + steps_since, stamps[row].rank});
      }
      take(kept, aged);
    });
  }

  const float* find(size_t index, Key key) override {
    const auto [own, older] = sources_[index];
    const float* record = file_->find(own, key);
    if (record != nullptr || !older || file_->find(own + 1, key) != nullptr) return record;
    return parent_->find(*older, key);
  }

 private:
  // Sections. If there is an older one, the own one is followed by its removals.
  struct Source {
    size_t own;
    std::optional<size_t> older;
  };

  std::unique_ptr<SavedRows> file_;
  std::unique_ptr<SavedRows> parent_;
  std::vector<Source> sources_;
};

}  // namespace

std::unique_ptr<SavedRows> lay_over(std::unique_ptr<SavedRows> file,
                                    std::unique_ptr<SavedRows> parent, const Path& path) {
  return std::make_unique<Overlay>(std::move(file), std::move(parent), path);
}

}  // namespace psrun::ps
