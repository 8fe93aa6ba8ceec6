#include "agent/config/keys.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "agent/config/spelling.h"

namespace verbshare::config {
namespace {

struct SectionKeys {
    std::string_view place;
    std::vector<std::string_view> keys;
};

// In the order of Section.
const std::array<SectionKeys, 5>& sections() {
    static const std::array<SectionKeys, 5> table{{
        {"at the top level", {"version", "resourcePrefix", "pools"}},
        {"in an item of pools",
         {"resourceName", "selectors", "threadDomains", "vars", "placement", "rdmaCM", "deviceNode",
          "requirePortActive", "numaHints", "container"}},
        {"under a pool's selectors",
         {"vendors", "deviceIDs", "drivers", "ifNames", "linkTypes", "pciAddresses", "pfNames",
          "functionTypes"}},
        {"under a pool's container", {"env", "mounts"}},
        {"in an item of container.mounts", {"hostPath", "containerPath", "readOnly"}},
    }};
    return table;
}

struct ForeignKey {
    std::string_view key;
    std::string_view advice;
};

constexpr std::array<ForeignKey, 9> kForeignKeys{{
    {"configList", "a key of the Mellanox shared plugin; rename it to pools"},
    {"rdmaHcaMax",
     "a key of the Mellanox shared plugin; units here are real pages, so remove it, or set "
     "threadDomains and vars for each device"},
    {"periodicUpdateInterval",
     "a key of the Mellanox shared plugin; remove it, since changes are seen as they happen"},
    {"devices",
     "a key of other device plugins; use selectors.ifNames for interfaces, or "
     "selectors.deviceIDs for PCI IDs"},
    {"resourceList", "a key of the SR-IOV plugin; rename it to pools"},
    {"rootDevices", "a key of the SR-IOV plugin; use selectors.pfNames"},
    {"isRdma", "a key of the SR-IOV plugin; remove it, since only RDMA devices are selected"},
    {"config", "a key of the chart's values; the file holds only what is under it"},
    {"apiVersion", "a key of a Kubernetes object; the file holds only the ConfigMap's data"},
}};

size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : from) {
        size_t diagonal = row[0]++;
        for (size_t column = 1; column < row.size(); ++column) {
            const size_t replaced = diagonal + (letter == to[column - 1] ? 0 : 1);
            diagonal = row[column];
            row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
        }
    }
    return row.back();
}

// Empty if no key is near enough to be what was meant.
std::string_view nearest_key(const SectionKeys& section, std::string_view key) {
    const std::string typed = lower_case(key.substr(0, 64));
    std::string_view nearest;
    size_t least = std::max<size_t>(typed.size() / 3, 2) + 1;
    for (const std::string_view candidate : section.keys) {
        const std::string folded = lower_case(candidate);
        const bool part = typed.size() >= 4 && folded.find(typed) != std::string::npos;
        const size_t distance = std::min(edit_distance(typed, folded), part ? 2 : least);
        if (distance < least) {
            least = distance;
            nearest = candidate;
        }
    }
    return nearest;
}

const SectionKeys& keys_of(Section section) {
    return sections().at(static_cast<size_t>(section));
}

bool has(const SectionKeys& section, std::string_view key) {
    return std::ranges::find(section.keys, key) != section.keys.end();
}

}  // namespace

bool is_key_of(Section section, std::string_view key) {
    return has(keys_of(section), key);
}

std::string explain_unknown_key(Section section, std::string_view key) {
    for (const ForeignKey& foreign : kForeignKeys) {
        if (foreign.key == key) return std::string(foreign.advice);
    }
    for (const SectionKeys& other : sections()) {
        if (has(other, key)) return fmt::format("wrong level; it belongs {}", other.place);
    }
    if (const auto nearest = nearest_key(keys_of(section), key); !nearest.empty()) {
        return fmt::format("unknown key; did you mean {}?", nearest);
    }
    for (const SectionKeys& other : sections()) {
        if (const auto nearest = nearest_key(other, key); !nearest.empty()) {
            return fmt::format("unknown key; did you mean {}, {}?", nearest, other.place);
        }
    }
    return fmt::format("unknown key; use {}", one_of(keys_of(section).keys));
}

}  // namespace verbshare::config
