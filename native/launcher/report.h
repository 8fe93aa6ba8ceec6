#pragma once

#include "native/lease/exchange.h"
#include "native/lease/peak_usage.h"

// `verbshare exec --report`.
namespace verbshare::launcher {

void begin_report(lease::PeakUsage& usage, const lease::HeldDevices& devices);
// On stderr, because stdout is the command's.
void print_report(const lease::PeakUsage& usage, const lease::HeldDevices& devices, bool json);

}  // namespace verbshare::launcher
