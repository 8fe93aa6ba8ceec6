#include "agent/config/config.h"

#include <fmt/core.h>

#include <algorithm>

#include "agent/config/field.h"
#include "agent/config/spelling.h"
#include "base/host/printable.h"
#include "proto/unit.h"

namespace verbshare {
namespace {

using namespace config;

constexpr size_t kMaxErrors = 100;

std::string place_of(const Field& field) {
    return fmt::format("{} (line {})", field.path(), field.line());
}

// A container may ask for resources of several pools. Where their responses disagree on a variable
// or a path, the kubelet picks one at random.
class ContainerEdits {
public:
    void add(const Field& field, const std::string& target, const std::string& value) {
        const auto [first, fresh] = edits_.emplace(target, Edit{value, place_of(field)});
        if (fresh || first->second.value == value) return;
        field.refuse(
            fmt::format("disagrees with {}, and one container may get both; make them the same",
                        first->second.place));
    }

private:
    struct Edit {
        std::string value;
        std::string place;
    };
    std::map<std::string, Edit> edits_;  // by a variable's name or a path, which never look alike
};

void read_selectors(const Field& field, Selectors& selectors) {
    field.check_keys(Section::kSelectors);
    field["vendors"].read_list(selectors.vendors, parse_pci_id);
    field["deviceIDs"].read_list(selectors.device_ids, parse_pci_id);
    field["drivers"].read_list(selectors.drivers, parse_driver);
    field["ifNames"].read_list(selectors.if_names, parse_interface);
    field["linkTypes"].read_list(selectors.link_types, parse_link_type);
    field["pciAddresses"].read_list(selectors.pci_addresses, parse_pci_address);
    field["pfNames"].read_list(selectors.pf_names, parse_pf_name);
    field["functionTypes"].read_list(selectors.function_types, parse_function_type);
}

void read_env(const Field& env, PoolConfig& pool, ContainerEdits& edits) {
    for (const auto& [name, field] : env.entries()) {
        pb::Variable variable;
        variable.set_name(name);
        if (const auto checked = parse_variable_name(name); !checked) {
            field.refuse(checked.error().message.c_str());
        } else if (!field) {
            field.refuse("has no value; write \"\" for an empty one");
        } else if (field.read(*variable.mutable_value(), parse_variable_value)) {
            edits.add(field, name, variable.value());
            pool.env.push_back(std::move(variable));
        }
    }
}

void read_mounts(const Field& mounts, PoolConfig& pool, ContainerEdits& edits) {
    for (const Field& field : mounts.items()) {
        field.check_keys(Section::kMount);
        if (!field.is_map()) continue;
        for (const char* key : {"hostPath", "containerPath"}) {
            if (field[key].missing()) field[key].refuse("missing; add it, with an absolute path");
        }
        pb::Mount mount;
        bool read_only = false;
        field["readOnly"].read(read_only, parse_flag);
        mount.set_read_only(read_only);
        const bool from = field["hostPath"].read(*mount.mutable_host_path(), parse_host_path);
        const bool to =
            field["containerPath"].read(*mount.mutable_container_path(), parse_container_path);
        if (!from || !to) continue;
        if (std::ranges::count(pool.mounts, mount.container_path(), &pb::Mount::container_path)) {
            field.refuse("an earlier mount has the same containerPath; keep one");
            continue;
        }
        edits.add(field, mount.container_path(), mount.SerializeAsString());
        pool.mounts.push_back(std::move(mount));
    }
}

PoolConfig read_pool(const Field& field, ContainerEdits& edits) {
    PoolConfig pool;
    field.check_keys(Section::kPool);
    if (!field.is_map()) return pool;

    field["placement"].read(pool.placement,
                            [](std::string_view text) { return parse_choice(text, kPlacements); });
    const Field name = field["resourceName"];
    if (name.missing()) name.refuse("missing; name the pool, as in `resourceName: mlx5`");
    name.read(pool.name,
              [&](std::string_view text) { return parse_pool_name(text, pool.placement); });
    read_selectors(field["selectors"], pool.selectors);
    field["threadDomains"].read(pool.thread_domains, parse_unit_count);
    field["vars"].read(pool.vars, parse_unit_count);
    field["rdmaCM"].read(pool.rdma_cm, parse_flag);
    field["deviceNode"].read(pool.real_device_node, [](std::string_view text) {
        return parse_choice(text, kDeviceNodes);
    });
    field["requirePortActive"].read(pool.require_port_active, parse_flag);
    field["numaHints"].read(pool.numa_hints, parse_flag);

    const Field container = field["container"];
    container.check_keys(Section::kContainer);
    read_env(container["env"], pool, edits);
    read_mounts(container["mounts"], pool, edits);
    return pool;
}

// Whether some device of `numbered` would get the resource names of `plain`.
bool takes_names_of(const PoolConfig& numbered, const PoolConfig& plain) {
    if (numbered.placement != pb::PLACEMENT_PER_DEVICE ||
        plain.placement == pb::PLACEMENT_PER_DEVICE ||
        !plain.name.starts_with(numbered.name + "-")) {
        return false;
    }
    const std::string ordinal = plain.name.substr(numbered.name.size() + 1);
    return !ordinal.empty() && ordinal.find_first_not_of("0123456789") == std::string::npos &&
           (ordinal == "0" || ordinal.front() != '0');
}

void check_name(const std::vector<Field>& fields, const std::vector<PoolConfig>& pools) {
    const PoolConfig& pool = pools.back();
    const Field name = fields[pools.size() - 1]["resourceName"];
    for (size_t index = 0; index + 1 < pools.size() && !pool.name.empty(); ++index) {
        const std::string other = place_of(fields[index]["resourceName"]);
        if (pools[index].name == pool.name) {
            return name.refuse(fmt::format("{} has the same name; rename one", other));
        }
        if (takes_names_of(pools[index], pool) || takes_names_of(pool, pools[index])) {
            return name.refuse(fmt::format(
                "collides with {}, since perDevice adds a number to a pool's name; rename one",
                other));
        }
    }
}

std::vector<PoolConfig> read_pools(const Field& list) {
    const std::vector<Field> fields = list.items();
    if (fields.size() > kMaxPools) {
        list.refuse(
            fmt::format("has {} pools; merge them into at most {}", fields.size(), kMaxPools));
        return {};
    }
    std::vector<PoolConfig> pools;
    ContainerEdits edits;
    for (const Field& field : fields) {
        pools.push_back(read_pool(field, edits));
        check_name(fields, pools);
    }
    return pools;
}

Config read_config(const Field& top) {
    Config config = default_config();
    top.check_keys(Section::kTop);
    size_t version = 0;
    top["version"].read(version, [](std::string_view text) {
        return parse_choice(text, std::array<std::string_view, 1>{"v1"});
    });
    top["resourcePrefix"].read(config.resource_prefix, parse_resource_prefix);
    if (top["pools"]) config.pools = read_pools(top["pools"]);
    // These were refused above. Reading them lists the rest of what a migration must change.
    read_pools(top["configList"]);
    read_pools(top["resourceList"]);
    return config;
}

LoadedConfig refusal(std::vector<Problem> problems, std::string_view file_name) {
    const std::string file = printable(std::string(file_name));
    std::ranges::stable_sort(problems, {}, &Problem::line);
    LoadedConfig loaded;
    for (const auto& [line, path, message] : problems) {
        if (loaded.errors.size() == kMaxErrors) {
            loaded.errors.push_back(
                fmt::format("{}: and {} more errors", file, problems.size() - kMaxErrors));
            break;
        }
        loaded.errors.push_back(
            path.empty() ? fmt::format("{}: line {}: {}", file, line, message)
                         : fmt::format("{}: {} (line {}): {}", file, path, line, message));
    }
    return loaded;
}

LoadedConfig too_large(std::string_view file_name) {
    return {.errors = {printable(
                fmt::format("{}: larger than {} KiB; check that it is the config, and shorten it",
                            file_name, kMaxConfigSize >> 10))}};
}

}  // namespace

Config default_config() {
    return {.pools = {{.name = "mlx5"}}};
}

LoadedConfig parse_config(std::string_view text, std::string_view file_name) {
    if (text.size() > kMaxConfigSize) return too_large(file_name);
    const Document document = parse_document(text);
    if (!document.root) return refusal({{document.error_line, "", document.error}}, file_name);
    std::vector<Problem> problems;
    Config config = read_config(Field(document.root, problems));
    if (!problems.empty()) return refusal(std::move(problems), file_name);
    return {std::move(config)};
}

LoadedConfig load_config(const Path& path) {
    const auto text = read_file(path, kMaxConfigSize);
    if (text) return parse_config(*text, path.native());
    if (text.code() == EFBIG) return too_large(path.native());
    return {.errors = {printable(fmt::format("{}: {}; name a config file that can be read",
                                             path.native(), describe_errno(text.code())))}};
}

std::string resource_name(const Config& config, const PoolConfig& pool, pb::UnitKind kind,
                          std::optional<uint32_t> device_ordinal) {
    const std::string ordinal = device_ordinal ? fmt::format("-{}", *device_ordinal) : "";
    return fmt::format("{}/{}{}-{}", config.resource_prefix, pool.name, ordinal, kind_name(kind));
}

}  // namespace verbshare
