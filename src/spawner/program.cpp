#include "spawner/program.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/files.hpp"

namespace psrun {
namespace {

std::string first_line(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string start(256, '\0');
  start.resize(std::max<ssize_t>(0, ::read(file.get(), start.data(), start.size())));
  return start.substr(0, start.find('\n'));
}

/// The interpreter that a `#!` line names, and its one argument, if any.
Strings interpreter_of(std::string_view line) {
  if (!line.starts_with("#!")) return {};
  line = trim(line.substr(2));
  const std::size_t blank = line.find_first_of(" \t");
  if (blank == std::string_view::npos) return {std::string(line)};
  return {std::string(line.substr(0, blank)), std::string(trim(line.substr(blank)))};
}

/// Whether the program lies in an environment that someone made for their packages. conda's base is
/// often active unasked, and pipx and uv make one for each tool alone.
bool in_own_environment(const std::string& program) {
  const auto has_mark = [top = parent_folder(parent_folder(program))](const char* mark) {
    return exists(cat(top, "/", mark));
  };
  return !program.empty() && (has_mark("pyvenv.cfg") || has_mark("conda-meta")) &&
         !has_mark("condabin") && !has_mark("pipx_metadata.json") && !has_mark("uv-receipt.toml");
}

std::string usual_python(const std::string& path) {
  const std::string beside = parent_folder(own_executable()) + "/python3";
  const bool better = in_own_environment(beside) && is_executable(beside) &&
                      !in_own_environment(find_on_path("python3", path));
  return better ? beside : "python3";
}

std::string find_python(const ProgramSearch& search) {
  const std::string name = search.python.empty() ? usual_python(search.path) : search.python;
  std::string found = contains(name, "/") ? name : find_on_path(name, search.path);
  if (!is_executable(found)) {
    throw Error(kExitNotFound, cat("the Python interpreter ", shell_quote(name),
                                   " was not found; install it, or name another with --python"));
  }
  return found;
}

std::string find_program(const std::string& name, const ProgramSearch& search) {
  const bool bare = !contains(name, "/");
  Strings local = {bare ? "./" + name : name};
  if (!search.beside.empty() && !name.starts_with('/')) local.push_back(search.beside + "/" + name);
  for (const std::string& path : local) {
    if (is_regular_file(path)) return name.ends_with(".py") && path == local[0] ? name : path;
    if (bare && is_regular_file(path + ".py")) return path + ".py";
  }
  if (bare) {
    if (std::string found = find_on_path(name, search.path); !found.empty()) return found;
    if (std::string found = bundled_folder() + "/" + name; is_executable(found)) return found;
  }
  if (exists(name)) {
    throw Error(kExitNotExecutable,
                cat(shell_quote(name), " is a folder or a device, not a program"));
  }
  if (contains(name, " ")) {
    throw Error(kExitNotFound, cat("the program ", shell_quote(name), " was not found; give the ",
                                   "program and its arguments as separate words, without quotes"));
  }
  throw Error(kExitNotFound, cat("the program ", shell_quote(name), " was not found",
                                 bare ? " in this folder, on PATH or among the bundled roles" : "",
                                 "; check its name.",
                                 bare ? suggestion(name, list_folder(bundled_folder())) : ""));
}

/// Catches before the start what would otherwise fail once for every process.
void check_script(const std::string& program) {
  const std::string line = first_line(program);
  const Strings interpreter = interpreter_of(line);
  if (interpreter.empty()) return;
  if (line.ends_with('\r')) {
    throw Error(kExitNotExecutable,
                cat(shell_quote(program), " has Windows line ends, which break ",
                    "its #! line; save it with LF line ends"));
  }
  if (!exists(interpreter.front())) throw explain_exec_error(program, ENOENT);
}

/// The words that stand for PROGRAM.
Strings launcher_for(const std::string& name, const ProgramSearch& search) {
  if (name == "-m") return {find_python(search), "-u", "-m"};
  const std::string program = find_program(name, search);
  if (search.under_python.value_or(program.ends_with(".py")))
    return {find_python(search), "-u", program};
  if (search.run_bit_optional) {
    const std::string line = first_line(program);
    Strings words = interpreter_of(line);
    const bool runs_as_it_is = is_executable(program) && !words.empty();
    if (!runs_as_it_is && !line.starts_with("\177ELF")) {
      if (words.empty()) words = {exists("/bin/bash") ? "/bin/bash" : "/bin/sh"};
      words.push_back(program);
      return words;
    }
  }
  if (!is_executable(program)) throw explain_exec_error(program, EACCES);
  check_script(program);
  return {program};
}

}  // namespace

Strings resolve_command(const Strings& words, const ProgramSearch& search) {
  Strings command = launcher_for(words.front(), search);
  command.insert(command.end(), words.begin() + 1, words.end());
  return command;
}

Error explain_exec_error(const std::string& program, int number) {
  const std::string name = shell_quote(program);
  if (number == ENOENT && !exists(program)) return {kExitNotFound, name + " was not found"};
  if (number == ENOENT) {
    const Strings interpreter = interpreter_of(first_line(program));
    return {kExitNotFound,
            interpreter.empty()
                ? cat(name, " needs a dynamic loader that is not here; build it for this system")
                : cat("the interpreter ", printable(interpreter.front()), " in the #! line of ",
                      name, " was not found; install it, or correct that line")};
  }
  if (number == EACCES) {
    return {kExitNotExecutable, cat(name, " is not executable; run `chmod +x ", name, "`")};
  }
  if (number == ENOEXEC) {
    return {kExitNotExecutable, cat(name, " is not a program for this machine; a script must ",
                                    "begin with a line such as #!/bin/sh, with nothing before it")};
  }
  if (number == ENOMEM || number == EAGAIN)
    return out_of_resources(cat("cannot execute ", name, ": ", errno_text(number)));
  if (number == E2BIG) {
    return {kExitCannotGoOn,
            "its arguments and variables are over the system's limit; shorten "
            "them, or raise `ulimit -s`"};
  }
  return {kExitNotExecutable, cat("cannot execute ", name, ": ", errno_text(number))};
}

}  // namespace psrun
