// output/failure, whose first 1,024 characters SageMaker shows as the job's FailureReason.
#pragma once

#include "orchestrator/outcome.hpp"

namespace psrun::sagemaker {

/// What a script wrote to the file. Text that an earlier psrun left there is not the script's.
std::string script_text(const std::string& path);

/// The start of the script's text, short enough to be sent to every host.
std::string script_note(const std::string& path);

/// Cause first, then the script's own text, then the report. False, with errno set, on failure.
bool write_failure(const std::string& path, const Cause& cause, const std::string& report);

}  // namespace psrun::sagemaker
