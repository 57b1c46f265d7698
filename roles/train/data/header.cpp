#include "train/data/header.hpp"

#include "train/data/words.hpp"

namespace psrun::train {
namespace {

constexpr size_t kMaxNameBytes = 1024;
constexpr size_t kNamesShown = 8;
constexpr const char* kUsualLabels[] = {"label", "click", "clicked", "is_click", "target", "y"};

class Header {
 public:
  Header(const std::vector<std::string>& names, const Layout& layout, const LineReader& lines)
      : names_(names), layout_(layout), lines_(lines), present_(names.begin(), names.end()) {
    present_.erase("");
  }

  Columns choose() const {
    const Columns model = layout_.follows_model ? layout_.model.value_or(Columns()) : Columns();
    Columns columns{.hashed = true};
    columns.label = layout_.label.empty() && model.label.empty()
                        ? usual_label()
                        : find("--label", layout_.label.empty() ? model.label : layout_.label);
    columns.weight = find("--weight", layout_.weight.empty() ? model.weight : layout_.weight);
    for (const std::string& name : layout_.numeric) find("--numeric", name);
    for (const std::string& name : layout_.ignore) find("--ignore", name);
    check_names();

    for (const std::string& name : present_) {
      if (name == columns.label || name == columns.weight || layout_.ignore.contains(name))
        continue;
      const auto known = model.features.find(name);
      if (known == model.features.end() && !model.features.empty()) continue;
      columns.features[name] =
          layout_.numeric.contains(name) || (known != model.features.end() && known->second);
    }
    if (layout_.model) check_against(*layout_.model, columns);
    if (columns.features.empty()) lines_.fail("no column is left to learn from");
    return columns;
  }

 private:
  // The name, or nothing if the column is not to be read.
  std::string find(const std::string& flag, const std::string& name) const {
    if (present_.contains(name)) return layout_.ignore.contains(name) ? "" : name;
    if (name.empty() || (layout_.scoring && (flag == "--ignore" || model_may_know(name))))
      return {};
    lacks("the column " + quote(name) + " of " + flag, "Check the name");
  }

  bool model_may_know(const std::string& name) const {
    const auto& model = layout_.model;
    return !model || model->nameless() || name == model->label || name == model->weight ||
           model->features.contains(name);
  }

  std::string usual_label() const {
    std::string label;
    for (const std::string name : kUsualLabels) {
      if (!present_.contains(name) || name == layout_.weight || layout_.numeric.contains(name) ||
          layout_.ignore.contains(name)) {
        continue;
      }
      if (!label.empty()) {
        lines_.fail("the label may be " + quote(label) + " or " + quote(name) + "; give --label");
      }
      label = name;
    }
    if (label.empty() && !layout_.scoring) lacks("a label", "Name it with --label");
    return label;
  }

  void check_names() const {
    std::set<std::string_view> seen;
    for (const std::string& name : names_) {
      if (name.size() > kMaxNameBytes) lines_.fail("a column's name is longer than 1,024 bytes");
      if (!name.empty() && !seen.insert(name).second) {
        lines_.fail("two columns are named " + quote(name) + "; rename one");
      }
    }
  }

  void check_against(const Columns& model, const Columns& columns) const {
    for (const auto& [name, numeric] : model.features) {
      const auto found = columns.features.find(name);
      if (found == columns.features.end()) {
        if (layout_.ignore.contains(name)) continue;
        if (present_.contains(name)) lines_.fail("the model has " + quote(name) + " as a feature");
        lacks("the model's column " + quote(name), "Add it, or give it to --ignore");
      }
      if (found->second != numeric) {
        lines_.fail("the model was made " + std::string(numeric ? "with" : "without") +
                    " --numeric " + quote(name) + "; read the column in the same way");
      }
    }
  }

  [[noreturn]] void lacks(const std::string& what, const std::string& remedy) const {
    std::string shown;
    for (size_t i = 0; i < std::min(names_.size(), kNamesShown); ++i) {
      shown += (i == 0 ? "" : ", ") + quote(names_[i]);
    }
    lines_.fail("cannot find " + what + " among " + shown +
                (names_.size() > kNamesShown ? ", ... " : ". ") + remedy +
                ". Every CSV file must start with its header, with no title above it; Criteo's "
                "rows need none with --format criteo");
  }

  const std::vector<std::string>& names_;
  const Layout& layout_;
  const LineReader& lines_;
  std::set<std::string> present_;
};

}  // namespace

Columns choose_columns(const std::vector<std::string>& names, const Layout& layout,
                       const LineReader& lines) {
  return Header(names, layout, lines).choose();
}

}  // namespace psrun::train
