// The variables that SageMaker's toolkit and the usual launch scripts would set.
#pragma once

#include "platforms/platform.hpp"
#include "platforms/sagemaker/config.hpp"

namespace psrun::sagemaker {

/// The toolkit's: `SM_*` and a few more.
Environment toolkit_variables(const Config& config, const PlatformQuery& query);

/// libfabric's, if `devices` (/sys/class/infiniband) holds an Elastic Fabric Adapter.
Environment efa_variables(const std::string& devices, std::string_view instance_type);

/// The script that the job names. None if it names none.
Value entry_point(const Config& config, const Environment& environment);

}  // namespace psrun::sagemaker
