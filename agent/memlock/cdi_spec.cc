#include "agent/memlock/cdi_spec.h"

#include <yaml-cpp/yaml.h>

namespace verbshare::cdi {

constexpr const char* kKind = "verbshare/memlock";

std::string device_name(uint64_t limit) {
    return kKind + ("=" + std::to_string(limit));
}

std::string spec_file_name(uint64_t limit) {
    return "verbshare-memlock-" + std::to_string(limit) + ".yaml";
}

std::string spec_text(uint64_t limit, const Path& hook, const Path& outcome_file) {
    const std::string bytes = std::to_string(limit);
    YAML::Node run;
    run["hookName"] = "createRuntime";
    run["path"] = hook.native();
    run["args"] = std::vector{hook.filename().native(), bytes, outcome_file.native()};
    YAML::Node device;
    device["name"] = bytes;
    device["containerEdits"]["hooks"].push_back(run);
    YAML::Node spec;
    spec["cdiVersion"] = "0.5.0";  // the oldest in which a device's name may start with a digit
    spec["kind"] = kKind;
    spec["devices"].push_back(device);

    // Quoted, or the numbers would not be read as text.
    YAML::Emitter out;
    out.SetStringFormat(YAML::DoubleQuoted);
    out << spec << YAML::Newline;
    return out.c_str();
}

}  // namespace verbshare::cdi
