#include "plugin/owners.h"

#include <algorithm>

namespace verbshare::plugin {
namespace {

std::map<std::string, std::vector<Unit>> units_of(const v1::Container& container) {
    std::map<std::string, std::vector<Unit>> by_resource;
    for (const v1::Devices& devices : container.devices()) {
        for (const std::string& id : devices.ids()) {
            auto unit = parse_unit(id);
            if (unit && devices.resource().ends_with(kind_name(unit->kind))) {
                by_resource[devices.resource()].push_back(std::move(*unit));
            }
        }
    }
    for (auto& [resource, units] : by_resource) {
        std::ranges::sort(units);
        units.erase(std::unique(units.begin(), units.end()), units.end());
    }
    return by_resource;
}

}  // namespace

std::vector<Owner> owners_in(const v1::PodList& pods) {
    std::vector<Owner> owners;
    for (const v1::Pod& pod : pods.pods()) {
        for (const v1::Container& container : pod.containers()) {
            Owner owner{.units = units_of(container)};
            if (owner.units.empty()) continue;
            owner.container.set_namespace_(pod.namespace_());
            owner.container.set_pod(pod.name());
            owner.container.set_name(container.name());
            owners.push_back(std::move(owner));
        }
    }
    return owners;
}

const Owner* find_owner(const Owners& owners, const std::string& resource,
                        const std::vector<Unit>& units) {
    for (const Owner& owner : owners.containers) {
        const auto found = owner.units.find(resource);
        if (found != owner.units.end() && found->second == units) return &owner;
    }
    return nullptr;
}

pb::Request owners_request(const Owners& owners) {
    pb::Request request;
    request.mutable_owners()->set_listed_unix_nanos(owners.listed_unix_nanos);
    for (const Owner& owner : owners.containers) {
        pb::OwnersRequest::Owner& entry = *request.mutable_owners()->add_owners();
        *entry.mutable_container() = owner.container;
        for (const auto& [resource, units] : owner.units) {
            for (const Unit& unit : units) {
                entry.add_units(unit_id(unit));
            }
        }
    }
    return request;
}

std::string display_name(const pb::Container& container) {
    return container.namespace_() + "/" + container.pod() + "/" + container.name();
}

}  // namespace verbshare::plugin
