#pragma once

#include "native/lease/exchange.h"
#include "native/preload/tally.h"

// `verbshare exec --report`.
namespace verbshare::launcher {

void begin_report(Tally& tally, const lease::HeldDevices& devices);
// On stderr, because stdout is the command's.
void print_report(const Tally& tally, const lease::HeldDevices& devices, bool json);

}  // namespace verbshare::launcher
