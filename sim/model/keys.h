#pragma once

#include <map>

#include "sim/model/commands.h"
#include "sim/model/memory.h"

namespace verbshare::sim::model {

enum class Access { kLocalRead, kLocalWrite, kRemoteRead, kRemoteWrite, kAtomicRead, kAtomicWrite };

// On whose behalf a key is used.
struct KeyUser {
    uint32_t pd;
    uint32_t qp;
};

struct Mkey {
    Bytes context;  // in a command's layout
    Window memory;  // what its first byte names, unless it is indirect
    Bytes list;     // of an indirect key: ranges under other keys
};

// A NIC's memory keys: what each names, and who may do what with it.
class Keys {
public:
    // Copies between `data` and what a key names. False if the key does not allow it.
    bool copy(KeyUser user, Access access, uint32_t key, uint64_t address,
              std::span<uint8_t> data) const;
    // Runs a UMR (user-mode memory registration) request, given from its second segment on. That is
    // how windows are bound and a region's rights are changed. The kernel may change any key.
    bool reconfigure(KeyUser user, bool by_kernel, uint32_t key, View request);
    // For a send with invalidate.
    bool invalidate(KeyUser user, uint32_t key);

    std::map<uint32_t, Mkey> by_index;

private:
    struct Transfer {
        KeyUser user;
        Access access;
        int depth;
    };

    const Mkey* find_valid(KeyUser user, uint32_t key) const;
    bool copy(Transfer transfer, uint32_t key, uint64_t address, std::span<uint8_t> data) const;
    bool copy_through(Transfer transfer, const Mkey& key, uint64_t offset,
                      std::span<uint8_t> data) const;
};

}  // namespace verbshare::sim::model
