#pragma once

#include <optional>
#include <string>

#include "base/host/files.h"

// What kind of card a PCI function is a part of.
namespace verbshare {

// Such as ConnectX-7, or the ID itself if it is not known. `device_id` is of a Mellanox function.
std::string model_name(const std::string& device_id);

// Whether it is one of the ConnectX functions through which an HGX board's NVSwitches are managed.
// They have a NIC's IDs, and lead to no other node. nullopt if that could not be read. The card
// answers a word at a time, so this is slow, but the kernel gives up on one that hangs.
std::optional<bool> is_nvswitch_bridge(const Path& function);

}  // namespace verbshare
