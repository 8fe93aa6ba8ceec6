#pragma once

#include "native/lease/exchange.h"
#include "native/preload/peak_usage.h"

// `verbshare exec --report`.
namespace verbshare::launcher {

void begin_report(PeakUsage& usage, const lease::HeldDevices& devices);
// On stderr, because stdout is the command's.
void print_report(const PeakUsage& usage, const lease::HeldDevices& devices, bool json);

}  // namespace verbshare::launcher
