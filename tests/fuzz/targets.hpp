// Every parser of the project, behind one signature. A target says whether its input was accepted.
// Refusing is fine; a crash, a stray exception or a broken promise is a finding.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

namespace psrun::fuzz {

bool reports(std::string_view input);
bool directives(std::string_view input);
bool elections(std::string_view input);
bool membership(std::string_view input);
bool role_messages(std::string_view input);
bool events(std::string_view input);
bool pmi(std::string_view input);
bool role_output(std::string_view input);
bool flags(std::string_view input);
bool job_file(std::string_view input);
bool host_file(std::string_view input);
bool slurm_nodes(std::string_view input);
bool sagemaker_files(std::string_view input);
bool libsvm(std::string_view input);
bool libffm(std::string_view input);
bool criteo(std::string_view input);
bool csv(std::string_view input);
bool any_format(std::string_view input);
bool checkpoint(std::string_view input);
bool saved_rows(std::string_view input);
bool save_chain(std::string_view input);
bool manifest(std::string_view input);
bool ps_requests(std::string_view input);
bool replicas(std::string_view input);
bool shared_memory(std::string_view input);

/// By the name of the folder that holds its samples.
inline const std::map<std::string, bool (*)(std::string_view)> kTargets = {
    {"reports", reports},         {"directives", directives},
    {"elections", elections},     {"role_messages", role_messages},
    {"events", events},           {"pmi", pmi},
    {"role_output", role_output}, {"flags", flags},
    {"job_file", job_file},       {"host_file", host_file},
    {"slurm_nodes", slurm_nodes}, {"sagemaker_files", sagemaker_files},
    {"libsvm", libsvm},           {"libffm", libffm},
    {"criteo", criteo},           {"csv", csv},
    {"any_format", any_format},   {"checkpoint", checkpoint},
    {"saved_rows", saved_rows},   {"ps_requests", ps_requests},
    {"manifest", manifest},       {"save_chain", save_chain},
    {"replicas", replicas},       {"shared_memory", shared_memory},
    {"membership", membership},
};

inline void promise(bool kept, const char* what) {
  if (!kept) throw std::logic_error(what);
}

}  // namespace psrun::fuzz
