#include "platforms/sagemaker/rehearsal_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>

#include "base/error.hpp"
#include "base/files.hpp"

namespace psrun::sagemaker {
namespace {

constexpr std::size_t kReasonBytes = 1024;
constexpr std::size_t kFilesShown = 20;

void make_folder(const std::string& path) {
  if (!make_folders(path)) throw system_error("create the folder " + shell_quote(path));
}

/// Sorted paths, relative to `folder`. Links count as files, so that no loop is followed.
Strings files_under(const std::string& folder) {
  Strings files;
  std::error_code error;
  std::filesystem::recursive_directory_iterator entry(
      folder, std::filesystem::directory_options::skip_permission_denied, error);
  for (; entry != end(entry); entry.increment(error)) {
    if (entry->is_symlink() || !entry->is_directory())
      files.push_back(entry->path().lexically_relative(folder));
  }
  std::ranges::sort(files);
  return files;
}

void make_link(const std::string& source, const std::string& target) {
  make_folder(parent_folder(target));
  if (::symlink(source.c_str(), target.c_str()) != 0) {
    throw system_error("create the link " + shell_quote(target));
  }
}

std::string failure_reason(const std::string& root, const Strings& hosts, int status) {
  for (const std::string& host : hosts) {
    const std::string path = cat(root, "/", host, "/output/failure");
    const std::optional<std::string> text = read_file(path);
    if (!text) continue;
    // The rest repeats the report that has just been printed.
    const std::string start = text->substr(0, text->find("\n\n"));
    return cat("SageMaker would give this failure reason, from ", shell_quote(path), ":\n",
               printable_lines(start, kReasonBytes));
  }
  return cat("No host wrote output/failure, so SageMaker would show only exit code ", status,
             ".\n");
}

/// The hosts that have each file.
using Writers = std::map<std::string, Strings>;

Writers writers_in(const std::string& root, const Strings& hosts, std::string_view folder) {
  Writers writers;
  for (const std::string& host : hosts) {
    for (const std::string& file : files_under(cat(root, "/", host, folder)))
      writers[file].push_back(host);
  }
  return writers;
}

std::string clash_warning(const Writers& writers, const std::string& root,
                          std::string_view folder) {
  Strings clashes;
  for (const auto& [file, by] : writers) {
    if (by.size() == 1) continue;
    const auto copy_of = [&, &file = file](const std::string& host) {
      return read_file(cat(root, "/", host, folder, file));
    };
    const std::optional<std::string> kept = copy_of(by.front());
    const auto differs = [&](const std::string& host) { return copy_of(host) != kept; };
    if (!kept || std::any_of(by.begin() + 1, by.end(), differs)) clashes.push_back(printable(file));
  }
  if (clashes.empty()) return "";
  return cat("Several hosts wrote ", abridged(clashes), "; SageMaker keeps only one copy.\n");
}

std::string merge_models(const std::string& root, const Strings& hosts) {
  const Writers writers = writers_in(root, hosts, "/model/");
  if (writers.empty())
    return "No host wrote to its model folder, so SageMaker would keep no model.\n";
  std::vector<Strings> rows;
  std::string warnings;
  for (const auto& [file, by] : writers) {
    if (rows.size() < kFilesShown) rows.push_back({printable(file), "from " + abridged(by)});
    const std::string source = cat(root, "/", by.front(), "/model/", file);
    const std::string target = cat(root, "/model/", file);
    make_folders(parent_folder(target));
    if (::link(source.c_str(), target.c_str()) == 0) continue;
    const std::string why = errno_text(errno);
    warnings += cat("Cannot link ", printable(source), " there: ", why, "\n");
  }
  warnings += clash_warning(writers, root, "/model/");
  return cat("The model is in ", shell_quote(root + "/model"), " (",
             counted(std::ssize(writers), "file"), "):\n", format_table(rows, "  "), warnings);
}

}  // namespace

std::string next_run_folder(const std::string& parent) {
  std::int64_t newest = 0;
  for (const std::string& name : list_folder(parent)) {
    if (name.size() < 10) newest = std::max(newest, parse_integer(name).value_or(0));
  }
  return cat(parent, "/", newest + 1);
}

std::string make_run_folder(const std::string& parent) {
  make_folder(parent);
  for (int tries = 0; tries < 100; ++tries) {
    std::string folder = next_run_folder(parent);
    if (::mkdir(folder.c_str(), 0777) == 0) return folder;
    if (errno != EEXIST) break;
  }
  throw system_error("create a folder in " + shell_quote(parent));
}

void make_output_folders(const std::string& base) {
  for (const char* name : {"/model", "/output/data", "/checkpoints"}) make_folder(base + name);
}

void link_channel(const std::string& source, const std::string& target, Share share) {
  const bool one_file = is_regular_file(source);
  if (!one_file && share.of == 1) return make_link(source, target);
  make_folder(target);
  const std::string folder = one_file ? parent_folder(source) : source;
  const Strings files = one_file ? Strings{base_name(source)} : files_under(source);
  for (std::size_t i = share.first; i < files.size(); i += share.of) {
    make_link(cat(folder, "/", files[i]), cat(target, "/", files[i]));
  }
}

bool has_checkpoint(const std::string& root, const Strings& hosts) {
  return std::ranges::any_of(writers_in(root, hosts, "/checkpoints/"), [](const auto& file) {
    return !base_name(file.first).starts_with('.') && !file.first.ends_with(".tmp");
  });
}

Strings restore_checkpoints(const std::string& earlier, const std::string& root,
                            const Strings& hosts,
                            const std::function<void(const std::string&)>& warn) {
  const Writers writers = writers_in(earlier, hosts, "/checkpoints/");
  if (const std::string clash = clash_warning(writers, earlier, "/checkpoints/"); !clash.empty())
    warn(cat("checkpoints: ", trim(clash)));
  Strings files;
  for (const auto& [file, by] : writers) {
    files.push_back(file);
    const std::string source = cat(earlier, "/", by.front(), "/checkpoints/", file);
    for (const std::string& host : hosts) {
      const std::string target = cat(root, "/", host, "/checkpoints/", file);
      make_folders(parent_folder(target));
      // Not a hard link: a host may write into its copy.
      std::error_code error;
      std::filesystem::copy(source, target, std::filesystem::copy_options::copy_symlinks, error);
      if (error) warn(cat("cannot restore ", printable(target), ": ", error.message()));
    }
  }
  return files;
}

std::string collect_results(const std::string& root, const Strings& hosts, int status) {
  if (status == 0) return merge_models(root, hosts);
  // SageMaker keeps what a stopped job has saved.
  const bool saved = std::ranges::any_of(hosts, [&](const std::string& host) {
    return !list_folder(cat(root, "/", host, "/model")).empty();
  });
  return cat(saved ? merge_models(root, hosts) : "", failure_reason(root, hosts, status));
}

}  // namespace psrun::sagemaker
