#include "agent/devices/port_states.h"

namespace verbshare {

PortStates::PortStates(EventLoop& loop, Path sysfs, std::function<void()> changed)
    : loop_(loop), sysfs_(std::move(sysfs)), changed_(std::move(changed)) {}

void PortStates::read(std::vector<DeviceInfo> devices) {
    if (std::exchange(reading_, true)) return;
    if (!tried_) {
        patience_ = loop_.after(std::chrono::seconds(1), [this] {
            tried_ = true;
            changed_();
        });
    }
    reader_.post([this, devices = std::move(devices)] {
        std::set<std::string> active;
        for (const DeviceInfo& device : devices) {
            if (!read_active_ports(sysfs_, device).empty()) active.insert(device.address);
        }
        loop_.post([this, active = std::move(active)] { take(active); });
    });
}

void PortStates::take(std::set<std::string> active) {
    reading_ = false;
    patience_.reset();
    if (std::exchange(tried_, true) && active == active_) return;
    active_ = std::move(active);
    changed_();
}

}  // namespace verbshare
