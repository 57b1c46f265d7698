#include "cli/job_file.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "base/command_words.hpp"
#include "base/files.hpp"
#include "cli/flags.hpp"
#include "unit/refusal.hpp"

namespace psrun {
namespace {

JobFile parse(const std::string& text) {
  Settings settings;
  return parse_job_file(text, "job.yaml", settings);
}

std::string complaint(const std::string& text) {
  return refusal([&] { parse(text); });
}

TEST(JobFile, MistakesNameTheLineAndTheRemedy) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "1: expected lines of the form"},
      {"- a\n- b", "1: expected lines of the form"},
      {"\nrolls: {}", "2: the key rolls is unknown. Did you mean roles?"},
      {"--worker_num: 2", "1: the key --worker_num is unknown. Did you mean worker_num?"},
      {"num_nodes: 2", "1: the key num_nodes has no meaning in psrun: use --nnodes"},
      {"grace: 1\ngrace: 2", "2: grace is given twice, first on line 1"},
      {"max_restart: 1\nmax-restarts: 2", "2: max-restarts: is given twice, first as max_restart"},
      {"worker_num: 1\nroles:\n  trainer:\n    count: 2", "4: count: is given twice, first as"},
      {"roles:\n  worker:\n  trainer:", "3: trainer: is given twice, first as worker on line 2"},
      {"env: [A=1, A=2]", "1: A is given twice"},
      {"grace:\n\n\ntimeout: 1", "1: grace: has no value"},
      {"worker_num: [1, 2]", "1: worker_num: expected one value, but got a list"},
      {"log_dir: {a: b}", "1: log_dir: expected a value, but got a map"},
      {"dry_run: maybe", "1: dry_run: expected true or false"},
      {"config: other.yaml", "1: config: works only on the command line"},
      {"fleet_node: true", "1: fleet_node: works only on the command line"},
      {"new_key: 1\nformat: 2", "2: format: 2 is newer than"},
      {"format: one", "1: format: expected 1"},
      {"roles: [trainer]", "1: roles: expected indented lines"},
      {"roles:\n  trainer: 4", "2: trainer: expected indented lines"},
      {"roles:\n  trainr: {count: 4}", "2: trainr: a role of your own by this name needs its own"},
      {"roles:\n  ../up:", "2: ../up: a role's name is"},
      {"roles:\n  all:", "2: all: a role's name is"},
      {"roles:\n  trainer:\n    comand: a", "3: the key comand is unknown; a role takes command,"},
      {"roles:\n  trainer:\n    wait: soon", "3: wait: expected true or false"},
      {"env:\n  - hunter2", "2: expected a variable, as in `NAME: value`"},
      {"env: {PSRUN_SECRET: x}", "1: PSRUN_SECRET: the job's secret is never given"},
      {"command: []", "1: command: expected a program"},
      {"command: a | b", "1: command: no shell reads a command, so '|' has no effect"},
      {"command: a $HOME", "1: command: no shell reads a command, so '$' has no effect"},
      {"command: |\n  cd a\n  b", "1: command: no shell reads a command, so a second line"},
      {"command: a 'b", "1: command: a ' is never closed"},
      {"command: \"a\ngrace: 1\n", "1: this quote is never closed"},
      {"command: [\"a\\0\"]", "1: a value cannot hold a NUL"},
      {"job_id: !x y", "1: tags are not supported"},
      {"grace: 1\n\x04timeout: 1", "2: this line holds a control character"},
      {"grace: 1\n---\ngrace: 2", "3: a second document begins here"},
      {"command: &a [*a]", "1: an alias cannot hold itself"},
      {"env: {<<: 1}", "1: << takes a map"},
      {"[a]: b", "1: a key must be a plain name"},
      {"roles:\n\ttrainer:\n\t\tcount: 1", "2: illegal map value; indent with spaces, not tabs"},
      {"grace: 1\ncommand: [a, b\n", "2: end of sequence flow not found; check"},
      {"```yaml\ngrace: 1\n```", "1: unknown token; remove the Markdown fence"},
      {"a: 1\ngrace:\u00A01\nb: 2", "3: illegal map value; replace the no-break space on line 2"},
      {",", "1: "},
  };
  for (const auto& [text, expected] : cases) {
    const std::string said = complaint(text);
    EXPECT_TRUE(said.starts_with(cat("job.yaml:", expected))) << text << "\n" << said;
  }
}

TEST(JobFile, Limits) {
  EXPECT_TRUE(contains(complaint("a: " + std::string(100'000, '[')), "limit of 16 levels"));
  std::string bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n";
  std::string tower = "a0: &a0 []\n";
  std::string roles = "roles:\n";
  for (int i = 1; i <= 65; ++i) {
    bomb += cat("a", i, ": &a", i, " [", join(Strings(9, cat("*a", i - 1)), ","), "]\n");
    tower += cat("a", i, ": &a", i, " [*a", i - 1, "]\n");
    roles += cat("  r", i, ":\n");
  }
  EXPECT_TRUE(contains(complaint(bomb), "aliases expand the file beyond the limit of 1"));
  EXPECT_TRUE(contains(complaint(tower), "job.yaml:16: nesting is over the limit"));
  EXPECT_TRUE(contains(complaint(roles), "job.yaml:66: r65: a job has at most 64 roles"));
}

TEST(JobFile, NullIsAWordAndAMissingValueIsEmpty) {
  const JobFile file = parse(
      "roles:\n trainer:\n  command: [é, null, ~, &n NULL, *n]\n"
      "  env:\n   A:\n   null: Null # note\n   B:\n   nullable: ~");
  EXPECT_EQ(file.roles.at(0).command, (Strings{"é", "null", "~", "NULL", "NULL"}));
  EXPECT_EQ(file.roles.at(0).variables,
            (Environment{{"A", ""}, {"null", "Null"}, {"B", ""}, {"nullable", "~"}}));
}

TEST(JobFile, OwnKeysBeatMergedOnesAndEarlierMapsBeatLater) {
  const JobFile file = parse(
      "env: &a {A: a, B: a}\nroles:\n ps: {env: &b {B: b, C: b}}\n"
      " trainer: {env: {<<: [*a, *b], A: own}}");
  EXPECT_EQ(file.roles.at(1).variables, (Environment{{"A", "own"}, {"B", "a"}, {"C", "b"}}));
}

TEST(JobFile, ListsBecomeWhatTheFlagTakes) {
  Settings settings;
  parse_job_file("gpus: [0, 1]\nconsole: [trainer.0, pserver]\nheter_worker_num: [2, 1]", "",
                 settings);
  EXPECT_EQ(
      settings.values(),
      (FlagValues{{"gpus", "0,1"}, {"console", "trainer.0,pserver"}, {"heter_worker_num", "2;1"}}));
}

TEST(JobFile, EveryFlagIsAKeyByEachOfItsNames) {
  std::set<std::string> seen;
  for (const FlagGroup& group : flag_groups()) {
    for (const Flag& flag : group.flags) {
      Strings names = flag.aliases;
      names.push_back(flag.name);
      for (const std::string& name : names) {
        EXPECT_TRUE(seen.insert(name).second) << name;
        if (group.title.empty() || has({"config", "help", "version"}, name)) continue;
        Settings settings;
        const std::string value = value_or({{"env", "A=1"}, {"framework", "mpi"}}, name, "true");
        parse_job_file(cat(name, ": ", value), "", settings);
        EXPECT_EQ(settings.text(flag.name), value);
      }
    }
  }
}

TEST(JobFile, ADamagedFileIsReadOrRefusedWithALine) {
  const std::string clean =
      read_user_text(PSRUN_SOURCE_DIR "/tests/fixtures/job_files/format1.yaml", "sample", 1 << 20);
  const std::string_view marks = " \n\t:-,[]{}&*!|>'\"#%?~\\\xff";
  std::mt19937 random(5);
  for (int round = 0; round < 1000; ++round) {
    std::string text = clean.substr(0, clean.size() - random() % 100);
    for (int i = 0; i < 2; ++i) text[random() % text.size()] = marks[random() % marks.size()];
    const std::string said = complaint(text);
    EXPECT_TRUE(said == "(accepted)" || said.starts_with("job.yaml:")) << text << said;
  }
}

TEST(CommandWords, QuotesAndBackslashesWorkAsInAShell) {
  EXPECT_EQ(split_command(R"( a\ b  '' "it's" 'x\y' "\"\d$" k="v w" *.txt )", ""),
            (Strings{"a b", "", "it's", "x\\y", "\"\\d$", "k=v w", "*.txt"}));
  EXPECT_EQ(split_command("a \\\n  b\n", ""), (Strings{"a", "b"}));
}

}  // namespace
}  // namespace psrun
