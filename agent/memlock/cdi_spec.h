#pragma once

#include <cstdint>
#include <string>

#include "base/host/files.h"

// The Container Device Interface (CDI) lets a plugin or a DRA driver name a "device" that the
// container runtime looks up in spec files. There is one here for each limit, and it adds the hook.
namespace verbshare::cdi {

// Such as verbshare/memlock=268435456. The kubelet keeps it for as long as the pod lasts.
std::string device_name(uint64_t limit);
std::string spec_file_name(uint64_t limit);
// Both paths are the node's.
std::string spec_text(uint64_t limit, const Path& hook, const Path& outcome_file);

}  // namespace verbshare::cdi
