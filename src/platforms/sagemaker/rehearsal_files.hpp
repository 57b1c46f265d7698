// What SageMaker does with files before and after a job, for a rehearsal. Setting up throws Error.
#pragma once

#include <functional>

#include "base/text.hpp"

namespace psrun::sagemaker {

/// Every `of`-th file, from the one at `first`.
struct Share {
  std::size_t first = 0;
  std::size_t of = 1;
};

/// Rehearsals are numbered, so that none sees or destroys the results of another.
std::string next_run_folder(const std::string& parent);
std::string make_run_folder(const std::string& parent);

void make_output_folders(const std::string& base);

/// Shows the files of `source`, a folder or a file, in the new folder `target`, as links.
void link_channel(const std::string& source, const std::string& target, Share share);

/// Hidden files, such as locks, and drafts named *.tmp do not count.
bool has_checkpoint(const std::string& root, const Strings& hosts);

/// Gives each host under `root` the checkpoints of all hosts under `earlier`, as the one S3 prefix
/// that they share would. Returns the files' names.
Strings restore_checkpoints(const std::string& earlier, const std::string& root,
                            const Strings& hosts,
                            const std::function<void(const std::string&)>& warn);

/// Merges the hosts' model folders into `root`/model, and says what SageMaker would show.
std::string collect_results(const std::string& root, const Strings& hosts, int status);

}  // namespace psrun::sagemaker
