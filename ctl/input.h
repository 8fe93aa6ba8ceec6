#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

// The file that check-config or migrate is given. The file - is standard input.
namespace verbshare::ctl {

std::string input_name(const std::string& file);
// An error starts with that name, and ends with `fix`.
Result<std::string> read_input(const std::string& file, std::string_view fix);

}  // namespace verbshare::ctl
