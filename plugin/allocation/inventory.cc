#include "plugin/allocation/inventory.h"

#include <algorithm>
#include <set>

namespace verbshare::plugin {
namespace {

constexpr size_t kMaxNameLength = 253;

bool is_file_name(std::string_view name) {
    const auto allowed = [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || c == '+';
    };
    return !name.empty() && name.size() <= kMaxNameLength && name.front() != '.' &&
           std::ranges::all_of(name, allowed);
}

Result<> check_node(const auto& device) {
    if (device.node().empty() || is_file_name(device.node())) return {};
    return fail(EINVAL, "the node of ", device.address(), " does not look like uverbs0");
}

Result<> check_resource(const pb::Resource& resource) {
    if (!is_resource_name(resource.name())) {
        return fail(EINVAL, "the name does not look like rdma/mlx5-td");
    }
    if (!pb::UnitKind_IsValid(resource.kind())) {
        return fail(EINVAL, "its kind of unit is unknown")
            .with_fix("run the plugin of the agent's release");
    }
    std::set<std::string_view> addresses;
    for (const pb::Offer& offer : resource.offers()) {
        const uint32_t last = std::max(offer.units(), 1U) - 1;
        if (auto unit = parse_unit(unit_id(offer.address(), resource.kind(), last)); !unit) {
            return unit.error();
        }
        if (!addresses.insert(offer.address()).second) {
            return fail(EINVAL, offer.address(), " is offered twice");
        }
        if (auto checked = check_node(offer); !checked) return checked;
    }
    for (const pb::Bundle::Device& device : resource.bundle().devices()) {
        if (auto checked = check_node(device); !checked) return checked;
    }
    return {};
}

}  // namespace

bool is_resource_name(std::string_view name) {
    const size_t slash = name.find('/');
    return slash != std::string_view::npos && is_file_name(name.substr(0, slash)) &&
           is_file_name(name.substr(slash + 1));
}

Result<> check_inventory(const pb::Inventory& inventory) {
    if (!inventory.pod_files().empty() && !is_file_name(inventory.pod_files())) {
        return fail(EINVAL, "the version of the pod files is not a file name");
    }
    std::set<std::string_view> names;
    for (const pb::Resource& resource : inventory.resources()) {
        if (auto checked = check_resource(resource); !checked) {
            return checked.error().within("resource ", resource.name());
        }
        if (!names.insert(resource.name()).second) {
            return fail(EINVAL, "resource ", resource.name(), " is there twice");
        }
    }
    return {};
}

const pb::Resource* find_resource(const pb::Inventory& inventory, std::string_view name) {
    const auto found = std::ranges::find(inventory.resources(), name, &pb::Resource::name);
    return found == inventory.resources().end() ? nullptr : &*found;
}

const pb::Resource* find_sibling(const pb::Inventory& inventory, const pb::Resource& resource) {
    for (const pb::Resource& other : inventory.resources()) {
        if (other.pool() != resource.pool() || other.kind() == resource.kind()) continue;
        for (const pb::Offer& offer : other.offers()) {
            if (find_offer(resource, offer.address()) != nullptr) return &other;
        }
    }
    return nullptr;
}

bool offers_unit(const pb::Resource& resource, const Unit& unit) {
    const pb::Offer* offer = find_offer(resource, unit.address);
    return offer != nullptr && unit.kind == resource.kind() && unit.index < offer->units();
}

Result<std::vector<Unit>> parse_units(const Ids& ids) {
    std::vector<Unit> units;
    for (const std::string& id : ids) {
        auto unit = parse_unit(id);
        if (!unit) return unit.error();
        units.push_back(std::move(*unit));
    }
    std::ranges::sort(units);
    if (const auto repeated = std::ranges::adjacent_find(units); repeated != units.end()) {
        return fail(EINVAL, "device ID ", unit_id(*repeated), " is repeated")
            .with_fix("name each unit once");
    }
    return units;
}

Result<std::vector<Unit>> parse_listed_units(const Ids& ids, const pb::Resource& resource) {
    if (ids.empty()) return no_units();
    auto units = parse_units(ids);
    if (!units) return units;
    for (const Unit& unit : *units) {
        if (!offers_unit(resource, unit)) {
            return fail(EINVAL, "unknown device ID ", unit_id(unit), ": ", resource.name(),
                        " does not list it")
                .with_fix("if its pool has just shrunk, recreate the pod");
        }
    }
    return units;
}

bool is_of_earlier_plugin(const pb::Inventory& inventory, std::string_view resource,
                          const Ids& ids) {
    const pb::Resource* offered = find_resource(inventory, resource);
    const auto is_ours = [](const std::string& id) { return static_cast<bool>(parse_unit(id)); };
    return offered != nullptr && offered->kind() == pb::UNIT_KIND_BUNDLE && !ids.empty() &&
           std::ranges::none_of(ids, is_ours);
}

Error no_units() {
    return fail(EINVAL, "the request names no device ID").with_fix("name at least one");
}

Error no_longer_offered(const std::string& resource) {
    return fail(ENOENT, resource, " is no longer offered on this node")
        .with_fix("see verbsharectl status");
}

}  // namespace verbshare::plugin
