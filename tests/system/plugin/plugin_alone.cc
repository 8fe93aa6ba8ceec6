#include "tests/system/plugin/plugin_alone.h"

#include "proto/unit.h"

namespace verbshare::test {

pb::Inventory inventory_of(int devices, uint32_t td_units, uint32_t var_units,
                           pb::Placement placement) {
    pb::Inventory inventory;
    for (const pb::UnitKind kind : {pb::UNIT_KIND_TD, pb::UNIT_KIND_VAR}) {
        const uint32_t units = kind == pb::UNIT_KIND_TD ? td_units : var_units;
        if (units == 0) continue;
        pb::Resource& resource = *inventory.add_resources();
        resource.set_name(kind == pb::UNIT_KIND_TD ? kTd : kVar);
        resource.set_pool("mlx5");
        resource.set_kind(kind);
        resource.set_placement(placement);
        for (int device = 0; device < devices; ++device) {
            pb::Offer& offer = *resource.add_offers();
            offer.set_address("0000:0" + std::to_string(device) + ":00.0");
            offer.set_node("uverbs" + std::to_string(device));
            offer.set_units(units);
            offer.set_numa_node(-1);
        }
    }
    return inventory;
}

std::set<std::string> devices_of(const Container& container) {
    std::set<std::string> devices;
    for (const auto& [resource, ids] : container.ids) {
        for (const std::string& id : ids) {
            devices.insert(must(parse_unit(id)).address);
        }
    }
    return devices;
}

pb::GrantRecord PluginAlone::record_of(const v1beta1::ContainerAllocateResponse& edits) {
    pb::GrantRecord record;
    must(read_state(Path(edits.mounts(0).host_path()) / kGrantRecordFile, record));
    return record;
}

std::vector<std::string> PluginAlone::sockets() {
    std::vector<std::string> names = list_directory(kubelet.device_plugin_dir());
    std::erase(names, "kubelet.sock");
    std::erase(names, "kubelet_internal_checkpoint");
    return names;
}

}  // namespace verbshare::test
