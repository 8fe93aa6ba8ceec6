#include "kube/dra/needs.h"

#include <algorithm>

#include "kube/dra/slices.h"

namespace verbshare::kube {
namespace {

using Allocated = k8s::ResourceClaim::Result;

// What the last parameters for that result say. All of the driver's are checked.
Result<std::optional<bool>> preload_of(const k8s::ResourceClaim::Devices& devices,
                                       const Allocated& result) {
    using google::protobuf::Value;
    constexpr const char* kFix = "the only parameter is `preload: true` or `preload: false`";
    std::optional<bool> preload;
    for (const k8s::ResourceClaim::Config& config : devices.config()) {
        if (config.opaque().driver() != kDriverName) continue;
        const Value& parameters = config.opaque().parameters();
        if (!parameters.has_struct_value())
            return fail(EINVAL, "its parameters are not a map").with_fix(kFix);
        const auto is_this = [&](const std::string& name) {
            return name == result.request() || name == request_of(result);
        };
        for (const auto& [key, value] : parameters.struct_value().fields()) {
            if (key != "preload")
                return fail(EINVAL, "unknown parameter \"", key.substr(0, 100), '"').with_fix(kFix);
            if (value.kind_case() != Value::kBoolValue)
                return fail(EINVAL, "preload is not true or false").with_fix("write one, unquoted");
            if (config.requests().empty() || std::ranges::any_of(config.requests(), is_this))
                preload = value.bool_value();
        }
    }
    return preload;
}

Result<uint32_t> count_of(const Allocated& result, pb::UnitKind kind) {
    const auto found = result.consumed_capacity().find(capacity_name(kind));
    if (found == result.consumed_capacity().end()) {
        return fail(EINVAL, "the scheduler did not count its ", capacity_name(kind))
            .with_fix("turn on its feature gate DRAConsumableCapacity, and recreate the claim");
    }
    if (const auto count = parse_quantity(found->second)) return *count;
    return fail(EINVAL, capacity_name(kind), " is ", found->second.substr(0, 100))
        .with_fix("ask for a whole number, up to ", kMaxUnitsPerDevice);
}

struct Offered {
    const pb::Resource* resource;
    std::string address;
};

Result<Offered> find_offered(const Allocated& result, pb::UnitKind kind,
                             const pb::Inventory& inventory, const std::string& node) {
    for (const pb::Resource& resource : inventory.claimable()) {
        for (const pb::Offer& offer : resource.offers()) {
            if (resource.kind() == kind && result.pool() == slice_name(node, offer.address()))
                return Offered{&resource, offer.address()};
        }
    }
    return fail(ENOENT, "this node no longer offers ", capacity_name(kind), " on ",
                result.device().substr(0, 100), " to claims")
        .with_fix("recreate the pod and its claim");
}

Result<> add_needs(std::vector<Need>& needs, const Allocated& result, std::optional<bool> preload,
                   const pb::Inventory& inventory, const std::string& node) {
    if (result.admin_access()) {
        return fail(EINVAL, "adminAccess takes no capacity, and a lease needs pages")
            .with_fix("remove adminAccess");
    }
    uint32_t total = 0;
    for (const pb::UnitKind kind : {pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR}) {
        const auto count = count_of(result, kind);
        if (!count) return count.error();
        if (*count == 0) continue;
        const auto offered = find_offered(result, kind, inventory, node);
        if (!offered) return offered.error();
        auto need = std::ranges::find_if(needs, [&](const Need& other) {
            return other.request == request_of(result) &&
                   other.resource.name() == offered->resource->name();
        });
        if (need == needs.end())
            need = needs.insert(need, {request_of(result), *offered->resource});
        if (preload) need->resource.set_preload(*preload);
        need->counts[offered->address] += *count;
        total += *count;
    }
    if (total > 0) return {};
    return fail(EINVAL, "it asks for no unit").with_fix("ask for threadDomains or vars");
}

}  // namespace

Result<std::vector<Need>> needs_of(const k8s::ResourceClaim& claim, const pb::Inventory& inventory,
                                   const std::string& node) {
    const k8s::ResourceClaim::Devices& devices = claim.status().allocation().devices();
    std::vector<Need> needs;
    for (const Allocated& result : devices.results()) {
        if (result.driver() != kDriverName) continue;
        const auto preload = preload_of(devices, result);
        if (!preload) return preload.error();
        if (auto added = add_needs(needs, result, *preload, inventory, node); !added)
            return added.error().within("request ", result.request().substr(0, 127));
    }
    if (!needs.empty()) return needs;
    return fail(ENOENT, "the claim has no device of this driver").with_fix("recreate the pod");
}

std::string request_of(const k8s::ResourceClaim::Result& result) {
    return result.request().substr(0, result.request().find('/'));
}

}  // namespace verbshare::kube
