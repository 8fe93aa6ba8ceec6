#pragma once

#include <string_view>

namespace verbshare::launcher {

// Unless it is optimised, string_view's own starts_with needs the C++ runtime.
inline bool has_prefix(std::string_view text, std::string_view prefix) {
    return text.size() >= prefix.size() && std::string_view(text.data(), prefix.size()) == prefix;
}

}  // namespace verbshare::launcher
