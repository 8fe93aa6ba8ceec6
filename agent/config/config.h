#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/host/files.h"
#include "proto/state.pb.h"

namespace verbshare {

inline constexpr size_t kMaxConfigSize = 256 << 10;
inline constexpr size_t kMaxPools = 64;

// Both ends are included.
struct IndexRange {
    uint32_t first = 0;
    uint32_t last = 0;
};

// One value of pfNames, such as p0#0-63.
struct PfName {
    std::string interface;
    std::vector<IndexRange> ranges;  // VF indices or sfnums; empty for all, and for the PF itself
};

// OR inside a key, AND across keys. An empty list accepts every device.
struct Selectors {
    std::vector<std::string> vendors;     // four lower-case hex digits
    std::vector<std::string> device_ids;  // the same
    std::vector<std::string> drivers;
    std::vector<std::string> if_names;
    std::vector<std::string> link_types;
    std::vector<std::string> pci_addresses;  // as sysfs spells them
    std::vector<PfName> pf_names;
    std::vector<std::string> function_types{"pf"};
};

// One unit that stands for so many TD and VAR units on every device of its pool.
struct BundleConfig {
    std::string name;               // with a prefix of its own or without; empty for the pool's
    std::optional<uint32_t> count;  // nullopt is auto
    uint32_t thread_domains = 16;
    uint32_t vars = 0;
};

inline constexpr uint64_t kUnlimitedMemlock = UINT64_MAX;

struct PoolConfig {
    std::string name;
    Selectors selectors;
    // Units for each device: nullopt is auto, and 0 drops the resource.
    std::optional<uint32_t> thread_domains;
    std::optional<uint32_t> vars;
    pb::Placement placement = pb::PLACEMENT_PACK;
    bool rdma_cm = false;
    bool real_device_node = false;
    bool require_port_active = true;
    bool numa_hints = true;
    std::vector<pb::Variable> env;
    std::vector<pb::Mount> mounts;
    std::optional<BundleConfig> bundle;
    bool preload = false;             // for its TD and VAR units; a bundle always has it
    std::optional<uint64_t> memlock;  // in bytes
    bool evict_over_use = false;
    bool dra = false;  // pods get its units by claims, and not from the device plugin
};

struct Config {
    std::string resource_prefix = "rdma";
    std::vector<PoolConfig> pools;
};

// One pool, mlx5, of every mlx5 PF.
Config default_config();

struct LoadedConfig {
    Config config;  // has no pools if there are errors
    // In order of line. Each is printable, and has the file, key path, line, cause and fix.
    std::vector<std::string> errors;
};

LoadedConfig parse_config(std::string_view text, std::string_view file_name);
LoadedConfig load_config(const Path& path);

// rdma/mlx5-td, or rdma/mlx5-0-td with the ordinal of a device in a perDevice pool. A bundle
// has just its name. A pool that is claimed has mlx5:threadDomains and mlx5:vars, which no device
// plugin's resource can be called.
std::string resource_name(const Config& config, const PoolConfig& pool, pb::UnitKind kind,
                          std::optional<uint32_t> device_ordinal);

enum class ConfigSyntax { kYaml, kJson };

// The config with every default filled in. parse_config() reads it back.
std::string format_config(const Config& config, ConfigSyntax syntax);
std::string format_pf_name(const PfName& name);

}  // namespace verbshare
