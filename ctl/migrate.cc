#include "ctl/migrate.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "agent/config/field.h"
#include "agent/config/spelling.h"
#include "base/host/number.h"
#include "ctl/input.h"
#include "ctl/terminal.h"

namespace verbshare::ctl {
namespace {

using config::Field;
using config::lower_case;
using config::shown;

constexpr size_t kMaxPoolNameLength = 59;  // a bundle's may be longer, since it gets no -var
constexpr const char* kGiveTheConfig =
    "give its config.json, or the output of `kubectl -n NAMESPACE get configmap rdma-devices -o "
    "yaml`";

// The old plugin's selectors have the names and the logic of ours.
struct OldSelector {
    const char* key;
    Result<std::string> (*parse)(std::string_view);
    std::string_view of_every_mlx5;  // the value that all mlx5 devices have, if there is one
};
constexpr std::array<OldSelector, 5> kOldSelectors{{
    {"vendors", config::parse_pci_id, "15b3"},
    {"deviceIDs", config::parse_pci_id, ""},
    {"drivers", config::parse_driver, "mlx5_core"},
    {"ifNames", config::parse_interface, ""},
    {"linkTypes", config::parse_link_type, ""},
}};

struct OldResource {
    std::string name;
    std::string pool_name;
    std::string bundle_name;  // with the prefix, unless that is the default
    uint32_t count = 0;
    std::array<std::vector<std::string>, kOldSelectors.size()> selectors;
};

// A remark on a field that, unlike Field::refuse, does not stop the migration.
void note(config::Problems& notes, const Field& field, const std::string& text) {
    notes.add(field.line, field.place() + ": " + text);
}

// Go matches a JSON key in any case.
Field member(const Field& map, std::string_view key) {
    std::optional<Field> found;
    for (const auto& [name, field] : map.entries()) {
        if (lower_case(name) != lower_case(key)) continue;
        if (found) field.refuse(fmt::format("repeats the key on line {}", found->line), "keep one");
        found.emplace(field);
    }
    return found.value_or(map[key]);
}

void note_unknown_keys(config::Problems& notes, const Field& map,
                       const std::vector<std::string_view>& known) {
    for (const auto& [name, field] : map.entries()) {
        if (!config::parse_choice(name, known))
            note(notes, field, "left out, since the old plugin ignores this key");
    }
}

// Empty if the field is missing or null, as it is to Go.
std::string text_of(const Field& field) {
    return field && field.expect(YAML::NodeType::Scalar) ? field.node.Scalar() : "";
}

// A config is a map, or JSON text in a ConfigMap or in a policy of the network operator.
void find_configs(const Field& field, std::vector<Field>& found, config::Problems& notes) {
    if (!field.node.IsMap()) return;
    if (member(field, "configList").node) return found.push_back(field);
    for (const Field& item : field["items"].items()) {
        find_configs(item, found, notes);
    }
    const Field data = field["data"];
    if (data.node.IsMap()) {
        for (const auto& [name, text] : data.entries()) {
            if (lower_case(text.node.Scalar()).find("\"configlist\"") != std::string::npos)
                found.push_back(text);
        }
    }
    const Field spec = field["spec"];
    if (!spec.node.IsMap()) return;
    const Field plugin = spec["rdmaSharedDevicePlugin"];
    if (text_of(plugin["config"]).empty()) return;
    found.push_back(plugin["config"]);
    if (plugin["useCdi"].node.as<bool>(false)) {
        note(notes, plugin["useCdi"],
             "the old plugin removes its CDI files as it stops, and its containers then cannot "
             "restart; recreate their pods after the swap");
    }
    for (const char* key : {"nodeSelector", "nodeAffinity", "tolerations"}) {
        if (spec[key]) note(notes, spec[key], "not carried over; set it in the chart's values");
    }
}

// The operator copies its policy's config to a ConfigMap, with other line breaks.
bool is_same_text(const Field& one, const Field& other) {
    const auto squeezed = [](const Field& field) {
        std::string text = field.node.Scalar();
        std::erase_if(text, [](unsigned char c) { return isspace(c) != 0; });
        return text;
    };
    return one.node.IsScalar() && squeezed(one) == squeezed(other);
}

// Parses JSON text so that its values get lines of the file: their own in a | block, or else the
// line on which the string starts.
YAML::Node load_embedded(const Field& field, std::string_view file) {
    std::istringstream lines{std::string(file)};
    std::string first_line;
    const int line = field.node.Mark().line;
    for (int at = 0; at <= line && std::getline(lines, first_line);) {
        ++at;
    }
    const bool block = first_line.find('|') != std::string::npos;
    std::string json = field.node.Scalar();
    // `kubectl create configmap --from-file` keeps a byte order mark.
    if (json.starts_with("\xef\xbb\xbf")) json.erase(0, 3);
    std::ranges::replace_if(
        json, [&](char c) { return c == '\t' || c == '\r' || (c == '\n' && !block); }, ' ');
    return config::load_document(std::string(line + (block ? 1 : 0), '\n') + json + "\n");
}

// The values that select an mlx5 device in the old plugin, which compares them letter for letter.
std::vector<std::string> read_selector(const Field& field, const OldSelector& selector,
                                       config::Problems& notes) {
    std::vector<std::string> values;
    for (const Field& item : field.items()) {
        const std::string text = text_of(item);
        const auto value = selector.parse(text);
        if (!value) {
            note(notes, item, fmt::format("left out, since {}", value.error().message.view()));
        } else if (*value != text) {
            note(notes, item,
                 fmt::format("left out, since the old plugin matches no device with {}; if it "
                             "should, write {}",
                             shown(text), shown(*value)));
        } else if (!selector.of_every_mlx5.empty() && text != selector.of_every_mlx5) {
            note(notes, item,
                 "left out, since " + shown(text) +
                     " is not mlx5; keep the old plugin for such devices, under another name");
        } else {
            values.push_back(text);
        }
    }
    return values;
}

// False if they can select nothing.
bool read_selectors(const Field& item, OldResource& resource, config::Problems& notes) {
    const Field selectors = member(item, "selectors");
    const Field devices = member(item, "devices");
    const bool has_devices = !devices.items().empty();
    std::vector<std::string_view> keys;
    bool has_selectors = false;
    bool selects = true;
    for (size_t index = 0; index < kOldSelectors.size(); ++index) {
        const OldSelector& selector = kOldSelectors[index];
        const Field own = member(selectors, keys.emplace_back(selector.key));
        has_selectors = has_selectors || !own.items().empty();
        const Field& field = has_devices && keys.back() == "ifNames" ? devices : own;
        resource.selectors[index] = read_selector(field, selector, notes);
        if (resource.selectors[index].empty() && !field.items().empty()) selects = false;
    }
    note_unknown_keys(notes, selectors, keys);
    if (has_selectors && has_devices) {
        item.refuse("has both selectors and devices, which the old plugin refuses",
                    "move the devices to selectors.ifNames");
    } else if (!has_selectors && !has_devices) {
        item.refuse("has neither selectors nor devices, which the old plugin refuses",
                    R"(for every device, add "selectors": {"vendors": ["15b3"]})");
    }
    return selects;
}

// Nothing for a resource that gives no pod an mlx5 device. As a pool it could take another's.
std::optional<OldResource> read_resource(const Field& item, config::Problems& notes) {
    note_unknown_keys(notes, item,
                      {"resourceName", "resourcePrefix", "rdmaHcaMax", "devices", "selectors"});
    const Field name = member(item, "resourceName");
    OldResource resource{.name = text_of(name)};
    resource.pool_name = resource.name.substr(0, kMaxPoolNameLength);
    if (resource.name.empty()) {
        item.refuse("has no resourceName", "add the name that pods ask for, without its prefix");
    } else if (auto valid = config::parse_pool_name(resource.pool_name, pb::PLACEMENT_PACK);
               !valid) {
        name.refuse(valid.error());
    }
    const std::string prefix = text_of(member(item, "resourcePrefix"));
    resource.bundle_name = (prefix.empty() || prefix == "rdma" ? "" : prefix + "/") + resource.name;

    const Field most = member(item, "rdmaHcaMax");
    const auto count = parse_number<uint64_t>(most ? text_of(most) : "0");
    if (!count && most.node.IsScalar())
        most.refuse(shown(text_of(most)) + " is not a count", "use a whole number such as 63");
    resource.count = std::min<uint64_t>(count.value_or(0), UINT32_MAX);

    const bool selects = read_selectors(item, resource, notes);
    const auto legal = config::parse_bundle_name(resource.bundle_name);
    if (legal && resource.count > 0 && selects) return resource;
    const std::string_view reason = !legal    ? legal.error().message.view()
                                    : selects ? "its rdmaHcaMax is 0 or missing"
                                              : "it selects no mlx5 device";
    note(notes, item, fmt::format("{} is left out, since {}", shown(resource.name), reason));
    return std::nullopt;
}

enum class Overlap { kNone, kPossible, kWhole };

// How many of the devices of `later` are also those of `earlier`, as far as selectors can tell.
Overlap overlap_of(const OldResource& earlier, const OldResource& later) {
    Overlap overlap = Overlap::kWhole;
    for (size_t index = 0; index < kOldSelectors.size(); ++index) {
        const std::set taken(earlier.selectors[index].begin(), earlier.selectors[index].end());
        if (taken.empty() || !kOldSelectors[index].of_every_mlx5.empty()) continue;
        const auto& wanted = later.selectors[index];
        const auto is_taken = [&](const std::string& value) { return taken.contains(value); };
        if (!wanted.empty() && std::ranges::none_of(wanted, is_taken)) return Overlap::kNone;
        if (wanted.empty() || !std::ranges::all_of(wanted, is_taken)) overlap = Overlap::kPossible;
    }
    return overlap;
}

void note_overlaps(config::Problems& notes, const Field& item, const OldResource& resource,
                   const std::vector<OldResource>& before) {
    for (const OldResource& earlier : before) {
        const Overlap overlap = overlap_of(earlier, resource);
        if (overlap == Overlap::kNone) continue;
        note(notes, item,
             fmt::format("{} {} {}, since a device joins only the first pool that selects it; "
                         "give each its own devices, or have its pods ask for the other",
                         shown(resource.name),
                         overlap == Overlap::kWhole ? "loses every device to"
                                                    : "loses any device that is also in",
                         shown(earlier.name)));
    }
}

std::vector<OldResource> read_resources(const Field& top, config::Problems& notes) {
    note_unknown_keys(notes, top, {"configList", "periodicUpdateInterval"});
    if (const Field interval = member(top, "periodicUpdateInterval"))
        note(notes, interval, "left out, since devices are seen as they come and go");
    const Field list = member(top, "configList");
    const std::vector<Field> items = list.items();
    if (items.size() > kMaxPools) {
        list.refuse(fail(EINVAL, "has ", items.size(), " resources")
                        .with_fix("merge them into at most ", kMaxPools));
        return {};
    }
    std::vector<OldResource> resources;
    std::map<std::string, int> lines;
    for (const Field& item : items) {
        if (!item.expect(YAML::NodeType::Map)) continue;
        const Field name = member(item, "resourceName");
        const auto [first, fresh] = lines.emplace(text_of(name), name.line);
        if (name && !fresh)
            name.refuse(fmt::format("repeats the name on line {}", first->second), "rename one");
        if (auto resource = read_resource(item, notes)) {
            note_overlaps(notes, item, *resource, resources);
            resources.push_back(std::move(*resource));
        }
    }
    if (resources.empty() && top.problems.seen.empty())
        list.refuse("has no resource that can be carried over", "add one with an mlx5 device");
    return resources;
}

// Twice the default, since a pod often has a rank for each of eight GPUs, and UCX takes three pages
// for each on every NIC.
constexpr int kBundleSize = 32;

// Text is always in quotes, since Helm takes 1021 or `no` for something else.
void write_config(YAML::Emitter& out, const std::vector<OldResource>& resources) {
    using namespace YAML;
    out << BeginMap << "pools" << BeginSeq;
    for (const OldResource& resource : resources) {
        out << BeginMap << "resourceName" << DoubleQuoted << resource.pool_name;
        out << "selectors" << BeginMap;
        for (size_t index = 0; index < kOldSelectors.size(); ++index) {
            if (resource.selectors[index].empty()) continue;
            out << kOldSelectors[index].key << Flow << BeginSeq;
            for (const std::string& value : resource.selectors[index]) {
                out << DoubleQuoted << value;
            }
            out << EndSeq;
        }
        // The old plugin takes every PCI function, and an SF is not one.
        out << "functionTypes" << Flow << BeginSeq << "pf"
            << "vf" << EndSeq << EndMap;
        out << "bundle" << BeginMap << "name" << DoubleQuoted << resource.bundle_name;
        out << "count" << resource.count << "threadDomains" << kBundleSize << EndMap;
        // A new resource name would slip past the quotas that keep namespaces off the fabric.
        out << "threadDomains" << 0 << "vars" << 0;
        out << "rdmaCM" << true << EndMap;
    }
    out << EndSeq << EndMap;
}

std::vector<OldResource> read_old_file(std::string_view text, config::Problems& errors,
                                       config::Problems& notes) {
    static const std::vector<config::Section> no_schema;
    const auto top = [&](const YAML::Node& node) {
        return Field{node, "", std::max(node.Mark().line, 0) + 1, errors, no_schema};
    };
    std::vector<Field> found;
    for (const YAML::Node& document : config::load_documents(std::string(text))) {
        find_configs(top(document), found, notes);
    }
    if (found.empty()) {
        errors.add(
            0, fmt::format("has no configList of the Mellanox shared plugin; {}", kGiveTheConfig));
        return {};
    }
    const Field& first = found.front();
    for (const Field& other : std::span(found).subspan(1)) {
        if (is_same_text(first, other)) continue;
        other.refuse(fmt::format("a second config, after that on line {}", first.line),
                     "migrate each by itself, and install each on its own nodes");
        return {};
    }
    return read_resources(top(first.node.IsScalar() ? load_embedded(first, text) : first.node),
                          notes);
}

}  // namespace

Migration migrate(std::string_view text, std::string_view file_name) {
    config::Problems errors;
    config::Problems notes;
    std::vector<OldResource> resources;
    try {
        resources = read_old_file(text, errors, notes);
    } catch (const YAML::Exception& error) {
        errors.add(error);
    }
    Migration migration{.notes = notes.lines(file_name, "more"),
                        .errors = errors.lines(file_name, "more")};
    if (!migration.errors.empty()) return migration;

    YAML::Emitter config;
    write_config(config, resources);
    migration.errors = parse_config(config.c_str(), "the new config").errors;
    if (!migration.errors.empty()) return migration;
    YAML::Emitter values;
    write_config(values << YAML::BeginMap << "config", resources);
    migration.values = fmt::format("{}\n", (values << YAML::EndMap).c_str());
    return migration;
}

int print_migration(const std::string& file) {
    const auto text = read_input(file, kGiveTheConfig);
    if (!text) return complain(text.error());
    const Migration migration = migrate(*text, input_name(file));
    for (const std::string& line : migration.notes) {
        complain("note: " + line);
    }
    for (const std::string& error : migration.errors) {
        complain(error);
    }
    if (!migration.errors.empty()) return 1;
    complain(
        "note: each node offers as many bundles as fit, which may be fewer than rdmaHcaMax; "
        "`verbsharectl status` shows how many");
    complain(
        "note: a bundle has 32 pages on each NIC, which hold ten ranks over UCX; for larger pods "
        "raise bundle.threadDomains");
    complain(
        "note: the smallest device of a pool sets its count; if pods use no VF, remove vf from "
        "functionTypes");
    complain(
        "note: not carried over are umad and issm devices, NICs that are not mlx5, and RDMA "
        "programs that are static or use musl; see docs/migrating.md");
    return print_out(migration.values);
}

}  // namespace verbshare::ctl
