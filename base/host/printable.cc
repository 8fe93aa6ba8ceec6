#include "base/host/printable.h"

#include <fmt/format.h>
#include <yaml-cpp/emitter.h>

namespace verbshare {

std::string printable(const std::string& text) {
    const std::string quoted = in_quotes(text);
    std::string bare;
    for (size_t at = 1; at + 1 < quoted.size(); ++at) {
        if (quoted[at] == '\\' && (quoted[at + 1] == '\\' || quoted[at + 1] == '"')) ++at;
        bare += quoted[at];
    }
    return bare;
}

std::string in_quotes(std::string_view text) {
    return fmt::format("{:?}", text);
}

std::string json_string(std::string_view text) {
    YAML::Emitter out;
    out << YAML::EscapeAsJson << YAML::DoubleQuoted << std::string(text);
    return out.c_str();
}

}  // namespace verbshare
