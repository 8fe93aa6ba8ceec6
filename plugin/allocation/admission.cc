#include "plugin/allocation/admission.h"

#include <algorithm>

#include "base/host/file_id.h"

namespace verbshare::plugin {

void Admission::note_allocated(const std::string& resource, const std::vector<Unit>& units) {
    const std::lock_guard lock(mutex_);
    if (!is_same_container(resource)) {
        devices_.clear();
        auto opened = open_file(checkpoint_path_.c_str(), O_PATH);
        checkpoint_ = opened ? std::move(*opened) : Fd();
    }
    std::set<std::string>& devices = devices_[resource];
    for (const Unit& unit : units) {
        devices.insert(unit.address);
    }
}

std::set<std::string> Admission::devices_of(const std::string& sibling,
                                            const std::string& resource) const {
    const std::lock_guard lock(mutex_);
    if (!devices_.contains(sibling) || !is_same_container(resource)) return {};
    return devices_.at(sibling);
}

// A container asks for each resource once. That tells it from one whose admission failed, after
// which the kubelet writes nothing.
bool Admission::is_same_container(const std::string& resource) const {
    return !devices_.contains(resource) && is_same_file(checkpoint_, checkpoint_path_);
}

SiblingHints sibling_hints(const pb::Resource& sibling, const std::set<std::string>& devices,
                           const GrantTracker::Usage& usage) {
    // Nothing tells how many it will ask for. Always to take the device with the most room would
    // turn pack into spread, so room counts only up to a likely request. TD requests vary widely,
    // and VAR requests do not.
    uint32_t enough = std::max<uint32_t>(usage.largest_grant, 1);
    for (const pb::Offer& offer : sibling.offers()) {
        if (sibling.kind() == pb::UNIT_KIND_TD) enough = std::max(enough, offer.units() / 2);
    }
    SiblingHints hints{.devices = devices.empty() ? usage.reusable_on : devices};
    for (const auto& [address, free] : usage.free) {
        hints.room[address] = std::min(free, enough);
    }
    return hints;
}

}  // namespace verbshare::plugin
