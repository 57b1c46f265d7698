#pragma once

// What result.json, psctl's answers and --dry_run have in common.

#include <nlohmann/json.hpp>

#include "orchestrator/outcome.hpp"

namespace psrun::json {

using Value = nlohmann::ordered_json;

inline Value or_null(bool present, Value value) { return present ? std::move(value) : Value(); }

/// Who the process is, and where.
Value identity_of(const JobSpec& spec, const Plan& plan, const PlannedProcess& process);

void add_exit(const std::optional<ExitStatus>& exit, Value& object);

const char* status_of(const Outcome& outcome);

/// Bytes that are not UTF-8 are replaced.
std::string indented(const Value& value);

}  // namespace psrun::json
