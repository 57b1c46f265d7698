#pragma once

#include "base/files.hpp"
#include "orchestrator/protocol/messages.hpp"

namespace psrun {

/// The file in the private folder from which trainers and servers learn of each other's ends.
class DeparturesFile {
 public:
  /// Makes it anew, and empty. Throws Error, as does `append`.
  DeparturesFile(const std::string& private_dir, const Plan& plan);

  void append(const Plan& plan, const std::vector<Departure>& departures);

 private:
  const std::string path_;
  Fd file_;
};

}  // namespace psrun
