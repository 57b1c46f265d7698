#include "cli/command_line.hpp"

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <sstream>

#include "base/error.hpp"
#include "cli/flags.hpp"

namespace psrun {
namespace {

namespace po = boost::program_options;

constexpr unsigned kHelpWidth = 100;
constexpr unsigned kFlagColumnWidth = 34;

constexpr std::string_view kUsage = R"(Usage: psrun [flags] PROGRAM [its arguments]
       psrun [flags] -m MODULE [its arguments]

Starts PROGRAM once for each server and trainer, and ends the whole job when any of them fails.
Times are seconds, or like 500ms, 5m, 2h, inf. In a flag's name, - and _ are the same.
)";

constexpr std::string_view kExamples = R"(
Examples:
  psrun --server_num 2 --worker_num 4 train            the bundled parameter-server job
  psrun --worker_num 4 model.py --epochs 3             your own script
  psrun --local_nodes 3 train                          rehearse three hosts on this machine
  psrun --cluster_node_ips a,b,c model.py              run this on each of a, b and c
  psrun --framework torch --nproc_per_node gpu ddp.py  in place of torchrun

Exit status: 0, the failed process's own, or 2 (usage), 124 (time limit), 125 (psrun cannot go on),
126 (not executable), 127 (not found), 128 + signal. `psctl status` looks inside a running job.
)";

po::options_description describe(const FlagGroup& group) {
  po::options_description options(group.title, kHelpWidth, kHelpWidth - kFlagColumnWidth);
  for (const Flag& flag : group.flags) {
    Strings aliases;
    for (const std::string& alias : flag.aliases)
      aliases.push_back(cat(alias.size() > 1 ? "--" : "-", alias));
    const std::string help = flag.help + (aliases.empty() ? "" : "; also " + join(aliases, ", "));
    if (flag.type.placeholder.empty()) {
      options.add_options()(flag.name.c_str(), help.c_str());
    } else {
      options.add_options()(flag.name.c_str(),
                            po::value<std::string>()->value_name(flag.type.placeholder),
                            help.c_str());
    }
  }
  return options;
}

/// Takes one flag off the front of `words`, or all the rest once the program is reached.
/// Left to itself, Boost would read a value that looks like a flag as one.
std::vector<po::option> take_flag(Strings& words, CommandLine& line) {
  const std::string word = words.front();
  // Other launchers take -m as a switch, anywhere among their flags.
  if (word == "-m" && words.size() > 1 && words[1].starts_with('-')) {
    line.program = {word};
    words.erase(words.begin());
    return {po::option()};
  }
  if (word == "--" || word == "-m" || word == "-" || !word.starts_with('-')) {
    line.program.insert(line.program.end(), words.begin() + (word == "--" ? 1 : 0), words.end());
    words.clear();
    return {po::option()};
  }
  const std::size_t equals = word.find('=');
  const std::string typed = word.substr(0, equals);
  const std::string name = typed == "-h" ? "help" : typed.substr(typed.starts_with("--") ? 2 : 1);
  const Flag* flag = find_flag(name);
  if (flag == nullptr) {
    throw usage_error(cat("the flag ", printable(typed), " ", advice_on_unknown_flag(name, "--")));
  }
  const bool takes_next = equals == std::string::npos && !flag->type.placeholder.empty();
  if (takes_next &&
      (words.size() < 2 || (words[1].starts_with("--") && find_flag(words[1].substr(2))))) {
    throw usage_error(cat(typed, " needs a value: ", typed, " ", flag->type.placeholder));
  }
  const std::string value = takes_next            ? words[1]
                            : equals == word.npos ? "true"
                                                  : word.substr(equals + 1);
  po::option option(flag->name, flag->type.placeholder.empty() ? Strings() : Strings{value});
  const auto end = words.begin() + (takes_next ? 2 : 1);
  option.original_tokens.assign(words.begin(), end);
  words.erase(words.begin(), end);
  line.settings.set(flag->name, value, Settings::Source::kCommandLine, typed);
  return {option};
}

}  // namespace

CommandLine parse_command_line(const Strings& words) {
  po::options_description known;
  for (const FlagGroup& group : flag_groups()) known.add(describe(group));
  CommandLine line;
  const po::parsed_options parsed =
      po::command_line_parser(words)
          .options(known)
          .style(po::command_line_style::default_style & ~po::command_line_style::allow_guessing)
          .extra_style_parser([&line](Strings& rest) { return take_flag(rest, line); })
          .run();
  for (const po::option& option : parsed.options) {
    line.flag_words.insert(line.flag_words.end(), option.original_tokens.begin(),
                           option.original_tokens.end());
  }
  if (line.program == Strings{"-m"}) throw usage_error("-m needs the name of a Python module");
  return line;
}

std::string help_text() {
  std::ostringstream text;
  text << kUsage;
  for (const FlagGroup& group : flag_groups()) {
    if (!group.title.empty()) text << '\n' << describe(group);
  }
  text << kExamples;
  return text.str();
}

}  // namespace psrun
