#pragma once

#include "agent/devices/device.h"

namespace verbshare {

// The free units that a short stock cannot back. A granted unit is never among them, because the
// kubelet would count it twice.
UnitSet unbacked_units(const Capacity& capacity, bool blueflame, const LeaseReport& report,
                       const UnitSet& granted);

struct Health {
    pb::Fault fault;  // with no reason if there is none, and with no age
    UnitSet unhealthy;
};

Health assess(const Device& device, const UnitSet& granted);

// Why no lease can be made on the device, if waiting a moment would not help.
Result<> check_usable(const Device& device);

}  // namespace verbshare
