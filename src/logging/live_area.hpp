#pragma once

#include <map>
#include <string>

namespace psrun {

/// The rows at the bottom of a terminal that are redrawn in place: bars, then psrun's live line.
/// Its methods give what must be written to stderr.
class LiveArea {
 public:
  /// Rows are in the order of their keys. An empty text removes one.
  void set_row(const std::string& key, const std::string& text);

  std::string redraw(const std::string& live_line);
  std::string erase();

 private:
  std::map<std::string, std::string> rows_;
  std::string drawn_;
};

}  // namespace psrun
