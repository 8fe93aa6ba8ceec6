#include "native/preload/nodes.h"

#include <cstring>

#include "native/lease/clock.h"
#include "native/lease/holding.h"
#include "native/preload/complain.h"

namespace verbshare::preload {
namespace {

using lease::HeldDevice;
using lease::Holding;
using lease::now_ms;

// Listing the devices looks at each node in turn, and one wait for an absent agent is enough.
constexpr int64_t kRetryAfterMs = 250;

// No holding is ever released. Another thread may be reading one that was replaced, and if the
// program has closed its fds, those numbers are no longer ours to close.
std::atomic<const Holding*> current = nullptr;
std::atomic<int64_t> retry_at_ms = 0;

const HeldDevice* device_at(const Holding& holding, const char* node) {
    for (uint32_t index = 0; index < holding.devices().size(); ++index) {
        const HeldDevice& device = holding.devices()[index];
        if (strcmp(device.header().node.data(), node) == 0) return &device;
    }
    return nullptr;
}

Result<> check_devices(const Holding& holding) {
    for (uint32_t index = 0; index < holding.devices().size(); ++index) {
        if (auto alive = holding.devices()[index].check(); !alive) return alive;
    }
    return {};
}

bool is_intact(const Holding* holding) {
    const lease::ProcessLock lock;
    return holding != nullptr && holding->intact();
}

// Null if the lease cannot be had, and the user has been told why.
const Holding* replace_holding(const Holding* old) {
    if (now_ms() < retry_at_ms) return nullptr;
    auto opened = Holding::open();
    const Result<> usable = opened ? check_devices(**opened) : opened.error();
    if (!usable) {
        complain_once(usable.error().message.view());
        retry_at_ms = now_ms() + kRetryAfterMs;
        return nullptr;
    }
    return current.compare_exchange_strong(old, opened->get()) ? opened->release() : old;
}

// After a reset the agent has a fresh lease, and the device may be at another node.
[[gnu::noinline]] const HeldDevice* find_device(const char* node) {
    const lease::Uncancellable uncancellable;
    const int errno_before = errno;
    const Holding* holding = current;
    const HeldDevice* device = holding != nullptr ? device_at(*holding, node) : nullptr;
    if (!is_intact(holding) || !(device != nullptr ? device->check() : check_devices(*holding))) {
        holding = replace_holding(holding);
        device = holding != nullptr ? device_at(*holding, node) : nullptr;
    }
    errno = device != nullptr ? errno_before : ENOENT;
    return device;
}

}  // namespace

int open_node(const char* node, int flags) {
    const HeldDevice* device = find_device(node);
    if (device == nullptr) return -1;
    return fcntl(device->uverbs.get(), (flags & O_CLOEXEC) != 0 ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
}

int stat_node(const char* node, struct stat* status) {
    const HeldDevice* device = find_device(node);
    return device != nullptr ? fstat(device->uverbs.get(), status) : -1;
}

}  // namespace verbshare::preload
