#include "sim/nic/device.h"

namespace verbshare::sim {

Device::Device(const DeviceSpec& spec)
    : spec(spec),
      binding{spec.name, spec.index, spec.port_up},
      firmware(spec),
      vars(0, spec.vars) {}

bool Device::copy(uint32_t pd, Access access, uint32_t key, uint64_t address, uint8_t* data,
                  size_t size) const {
    if (size == 0) return true;  // an empty access needs no key
    const auto found = regions.find(key >> 8);
    if (found == regions.end()) return false;
    const Region& region = found->second;
    const uint64_t offset = address - region.start;
    if (region.key != key || region.pd != pd || (region.access & access) == 0 ||
        offset > region.length || size > region.length - offset) {
        return false;
    }
    if (access == kLocalRead || access == kRemoteRead) {
        return region.memory->read(region.offset + offset, data, size);
    }
    region.memory->write(region.offset + offset, data, size);
    return true;
}

}  // namespace verbshare::sim
