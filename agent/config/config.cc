#include "agent/config/config.h"

#include <fmt/core.h>

#include "agent/config/shapes.h"
#include "base/host/printable.h"
#include "proto/unit.h"

namespace verbshare {
namespace {

using namespace config;

// A map whose keys are the user's own.
Shape<std::vector<pb::Variable>> variables() {
    const auto read = [](const Field& env, std::vector<pb::Variable>& out) {
        for (const auto& [name, field] : env.entries()) {
            out.emplace_back().set_name(name);
            if (const auto checked = parse_variable_name(name); !checked) {
                field.refuse(checked.error());
            } else if (!field) {
                field.refuse("has no value", "write \"\" for an empty one");
            } else {
                text(parse_text).read(field, *out.back().mutable_value());
            }
        }
    };
    const auto write = [](YAML::Emitter& out, const std::vector<pb::Variable>& env) {
        if (env.empty()) out << YAML::Flow;
        out << YAML::BeginMap;
        for (const pb::Variable& variable : env) {
            out << YAML::DoubleQuoted << variable.name() << YAML::DoubleQuoted << variable.value();
        }
        out << YAML::EndMap;
    };
    return {read, write};
}

// The table of keys. Reading, printing and the advice for a wrong key all come from it, and the
// defaults from config.h. A new key also goes into the chart's schema and docs/configuration.md.
Shape<PoolConfig> pool_keys() {
    const auto flag = scalar<bool>(parse_flag, [](auto& out, bool value) { out << value; });
    const auto units = scalar<std::optional<uint32_t>>(
        parse_unit_count, [](auto& out, auto count) { count ? out << *count : out << "auto"; });
    const auto pf_name = scalar<PfName>(parse_pf_name, [](auto& out, const PfName& name) {
        out << YAML::DoubleQuoted << format_pf_name(name);
    });
    const auto size_from = [](uint32_t least) {
        return scalar<uint32_t>([least](auto text) { return parse_bundle_size(text, least); },
                                [](auto& out, auto size) { out << size; });
    };
    const auto memlock = scalar<uint64_t>(parse_memlock, [](auto& out, uint64_t bytes) {
        out << YAML::DoubleQuoted << format_memlock(bytes);
    });
    const char* needs_path = "add it, with an absolute path";

    // clang-format off
    const auto mount = map<pb::Mount>("in an item of container.mounts", {
        {"hostPath", &pb::Mount::host_path, [](auto& it, auto to) { it.set_host_path(to); },
         text(parse_host_path), needs_path},
        {"containerPath", &pb::Mount::container_path,
         [](auto& it, auto to) { it.set_container_path(to); }, text(parse_container_path),
         needs_path},
        {"readOnly", &pb::Mount::read_only, [](auto& it, auto to) { it.set_read_only(to); }, flag},
    });
    return map<PoolConfig>("in an item of pools", {
        {"resourceName", &PoolConfig::name, text(parse_text),
         "name the pool, as in `resourceName: mlx5`"},
        {"selectors", &PoolConfig::selectors, map<Selectors>("under a pool's selectors", {
            {"vendors", &Selectors::vendors, any_of(text(parse_pci_id))},
            {"deviceIDs", &Selectors::device_ids, any_of(text(parse_pci_id))},
            {"drivers", &Selectors::drivers, any_of(text(parse_driver))},
            {"ifNames", &Selectors::if_names, any_of(text(parse_interface))},
            {"linkTypes", &Selectors::link_types, any_of(text(parse_link_type))},
            {"pciAddresses", &Selectors::pci_addresses, any_of(text(parse_pci_address))},
            {"pfNames", &Selectors::pf_names, any_of(pf_name)},
            {"functionTypes", &Selectors::function_types, any_of(text(parse_function_type))},
        })},
        {"api", &PoolConfig::dra, choice<bool>({"devicePlugin", "dra"})},
        {"threadDomains", &PoolConfig::thread_domains, units},
        {"vars", &PoolConfig::vars, units},
        {"bundle", &PoolConfig::bundle, optional(map<BundleConfig>("under a pool's bundle", {
            {"name", &BundleConfig::name, text(parse_bundle_name)},
            {"count", &BundleConfig::count, units},
            {"threadDomains", &BundleConfig::thread_domains, size_from(1)},
            {"vars", &BundleConfig::vars, size_from(0)},
        }))},
        {"preload", &PoolConfig::preload, flag},
        {"memlock", &PoolConfig::memlock, optional(memlock)},
        {"placement", &PoolConfig::placement,
         choice<pb::Placement>({"pack", "spread", "perDevice"})},
        {"overUse", &PoolConfig::evict_over_use, choice<bool>({"report", "evict"})},
        {"rdmaCM", &PoolConfig::rdma_cm, flag},
        {"deviceNode", &PoolConfig::real_device_node, choice<bool>({"standIn", "real"})},
        {"requirePortActive", &PoolConfig::require_port_active, flag},
        {"numaHints", &PoolConfig::numa_hints, flag},
        {"container", map<PoolConfig>("under a pool's container", {
            {"env", &PoolConfig::env, variables()},
            {"mounts", &PoolConfig::mounts, list(mount)},
        })},
    });
}

const Shape<Config>& top_keys() {
    static const auto keys = map<Config>("at the top level", {
        {"version", [](auto&) { return 0; }, [](auto&, int) {}, choice<int>({"v1"})},
        {"resourcePrefix", &Config::resource_prefix, text(parse_resource_prefix)},
        {"pools", &Config::pools, list(pool_keys(), kMaxPools)},
    });
    // clang-format on
    return keys;
}

// Whether `name` is what perDevice makes of the name of `pool`, for some device.
bool is_numbered_name(const PoolConfig& pool, std::string_view name) {
    if (pool.placement != pb::PLACEMENT_PER_DEVICE || !name.starts_with(pool.name + "-"))
        return false;
    const std::string_view ordinal = name.substr(pool.name.size() + 1);
    return !ordinal.empty() && ordinal.find_first_not_of("0123456789") == std::string::npos &&
           (ordinal == "0" || ordinal.front() != '0');
}

// Whether some device of `numbered` would get the resource names of `plain`.
bool takes_names_of(const PoolConfig& numbered, const PoolConfig& plain) {
    return plain.placement != pb::PLACEMENT_PER_DEVICE && is_numbered_name(numbered, plain.name);
}

// Whether `name` is that of a -td or -var resource of the pool.
bool names_units_of(const PoolConfig& pool, std::string_view name) {
    const bool is_offered = name.ends_with("-td") ? pool.thread_domains != 0U
                                                  : name.ends_with("-var") && pool.vars != 0U;
    if (!is_offered) return false;
    const std::string_view stem = name.substr(0, name.rfind('-'));
    return pool.placement == pb::PLACEMENT_PER_DEVICE ? is_numbered_name(pool, stem)
                                                      : stem == pool.name;
}

// What a name may be depends on its pool's placement, and on the other pools.
void check_name(const std::vector<Field>& fields, const std::vector<PoolConfig>& pools, size_t at) {
    const PoolConfig& pool = pools[at];
    const Field name = fields[at]["resourceName"];
    if (!name.node.IsScalar() || name.node.Scalar() != pool.name) return;
    if (auto valid = parse_pool_name(pool.name, pool.placement); !valid)
        return name.refuse(valid.error());
    for (size_t index = 0; index < at; ++index) {
        const auto other = [&] { return fields[index]["resourceName"].place(); };
        if (pools[index].name == pool.name)
            return name.refuse(other() + " has the same name", "rename one");
        if (takes_names_of(pools[index], pool) || takes_names_of(pool, pools[index])) {
            return name.refuse(
                "collides with " + other() + ", since perDevice adds a number to a pool's name",
                "rename one");
        }
    }
}

// Prefixes do not tell two resources apart, since a container's grants go by the rest of the name.
void check_bundle_name(const std::vector<Field>& fields, const std::vector<PoolConfig>& pools,
                       size_t at) {
    const auto field_of = [&](size_t index) {
        const Field bundle = fields[index]["bundle"];
        return bundle["name"] ? bundle["name"] : bundle;
    };
    const std::string_view name = short_resource_name(pools[at].bundle->name);
    if (auto valid = parse_bundle_name(name); !valid && !name.empty())
        return field_of(at).refuse(valid.error());
    for (size_t index = 0; index < std::min(fields.size(), pools.size()); ++index) {
        const auto& other = pools[index].bundle;
        const bool same = index < at && other && short_resource_name(other->name) == name;
        if (!same && !names_units_of(pools[index], name)) continue;
        const Field taken = same ? field_of(index) : fields[index]["resourceName"];
        return field_of(at).refuse(taken.place() + " also gives a resource named " + shown(name),
                                   "give the bundle another name");
    }
}

void check_claimable(const Field& field, const PoolConfig& pool) {
    if (pool.bundle) {
        field["bundle"].refuse("a pool with api: dra has no bundles",
                               "remove it, set preload: true, and claim every NIC");
    }
    if (pool.placement == pb::PLACEMENT_PER_DEVICE) {
        field["placement"].refuse("with api: dra the scheduler chooses the device",
                                  "remove it, and give the claim a selector");
    }
}

// A container may ask for resources of several pools. Where their responses disagree on a variable
// or a path, the kubelet picks one at random.
void check_pools(const std::vector<Field>& fields, const std::vector<PoolConfig>& pools) {
    // The value and its place, by a variable's name or a path, which never look alike.
    std::map<std::string, std::pair<std::string, std::string>> edits;
    const auto add = [&](const Field& field, const std::string& target, const std::string& value) {
        const auto& [first, place] = edits.try_emplace(target, value, field.place()).first->second;
        if (first == value) return;
        field.refuse("disagrees with " + place + ", and one container may get both",
                     "make them the same");
    };
    for (size_t at = 0; at < std::min(fields.size(), pools.size()); ++at) {
        check_name(fields, pools, at);
        if (pools[at].dra) check_claimable(fields[at], pools[at]);
        if (pools[at].bundle) check_bundle_name(fields, pools, at);
        for (const auto& [name, field] : fields[at]["container"]["env"].entries()) {
            if (field.node.IsScalar()) add(field, name, field.node.Scalar());
        }
        std::set<std::string> paths;
        auto next = pools[at].mounts.begin();
        for (const Field& field : fields[at]["container"]["mounts"].items()) {
            const pb::Mount& mount = *next++;
            if (mount.host_path().empty() || mount.container_path().empty()) continue;
            paths.insert(mount.container_path()).second
                ? add(field, mount.container_path(), mount.SerializeAsString())
                : field.refuse("an earlier mount has the same containerPath", "keep one");
        }
    }
}

LoadedConfig refusal(std::string_view file, const Error& error) {
    return {.errors = {printable(error.within(file).message.c_str())}};
}

Error too_large() {
    return fail(EFBIG, "larger than ", kMaxConfigSize >> 10, " KiB")
        .with_fix("check that it is the config, and shorten it");
}

}  // namespace

Config config::read_config(const YAML::Node& root, const std::string& path, Problems& problems) {
    const Shape<Config>& shape = top_keys();
    const Field top{root, path, std::max(root.Mark().line, 0) + 1, problems, shape.sections};
    Config config = default_config();
    shape.read(top, config);
    for (PoolConfig& pool : config.pools) {
        if (pool.bundle && pool.bundle->name.empty()) pool.bundle->name = pool.name;
    }
    check_pools(top["pools"].items(), config.pools);
    // These were refused above. Reading them lists the rest of what a migration must change.
    for (const char* foreign : {"configList", "resourceList"}) {
        std::vector<PoolConfig> pools;
        if (top[foreign]) list(pool_keys(), kMaxPools).read(top[foreign], pools);
        check_pools(top[foreign].items(), pools);
    }
    return config;
}

Config default_config() {
    return {.pools = {{.name = "mlx5"}}};
}

LoadedConfig parse_config(std::string_view text, std::string_view file_name) {
    if (text.size() > kMaxConfigSize) return refusal(file_name, too_large());
    Problems problems;
    try {
        Config config = read_config(load_document(std::string(text)), "", problems);
        if (problems.seen.empty()) return {std::move(config)};
    } catch (const YAML::Exception& error) {
        problems.add(error);
    }
    LoadedConfig loaded;
    for (const std::string& line : problems.lines(file_name, "more errors")) {
        loaded.errors.push_back(printable(line));
    }
    return loaded;
}

LoadedConfig load_config(const Path& path) {
    const auto text = read_file(path, kMaxConfigSize);
    if (text) return parse_config(*text, path.native());
    const Error unreadable = fail(text.code(), describe_errno(text.code()))
                                 .with_fix("name a config file that can be read");
    return refusal(path.native(), text.code() == EFBIG ? too_large() : unreadable);
}

std::string format_config(const Config& config, ConfigSyntax syntax) {
    YAML::Emitter out;
    out.SetOutputCharset(syntax == ConfigSyntax::kJson ? YAML::EscapeAsJson : YAML::EscapeNonAscii);
    if (syntax == ConfigSyntax::kJson) {
        out.SetStringFormat(YAML::DoubleQuoted);
        out.SetMapFormat(YAML::Flow);
        out.SetSeqFormat(YAML::Flow);
    }
    top_keys().write(out, config);
    return out.c_str();
}

std::string format_pf_name(const PfName& name) {
    std::string text = name.interface;
    char separator = '#';
    for (const auto [first, last] : name.ranges) {
        text += std::exchange(separator, ',') + std::to_string(first);
        if (last != first) text += fmt::format("-{}", last);
    }
    return text;
}

std::string resource_name(const Config& config, const PoolConfig& pool, pb::UnitKind kind,
                          std::optional<uint32_t> device_ordinal) {
    if (kind == pb::UNIT_KIND_BUNDLE) {
        const std::string& name = pool.bundle->name.empty() ? pool.name : pool.bundle->name;
        return name.find('/') != std::string::npos ? name : config.resource_prefix + "/" + name;
    }
    if (pool.dra) return fmt::format("{}:{}", pool.name, capacity_name(kind));
    const std::string ordinal = device_ordinal ? fmt::format("-{}", *device_ordinal) : "";
    return fmt::format("{}/{}{}-{}", config.resource_prefix, pool.name, ordinal, kind_name(kind));
}

}  // namespace verbshare
