#pragma once

#include "sim/machine/topology.h"
#include "sim/model/bits.h"

namespace verbshare::sim {

inline constexpr uint32_t kLogMaxObjects = 16;
inline constexpr uint32_t kLogBlueFlameSize = 9;

inline constexpr uint32_t kVdpaEmulation = 0x13;  // the type of capability that describes VARs

// Fills in QUERY_HCA_CAP's data for a type of capability. Unknown types read as zeros.
void describe_capabilities(const DeviceSpec& spec, uint32_t type, std::span<uint8_t> data);
// The same for QUERY_HCA_VPORT_CONTEXT.
void describe_port(const DeviceSpec& spec, bool up, std::span<uint8_t> data);

}  // namespace verbshare::sim
