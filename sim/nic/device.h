#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "sim/machine/sysfs.h"
#include "sim/nic/bar.h"
#include "sim/nic/firmware.h"
#include "sim/nic/memory.h"

namespace verbshare::sim {

struct CompletionQueue;
struct QueuePair;

// The bits are those of ib_uverbs_access_flags, and one more.
enum Access : uint32_t {
    kLocalWrite = 1,
    kRemoteWrite = 2,
    kRemoteRead = 4,
    kLocalRead = 1U << 31
};

// What a memory key allows.
struct Region {
    uint32_t key;
    uint32_t pd;
    uint32_t access;
    uint64_t start;  // as work requests address it
    uint64_t length;
    std::shared_ptr<Pinned> memory;
    uint64_t offset;  // of `start` in the memory
};

struct Umem {
    std::shared_ptr<Pinned> memory;
    bool writable;
};

// One function of a NIC. The driver's objects enter themselves in its tables.
struct Device {
    explicit Device(const DeviceSpec& spec);

    bool bound() const { return bar.has_value(); }
    // Copies between `data` and the memory that a key names. False if the key does not allow it.
    bool copy(uint32_t pd, Access access, uint32_t key, uint64_t address, uint8_t* data,
              size_t size) const;

    const DeviceSpec spec;
    Binding binding;  // the last one, while unbound
    Firmware firmware;
    std::optional<Bar> bar;
    IdPool vars;
    uint8_t next_key_variant = 0;
    std::map<uint32_t, Region> regions;  // by mkey index
    std::map<uint32_t, Umem> umems;
    std::map<uint32_t, CompletionQueue*> cqs;
    std::map<uint32_t, QueuePair*> qps;
};

// Every device can reach every other of its link type.
using Fabric = std::vector<Device*>;

}  // namespace verbshare::sim
