#include "ctl/check_config.h"

#include <fmt/core.h>

#include <algorithm>

#include "agent/config/config.h"
#include "agent/config/field.h"
#include "agent/config/spelling.h"
#include "ctl/input.h"
#include "ctl/terminal.h"

namespace verbshare::ctl {
namespace {

// The keys of values.schema.json that lead to a config, and their siblings. Helm checks the rest.
const std::vector<config::Section>& values_schema() {
    // clang-format off
    static const std::vector<config::Section> schema{
        {"at the top level", {
            "config", "nodeGroups", "nodeGroupLabel", "affinity", "agent", "commonLabels", "dra", "enabled",
            "fullnameOverride", "global", "image", "imagePullSecrets", "kube", "logFormat", "metrics",
            "minReadySeconds", "nameOverride", "networkPolicy", "nodeFeatures", "nodeSelector", "paths",
            "plugin", "podAnnotations", "podLabels", "priorityClassName", "serviceAccount", "simulator",
            "test", "tolerations", "updateStrategy"}},
        {"in a node group", {"config", "labelValues"}},
        {"under config", {"version", "resourcePrefix", "pools"}},
    };
    // clang-format on
    return schema;
}

bool has_key(const config::Section& section, std::string_view key) {
    return std::ranges::count(section.keys, key) > 0;
}

// `helm get values` starts with a line that reads as a key.
bool is_helms_heading(std::string_view key) {
    return key == "USER-SUPPLIED VALUES" || key == "COMPUTED VALUES";
}

// The chart and the agent have no key in common.
bool is_chart_values(const YAML::Node& root) {
    return root.IsMap() && std::any_of(root.begin(), root.end(), [](const auto& entry) {
               const std::string& key = entry.first.Scalar();
               return has_key(values_schema()[0], key) || is_helms_heading(key);
           });
}

void refuse_unknown_keys(const config::Field& map, const config::Section& section) {
    for (const auto& [key, field] : map.entries()) {
        if (has_key(section, key) || is_helms_heading(key)) continue;
        field.refuse(config::explain_unknown_key(key, section, map.schema));
    }
}

// The chart's optional parts, which some pools need.
struct ChartParts {
    bool kube;
    bool dra;
};

// What is no flag counts as true, so that it gives one error.
bool is_enabled(const config::Field& part) {
    const config::Field enabled = part["enabled"];
    const auto flag = config::parse_flag(enabled ? enabled.node.Scalar() : "false");
    if (!flag) enabled.refuse(flag.error());
    return !flag || *flag;
}

Config read_charts_config(const config::Field& field, ChartParts has) {
    if (!field) return default_config();
    Config read = config::read_config(field.node, field.path, field.problems);
    const std::vector<config::Field> pools = field["pools"].items();
    for (size_t at = 0; at < std::min(pools.size(), read.pools.size()); ++at) {
        if (read.pools[at].evict_over_use && !has.kube && !has.dra) {
            pools[at]["overUse"].refuse("only the kube container evicts",
                                        "set kube.enabled: true, or overUse: report");
        }
        if (read.pools[at].dra && !has.dra) {
            pools[at]["api"].refuse("only the DRA driver offers such a pool",
                                    "set dra.enabled: true, or api: devicePlugin");
        }
    }
    return read;
}

struct CheckedFile {
    Config config;
    std::vector<std::pair<std::string, Config>> node_groups;
    std::vector<std::string> errors;
};

CheckedFile read_chart_values(const YAML::Node& root, config::Problems& problems) {
    const config::Field top{root, "", root.Mark().line + 1, problems, values_schema()};
    refuse_unknown_keys(top, values_schema()[0]);
    const ChartParts has{.kube = is_enabled(top["kube"]), .dra = is_enabled(top["dra"])};

    CheckedFile checked{.config = read_charts_config(top["config"], has)};
    for (const auto& [name, group] : top["nodeGroups"].entries()) {
        refuse_unknown_keys(group, values_schema()[1]);
        // To Helm, null removes a key.
        if (group) checked.node_groups.emplace_back(name, read_charts_config(group["config"], has));
    }
    return checked;
}

CheckedFile check_file(const std::string& file) {
    const auto text = read_input(file, "name the agent's config file, or the chart's values");
    if (!text) return {.errors = {text.error().message.c_str()}};
    // An empty file is a config, but this is what `kubectl exec` without -i gives.
    if (file == "-" && text->empty()) {
        return {
            .errors = {"standard input: it is empty; pipe a config in, with -i for kubectl exec"}};
    }
    config::Problems problems;
    CheckedFile checked;
    try {
        const YAML::Node root = config::load_document(*text);
        checked = is_chart_values(root) ? read_chart_values(root, problems)
                                        : CheckedFile{config::read_config(root, "", problems)};
    } catch (const YAML::Exception& error) {
        problems.add(error);
    }
    checked.errors = problems.lines(input_name(file), "more errors");
    return checked;
}

std::string as_yaml(const CheckedFile& checked) {
    std::string text = format_config(checked.config, ConfigSyntax::kYaml) + "\n";
    for (const auto& [name, group] : checked.node_groups) {
        text += fmt::format("---\n# nodeGroups.{}.config\n{}\n", printable(name),
                            format_config(group, ConfigSyntax::kYaml));
    }
    return text;
}

std::string as_json(const CheckedFile& checked) {
    const bool valid = checked.errors.empty();
    const auto if_valid = [valid](const Config& read) {
        return valid ? format_config(read, ConfigSyntax::kJson) : "null";
    };
    std::vector<std::string> errors(checked.errors.size());
    std::ranges::transform(checked.errors, errors.begin(),
                           [](const std::string& error) { return json_string(printable(error)); });
    std::vector<std::string> groups(checked.node_groups.size());
    std::ranges::transform(checked.node_groups, groups.begin(), [&](const auto& group) {
        return json_string(group.first) + ": " + if_valid(group.second);
    });
    return fmt::format("{{\"ok\": {}, \"errors\": [{}], \"config\": {}, \"nodeGroups\": {{{}}}}}\n",
                       valid, join(errors, ", "), if_valid(checked.config), join(groups, ", "));
}

}  // namespace

int print_checked_configs(const std::string& file, bool json) {
    const CheckedFile checked = check_file(file);
    if (!json && !checked.errors.empty()) {
        for (const std::string& error : checked.errors) {
            complain(error);
        }
        return 1;
    }
    const int printed = print_out(json ? as_json(checked) : as_yaml(checked));
    return checked.errors.empty() ? printed : 1;
}

}  // namespace verbshare::ctl
