#pragma once

#include <string>

namespace verbshare::ctl {

// Prints each config in the file with its defaults, or the errors. The file is the agent's config
// or the chart's values, and - is standard input.
int print_checked_configs(const std::string& file, bool json);

}  // namespace verbshare::ctl
