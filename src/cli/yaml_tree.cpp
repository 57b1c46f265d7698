#include "cli/yaml_tree.hpp"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "base/text.hpp"

namespace psrun {
namespace {

using Kind = YamlNode::Kind;

constexpr std::string_view kMergeKey = "<<";

/// yaml-cpp takes a quote that is still open at the end as closed. This comment, put after the
/// text, then turns up inside a value.
constexpr std::string_view kEndMark = "#\x01";

std::size_t expanded_bytes(const YamlNode& node) {
  std::size_t bytes = 16 + node.key.size() + node.text.size();
  for (const YamlNode& child : node.children) bytes += expanded_bytes(child);
  return bytes;
}

std::size_t depth(const YamlNode& node) {
  std::size_t below = 0;
  for (const YamlNode& child : node.children) below = std::max(below, depth(child));
  return below + (node.kind == Kind::kList || node.kind == Kind::kMap ? 1 : 0);
}

/// The word that yaml-cpp read as null at the start of `rest`. It gives a missing value the place
/// of whatever follows, which may be a key that begins in the same way.
std::string null_as_typed(std::string_view rest, bool is_key) {
  const auto skip = [&rest](std::size_t bytes) {
    rest.remove_prefix(std::min(bytes, rest.size()));
  };
  if (rest.starts_with('&')) skip(rest.find_first_of(" \n"));
  skip(rest.find_first_not_of(" \t"));
  for (const std::string_view word : {"null", "Null", "NULL", "~"}) {
    if (!rest.starts_with(word)) continue;
    skip(word.size());
    skip(rest.find_first_not_of(" \t"));
    return std::string(contains(is_key ? ":" : "\n#,]}", rest.substr(0, 1)) ? word : "");
  }
  return "";
}

class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(std::string_view text, std::string path) : text_(text), path_(std::move(path)) {}

  YamlNode take_root() { return std::exchange(root_, {}); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override { anchors_.clear(); }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const std::size_t start = std::min<std::size_t>(mark.pos, text_.size());
    std::string typed = null_as_typed(text_.substr(start), expects_key());
    const Kind kind = typed.empty() ? Kind::kNothing : Kind::kText;
    attach({.kind = kind, .line = mark.line + 1, .text = std::move(typed)}, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    check_tag(mark, tag);
    if (contains(value, kEndMark)) throw error(mark.line + 1, "this quote is never closed");
    if (value.find('\0') != std::string::npos) {
      throw error(mark.line + 1, "a value cannot hold a NUL character; remove it");
    }
    attach({.kind = Kind::kText, .line = mark.line + 1, .text = value}, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw error(mark.line + 1, "an alias cannot hold itself");
    check_depth(mark, depth(found->second));
    alias_bytes_ += expanded_bytes(found->second);
    if (alias_bytes_ > kMaxYamlAliasBytes) {
      throw error(mark.line + 1, cat("aliases expand the file beyond the limit of ",
                                     format_bytes(kMaxYamlAliasBytes), "; use fewer"));
    }
    YamlNode copy = found->second;
    copy.line = mark.line + 1;
    attach(std::move(copy), YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::kList, mark, tag, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::kMap, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  /// A list or map whose end has not come yet.
  struct Open {
    YamlNode node;
    YAML::anchor_t anchor = YAML::NullAnchor;
    std::optional<YamlNode> key;  ///< Waiting for its value.
    std::map<std::string, int> key_lines;
    std::vector<YamlNode> merged_maps;
  };

  Error error(int line, const std::string& problem) const { return error_at(path_, line, problem); }

  bool expects_key() const {
    return !open_.empty() && open_.back().node.kind == Kind::kMap && !open_.back().key;
  }

  void check_tag(const YAML::Mark& mark, const std::string& tag) const {
    if (tag.size() <= 1 || tag == "tag:yaml.org,2002:str") return;
    throw error(mark.line + 1, "tags are not supported; quote a value that begins with !");
  }

  void check_depth(const YAML::Mark& mark, std::size_t added) const {
    if (open_.size() + added <= kMaxYamlDepth) return;
    throw error(mark.line + 1, cat("nesting is over the limit of ", kMaxYamlDepth, " levels"));
  }

  void open(Kind kind, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    check_tag(mark, tag);
    check_depth(mark, 1);
    open_.push_back({.node = {.kind = kind, .line = mark.line + 1}, .anchor = anchor});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    for (YamlNode& map : done.merged_maps) {
      for (YamlNode& entry : map.children) {
        if (done.key_lines.emplace(entry.key, entry.line).second) {
          done.node.children.push_back(std::move(entry));
        }
      }
    }
    attach(std::move(done.node), done.anchor);
  }

  void attach(YamlNode node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) {
      root_ = std::move(node);
    } else if (expects_key()) {
      add_key(open_.back(), std::move(node));
    } else if (open_.back().key) {
      add_value(open_.back(), std::move(node));
    } else {
      open_.back().node.children.push_back(std::move(node));
    }
  }

  void add_key(Open& map, YamlNode key) const {
    if (key.kind != Kind::kText) {
      throw error(key.line, "a key must be a plain name; quote a value that begins with { or [");
    }
    if (const auto [first, fresh] = map.key_lines.emplace(key.text, key.line); !fresh) {
      throw error(key.line, cat(printable(key.text, 80), " is given twice, first on line ",
                                first->second, "; keep one"));
    }
    map.key = std::move(key);
  }

  void add_value(Open& map, YamlNode value) const {
    YamlNode key = std::exchange(map.key, std::nullopt).value_or(YamlNode());
    if (key.text != kMergeKey) {
      value.key = std::move(key.text);
      value.line = key.line;
      return map.node.children.push_back(std::move(value));
    }
    map.merged_maps = value.kind == Kind::kList ? std::move(value.children) : std::vector{value};
    for (const YamlNode& merged : map.merged_maps) {
      if (merged.kind != Kind::kMap) throw error(key.line, "<< takes a map, as in `<<: *name`");
    }
  }

  std::string_view text_;
  std::string path_;
  YamlNode root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, YamlNode> anchors_;
  std::size_t alias_bytes_ = 0;
};

/// yaml-cpp takes some of them for the end of the file.
void refuse_control_characters(const std::string& text, const std::string& path) {
  int line = 1;
  for (const unsigned char byte : text) {
    if (byte == '\n') ++line;
    if (byte < ' ' && byte != '\n' && byte != '\t') {
      throw error_at(path, line, "this line holds a control character; remove it");
    }
  }
}

std::string advice_on_syntax(const Strings& lines, int at) {
  const std::string& line = lines[at];
  if (line.substr(0, line.find_first_not_of(" \t")).find('\t') != std::string::npos) {
    return "indent with spaces, not tabs";
  }
  // The parser may notice only on the next line.
  for (int i = at; i >= std::max(at - 1, 0); --i) {
    if (contains(lines[i], "\u00A0")) return cat("replace the no-break space on line ", i + 1);
  }
  if (line.starts_with("```")) return "remove the Markdown fence";
  return "check the indentation and brackets, and quote a value that holds : # * & [ or {";
}

}  // namespace

Error error_at(const std::string& path, int line, const std::string& problem) {
  return usage_error(cat(printable(path), ":", line, ": ", problem));
}

YamlNode parse_yaml(const std::string& text, const std::string& path) {
  refuse_control_characters(text, path);
  const std::string marked = cat(text, text.ends_with('\n') ? "" : "\n", kEndMark, "\n");
  std::istringstream stream(marked);
  TreeBuilder builder(marked, path);
  try {
    YAML::Parser parser(stream);
    parser.HandleNextDocument(builder);
    YamlNode root = builder.take_root();
    // Not a loop: on a stray comma, yaml-cpp finds empty documents for ever.
    parser.HandleNextDocument(builder);
    const YamlNode second = builder.take_root();
    if (second.kind != Kind::kNothing || parser) {
      throw error_at(path, second.line,
                     "a second document begins here; remove any ---, and check the indentation");
    }
    return root;
  } catch (const YAML::Exception& error) {
    const Strings lines = split(text.substr(0, text.find_last_not_of('\n') + 1), '\n');
    const int line = std::clamp<int>(error.mark.line, 0, std::ssize(lines) - 1);
    throw error_at(path, line + 1,
                   cat(printable(error.msg, 200), "; ", advice_on_syntax(lines, line)));
  }
}

}  // namespace psrun
