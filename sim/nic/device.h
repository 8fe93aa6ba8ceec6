#pragma once

#include <optional>

#include "sim/machine/sysfs.h"
#include "sim/model/nic.h"
#include "sim/nic/bar.h"
#include "sim/nic/firmware.h"

namespace verbshare::sim {

// One function of a NIC.
struct Device : model::Host {
    explicit Device(const DeviceSpec& spec);

    bool bound() const { return bar.has_value(); }
    // The model has one link, which carries data while any port is up.
    void set_port(uint32_t number, bool up);

    uint8_t* doorbell_page(uint32_t page) override;
    void report(const model::Event& event) override;

    const DeviceSpec spec;
    Binding binding;  // the last one, while unbound
    model::Nic nic;
    Firmware firmware;
    std::optional<Bar> bar;
    IdPool vars;
    uint8_t next_key_variant = 0;
};

}  // namespace verbshare::sim
