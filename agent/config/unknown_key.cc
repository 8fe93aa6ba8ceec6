#include <algorithm>
#include <numeric>

#include "agent/config/field.h"
#include "agent/config/spelling.h"

namespace verbshare::config {
namespace {

constexpr const char* kMellanox = "the Mellanox shared plugin";
constexpr const char* kSriov = "the SR-IOV plugin";
// The key, whose it is, and what to do.
constexpr std::array<std::string_view, 3> kForeignKeys[]{
    {"configList", kMellanox, "`verbsharectl migrate` turns this file into chart values"},
    {"rdmaHcaMax", kMellanox, "use bundle.count"},
    {"periodicUpdateInterval", kMellanox, "remove it, since changes are seen as they happen"},
    {"devices", "other device plugins",
     "use selectors.ifNames for interfaces, or selectors.deviceIDs for PCI IDs"},
    {"resourceList", kSriov, "rename it to pools"},
    {"rootDevices", kSriov, "use selectors.pfNames"},
    {"isRdma", kSriov, "remove it, since only RDMA devices are selected"},
    {"config", "the chart's values", "the file holds only what is under it"},
    {"apiVersion", "a Kubernetes object",
     "the file holds only the ConfigMap's data, and `verbsharectl migrate` converts the Mellanox "
     "shared plugin's"},
};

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
std::string_view nearest_key(const Section& section, std::string_view key) {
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

}  // namespace

Error explain_unknown_key(std::string_view key, const Section& section,
                          const std::vector<Section>& schema) {
    for (const auto& [foreign, owner, fix] : kForeignKeys) {
        if (foreign == key) return fail(EINVAL, "a key of ", owner).with_fix(fix);
    }
    for (const auto& [place, keys] : schema) {
        if (std::ranges::count(keys, key) > 0)
            return fail(EINVAL, "wrong level").with_fix("it belongs ", place);
    }
    const Error unknown = fail(EINVAL, "unknown key");
    if (const auto nearest = nearest_key(section, key); !nearest.empty()) {
        return unknown.with_fix("did you mean ", nearest, "?");
    }
    for (const Section& other : schema) {
        if (const auto nearest = nearest_key(other, key); !nearest.empty()) {
            return unknown.with_fix("did you mean ", nearest, ", ", other.place, "?");
        }
    }
    return unknown.with_fix("use ", one_of(section.keys));
}

}  // namespace verbshare::config
