#include "sim/nic/device.h"

namespace verbshare::sim {

Device::Device(const DeviceSpec& spec)
    : spec(spec),
      binding{spec.name, spec.index, spec.ports_up},
      nic(*this),
      firmware(spec, nic),
      vars(0, spec.vars) {
    nic.port = {binding.any_port_up(), spec.ethernet, spec.lid()};
    for (const Gid& gid : spec.gids) {
        nic.port.addresses.push_back({gid.bytes, gid.roce_v2});
    }
}

void Device::set_port(uint32_t number, bool up) {
    binding.ports_up[number - 1] = up;
    nic.port.up = binding.any_port_up();
}

// Queues end before their device is unbound.
uint8_t* Device::doorbell_page(uint32_t page) {
    return bar.value().page(page);
}

void Device::report(const model::Event& event) {
    Kind kind = Kind::kQp;
    if (event.type == model::Event::kCompletion || event.type == model::Event::kCqOverrun) {
        kind = Kind::kCq;
    }
    if (event.type == model::Event::kRmpLimit) kind = Kind::kRmp;
    const ResourcePtr resource = firmware.find(kind, event.number, nullptr);
    if (resource && resource->on_event) resource->on_event(event);
}

}  // namespace verbshare::sim
