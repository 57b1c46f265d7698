
#include <cstdio>

#include "base/files.hpp"
#include "platforms/sagemaker/failure_file.hpp"
#include "platforms/sagemaker/hyperparameters.hpp"
#include "platforms/sagemaker/variables.hpp"
#include "unit/refusal.hpp"

namespace psrun::sagemaker {
namespace {

Config with_hyperparameters(const std::vector<std::pair<std::string, std::string>>& pairs) {
  Config config{.base = "/opt/ml"};
  config.resources.set("hosts", Value::list({"a"})).set("current_host", Value::string("a"));
  for (const auto& [name, text] : pairs) config.hyperparameters.set(name, Value::string(text));
  return config;
}

Environment variables_of(const Config& config) {
  return toolkit_variables(config, {Environment()});
}

TEST(Hyperparameters, AreSpelledAsTheToolkitSpellsThem) {
  // The text, the argument, the variable.
  const std::vector<Strings> rows = {
      {"true", "True", "true"},
      {"True", "True", "True"},
      {R"("true")", "true", "true"},
      {"null", "", ""},
      {"", "", ""},
      {"1e-5", "1e-05", "1e-05"},
      {"0.0001", "0.0001", "0.0001"},
      {"1E3", "1000.0", "1000.0"},
      {"1e+16", "1e+16", "1e+16"},
      {"1.10", "1.1", "1.1"},
      {"-0", "0", "0"},
      {" 5 ", "5", "5"},
      {"12e345", "inf", "Infinity"},
      {"NaN", "nan", "NaN"},
      {"007", "007", "007"},
      {".5", ".5", ".5"},
      {"12345678901234567890123", "12345678901234567890123", "12345678901234567890123"},
      {R"(["a","b"])", "['a', 'b']", R"(["a","b"])"},
      {R"({"b":1,"a":{"z":null,"y":"x"}})", "a={'z': None, 'y': 'x'},b=1",
       R"({"a":{"y":"x","z":null},"b":1})"},
      {"{}", "", "{}"},
      {"[1,]", "[1,]", "[1,]"},
  };
  for (const Strings& row : rows) {
    const Config config = with_hyperparameters({{"key", row[0]}});
    EXPECT_EQ(role_arguments(config), (Strings{"--key", row[1]}));
    EXPECT_EQ(variables_of(config).at("SM_HP_KEY"), row[2]);
  }
}

TEST(Hyperparameters, KeysFollowTheToolkitsRules) {
  const Config config = with_hyperparameters({{"lr", "1"},
                                              {"LR", "2"},
                                              {"é", "3"},
                                              {"", "4"},
                                              {"_x", "5"},
                                              {"sagemaker_x", "6"},
                                              {"_tuning_objective_metric", "7"},
                                              {"psrun_grace", "8"},
                                              {"a=b", "9"}});
  EXPECT_EQ(join(role_arguments(config), " "), " 4 --LR 2 --_x 5 --a=b 9 --lr 1 -é 3");
  const Environment variables = variables_of(config);
  EXPECT_EQ(variables.at("SM_HP_LR"), "2");
  EXPECT_EQ(variables.at("SM_HP_É"), "3");
  EXPECT_EQ(variables.at("SM_FRAMEWORK_PARAMS"), R"({"sagemaker_x":6})");
  EXPECT_FALSE(variables.contains("SM_HP_A=B"));
  EXPECT_TRUE(says(refusal([] {
                     role_arguments(with_hyperparameters({{"k", R"("\u0000")"}}));
                   }),
                   "NUL"));
}

TEST(Hyperparameters, PsrunsOwnKeepTheirText) {
  const Config config = with_hyperparameters({{"psrun_job_id", "12e345"},
                                              {"psrun_keep-proxy", "true"},
                                              {"psrun_server_nodes", R"(["a", "b"])"},
                                              {"psrun_grace", R"("5s")"},
                                              {"psrun_gpus", "null"}});
  EXPECT_EQ(
      psrun_flags(config),
      (FlagValues{
          {"job_id", "12e345"}, {"keep_proxy", "true"}, {"server_nodes", "a,b"}, {"grace", "5s"}}));
  EXPECT_TRUE(says(refusal([] {
                     psrun_flags(with_hyperparameters({{"psrun_env", "{}"}}));
                   }),
                   "environment"));
}

TEST(Hyperparameters, TheToolkitsOwnCopyIsRecognisedEvenWhenMangled) {
  const Config config = with_hyperparameters({{"aa", R"(say "hi")"}, {"psrun_x", "1"}, {"zz", ""}});
  const Strings mine = {"job", "--aa", "mine"};
  EXPECT_EQ(without_toolkit_arguments(mine, config), mine);
  EXPECT_EQ(without_toolkit_arguments({"job", "--aa", "say", "hi", "--psrun_x", "1", "--zz", "-v"},
                                      config),
            (Strings{"job", "-v"}));
  EXPECT_EQ(without_toolkit_arguments({"job", "--aa", R"(say "hi")", "--psrun_x", "1", "--zz", ""},
                                      config),
            Strings{"job"});
}

class SageMakerTree : public InFolder {
 protected:
  SageMakerTree() {
    write("input/config/resourceconfig.json", R"({"hosts": ["b", "a"], "current_host": "b"})");
  }

  Platform detect(const Strings& program = {"train"}, const FlagValues& flags = {}) const {
    return detect_platform({environment_, flags, {}, program});
  }
  Strings program_for(const Strings& typed) const {
    return detect(typed).program.value_or(Strings());
  }
  std::string failure() const { return read_file(failure_path_).value_or(""); }

  const std::string failure_path_ = folder_ + "/output/failure";
  Environment environment_ = {{"SAGEMAKER_BASE_DIR", folder_}};
};

TEST_F(SageMakerTree, GivesSortedHostsAndItsOwnLimits) {
  const Platform platform = detect();
  EXPECT_EQ(platform.defaults, (FlagValues{{"cluster_node_ips", "a,b"},
                                           {"node_ip", "b"},
                                           {"join_timeout", "15m"},
                                           {"log_dir", folder_ + "/output/data/logs/b"}}));
  EXPECT_EQ(platform.grace_after_request, 55s);
  EXPECT_FALSE(platform.stop_with_parent);
}

TEST_F(SageMakerTree, TheAppendedTrainIsDroppedOrStandsForTheJobsProgram) {
  EXPECT_EQ(program_for({"job", "-v", "train"}), (Strings{"job", "-v"}));
  EXPECT_EQ(program_for({"train", "train"}), Strings{"train"});
  EXPECT_EQ(program_for({"-m", "train"}), (Strings{"-m", "train"}));
  EXPECT_EQ(program_for({"train"}), Strings{"train"});
  EXPECT_EQ(detect({"train"}, {{"config", "job.yaml"}}).program, Strings());

  write("input/config/hyperparameters.json", R"({"sagemaker_program": "\"fit.py\""})");
  EXPECT_TRUE(says(refusal([&] { detect(); }, kExitNotFound), "fit.py is not in"));
  write("code/fit.py", "");
  EXPECT_EQ(program_for({"train"}), Strings{"fit.py"});
  EXPECT_EQ(detect().working_dir, folder_ + "/code");
  EXPECT_EQ(program_for({"train", "train"}), Strings{"train"});
}

TEST_F(SageMakerTree, ScriptModeNeverRunsTheToolkitsTrain) {
  environment_["SM_USER_ENTRY_POINT"] = "psrun_entry.py";
  EXPECT_EQ(program_for({}), Strings{bundled_folder() + "/train"});
  EXPECT_EQ(program_for({"job", "--mode", "train"}), (Strings{"job", "--mode", "train"}));
  EXPECT_TRUE(detect().stop_with_parent);
}

TEST_F(SageMakerTree, BadFilesAreNamedAlsoInTheFailureFile) {
  const std::map<std::string, std::string> cases = {
      {"{\n\"hosts\": [a]}", "not valid JSON: correct line 2"},
      {"\n", "is empty"},
      {"[]", "must hold a JSON object"},
      {std::string(100000, '['), "not valid JSON"},
      {R"({"hosts": "a"})", "list of host names"},
      {R"({"hosts": ["a,b"]})", "list of host names"},
      {R"({"hosts": ["a", "a"]})", "lists a twice"},
      {R"({"hosts": [], "current_host": "c"})", "`current_host` must be one of"},
      {std::string(2 << 20, ' '), "over the limit"},
  };
  for (const auto& [content, problem] : cases) {
    write("input/config/resourceconfig.json", content);
    const std::string text = refusal([&] { detect(); });
    EXPECT_TRUE(says(text, problem));
    EXPECT_TRUE(says(text, "resourceconfig.json"));
    EXPECT_EQ(failure(), text + "\n(written by psrun)\n");
  }
}

TEST_F(SageMakerTree, TheFailureLeadsWithItsCauseHoweverLongItsParts) {
  std::string error = "ValueError: \xff\x1b[31m";
  while (error.size() < 5000) error += "世";
  const Cause cause{.reason = reason::Trouble{std::string(5000, 'r')},
                    .host = std::string(253, 'h'),
                    .name = "trainer.3",
                    .tail = {error}};
  ASSERT_TRUE(write_failure(failure_path_, cause, "the report\n"));
  const std::string first = split(failure(), '\n')[0];
  EXPECT_LE(first.size(), 950U);
  EXPECT_TRUE(first.starts_with("trainer.3 on hhh") && first.ends_with("世")) << first;
  EXPECT_TRUE(says(first, "ValueError: \uFFFD世"));
}

TEST_F(SageMakerTree, NoneOfAScriptsOwnTextIsLost) {
  const std::string own = std::string(3000, 'x') + "\nthe end";
  write("output/failure", own);
  Cause cause{.reason = reason::Trouble{"why"}};
  cause.note = script_note(failure_path_);
  EXPECT_LE(cause.note.size(), 2000U);
  ASSERT_TRUE(write_failure(failure_path_, cause, "the report\n"));
  EXPECT_TRUE(failure().starts_with("why\nxxx"));
  EXPECT_TRUE(says(failure(), own));
  EXPECT_EQ(script_text(failure_path_), "");
}

TEST_F(SageMakerTree, EfaVariablesNeedTheDevice) {
  write("devices/mlx5_0/device/uevent", "DRIVER=mlx5_core\n");
  EXPECT_EQ(efa_variables(folder_ + "/devices", "ml.p4d.24xlarge"), Environment());
  write("devices/rdmap16s27/device/uevent", "DRIVER=efa\nPCI_CLASS=20000\n");
  Environment expected = {{"FI_PROVIDER", "efa"}, {"FI_EFA_FORK_SAFE", "1"}};
  EXPECT_EQ(efa_variables(folder_ + "/devices", "ml.p3dn.24xlarge"), expected);
  expected["FI_EFA_USE_DEVICE_RDMA"] = "1";
  EXPECT_EQ(efa_variables(folder_ + "/devices", "ml.p4d.24xlarge"), expected);
}

TEST(SageMakerVariables, StandInForTheFiles) {
  const Environment environment = {{"SAGEMAKER_BASE_DIR", "/nonexistent"},
                                   {"SM_HOSTS", R"(["a","b"])"},
                                   {"SM_CURRENT_HOST", "b"},
                                   {"SM_NETWORK_INTERFACE_NAME", "eth1"},
                                   {"SM_HPS", R"({"id":"1.10"})"}};
  const Platform platform = detect_platform({environment, {}, {}, {"job"}});
  EXPECT_EQ(platform.defaults, (FlagValues{{"cluster_node_ips", "a,b"},
                                           {"node_ip", "b"},
                                           {"interface", "eth1"},
                                           {"join_timeout", "15m"}}));
  EXPECT_EQ(platform.extra_arguments, (Strings{"--id", "1.10"}));
}

}  // namespace
}  // namespace psrun::sagemaker
