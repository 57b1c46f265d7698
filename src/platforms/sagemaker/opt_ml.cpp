#include "platforms/sagemaker/opt_ml.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "platforms/sagemaker/config.hpp"

namespace psrun::sagemaker {
namespace {

namespace fs = std::filesystem;

void must(bool done, const std::string& what) {
  if (!done) throw system_error(what);
}

void enter_namespace() {
  // With no user namespace, root stays root for other users' files.
  if (::unshare(CLONE_NEWNS | CLONE_NEWUTS) == 0) return;
  const std::array<std::pair<const char*, std::string>, 3> same_user = {
      {{"setgroups", "deny"},
       {"uid_map", cat(::geteuid(), " ", ::geteuid(), " 1")},
       {"gid_map", cat(::getegid(), " ", ::getegid(), " 1")}}};
  must(::unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWUTS) == 0, "create a user namespace");
  for (const auto& [name, text] : same_user) {
    const Fd file(::open(cat("/proc/self/", name).c_str(), O_WRONLY | O_CLOEXEC));
    must(file && write_all(file.get(), text) == text.size(), "set up a user namespace");
  }
}

/// Makes `target` as well.
void mount_at(const std::string& source, const std::string& target) {
  std::error_code ignored;
  const int made = fs::is_directory(source, ignored) ? ::mkdir(target.c_str(), 0755)
                                                     : ::mknod(target.c_str(), S_IFREG, 0);
  must(made == 0 && ::mount(source.c_str(), target.c_str(), "", MS_BIND | MS_REC, nullptr) == 0,
       "mount " + shell_quote(target));
}

}  // namespace

void mount_as_opt_ml(const std::string& tree) {
  enter_namespace();
  // Otherwise root's mounts would spread to the machine.
  must(::mount("", "/", "", MS_REC | MS_SLAVE, nullptr) == 0, "keep mounts private");
  // The machine's /opt may lack ml, and must not gain it. So a new /opt gets all its other entries.
  const Strings names = list_folder("/opt");
  const Fd covered(::open("/opt", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  must(covered && ::mount("psrun", "/opt", "tmpfs", 0, "mode=755") == 0, "mount /opt");
  const std::string old = cat("/proc/self/fd/", covered.get(), "/");
  for (const std::string& name : names) {
    if (name == "ml") continue;
    std::error_code not_a_link;
    const std::string link = fs::read_symlink(old + name, not_a_link);
    if (not_a_link) {
      mount_at(old + name, "/opt/" + name);
    } else {
      must(::symlink(link.c_str(), ("/opt/" + name).c_str()) == 0, "link /opt/" + name);
    }
  }
  mount_at(tree, kOptMl);
  // What a role wrote into the new /opt itself would be lost without a word.
  must(::mount("", "/opt", "", MS_REMOUNT | MS_BIND | MS_RDONLY, nullptr) == 0, "protect /opt");
}

void take_host_name(const std::string& name, const std::map<std::string, std::string>& addresses,
                    const std::string& hosts_file) {
  std::string hosts;
  for (const auto& [host, address] : addresses) hosts += cat(address, " ", host, "\n");
  must(write_file_atomically(hosts_file, hosts + read_file("/etc/hosts").value_or("")),
       "write " + shell_quote(hosts_file));
  // A name that does not resolve would be worse than the machine's.
  if (::mount(hosts_file.c_str(), "/etc/hosts", "", MS_BIND, nullptr) == 0)
    must(::sethostname(name.data(), name.size()) == 0, "name the host");
}

std::string obstacle_to_opt_ml(const Strings& needed) {
  for (const std::string& path : needed) {
    std::error_code ignored;
    for (const std::string& form :
         Strings{absolute_path(path), fs::weakly_canonical(path, ignored)}) {
      if ((form + "/").starts_with(cat(kOptMl, "/"))) return "that would hide " + shell_quote(form);
    }
  }
  // Only trying tells, and there is no way back out of a namespace.
  Pipe answer = Pipe::open();
  const pid_t child = ::fork();
  must(child >= 0, "create a process");
  if (child == 0) {
    try {
      mount_as_opt_ml("/");
    } catch (const Error& error) {
      write_all(answer.write.get(), error.what());
    }
    ::_exit(0);
  }
  answer.write = {};
  int status = 0;
  ::waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) return "a filter of system calls forbids namespaces";
  std::array<char, 1024> text{};
  return ::read(answer.read.get(), text.data(), text.size() - 1) > 0 ? text.data() : "";
}

}  // namespace psrun::sagemaker
