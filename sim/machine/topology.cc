#include "sim/machine/topology.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <set>

namespace verbshare::sim {
namespace {

constexpr uint32_t kFirstAddress = 0x10 << 3;  // 0000:00:10.0
constexpr uint32_t kNextSlot = 1 << 3;
constexpr uint32_t kNextBus = 1 << 8;
constexpr uint32_t kFirstAuxiliaryId = 2;

std::string format_address(uint32_t address) {
    std::array<char, 16> text{};
    snprintf(text.data(), text.size(), "%04x:%02x:%02x.%x", address >> 16, address >> 8 & 0xff,
             address >> 3 & 0x1f, address & 7);
    return text.data();
}

std::vector<Gid> default_gids(const DeviceSpec& device) {
    Gid link_local{{0xfe, 0x80}};
    for (size_t i = 0; i < 8; ++i) {
        link_local.bytes[15 - i] = device.guid() >> (8 * i);
    }
    if (!device.ethernet) return {link_local};
    // 198.18.0.0/15 is set aside for tests of network devices.
    const Gid ipv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 198, 18, link_local.bytes[14],
                    link_local.bytes[15]}};
    return {link_local, {link_local.bytes, true}, ipv4, {ipv4.bytes, true}};
}

class Layout {
public:
    Result<std::vector<DeviceSpec>> build(const Topology& topology) {
        for (const Card& card : topology.cards) {
            if (card.address) reserve_addresses(card, *card.address);
            if (!card.name.empty()) claim("the name ", card.name);
            if (!card.netdev.empty()) claim("the netdev ", card.netdev);
            if (!card.bond.empty()) claim("the netdev ", card.bond);
        }
        std::vector<std::pair<const Card*, uint32_t>> pfs;
        for (const Card& card : topology.cards) {
            for (uint32_t i = 0; i < card.count; ++i) {
                pfs.emplace_back(&card, add_pf(card, i));
            }
        }
        for (uint32_t index = 0; index < pfs.size(); ++index) {
            add_vfs(index, pfs[index].second, pfs[index].first->vfs);
            add_sfs(index, pfs[index].first->sfs);
        }
        if (!repeated_.empty()) return fail(EINVAL, repeated_, " is used twice");
        return std::move(devices_);
    }

private:
    void claim(const std::string& kind, const std::string& value) {
        if (!taken_.insert(kind + value).second) repeated_ = kind + value;
    }

    void reserve_addresses(const Card& card, uint32_t first) {
        for (uint32_t i = 0; i < card.count; ++i) {
            claim("the address ", format_address(first + i * kNextBus));
            if (!card.bond.empty()) claim("the address ", format_address(first + 1));
        }
    }

    uint32_t free_address(uint32_t address, uint32_t step) {
        while (!taken_.insert("the address " + format_address(address)).second) {
            address += step;
        }
        return address;
    }

    std::string free_name(const std::string& kind, const std::string& stem) {
        for (uint32_t number = 0;; ++number) {
            std::string name = stem + std::to_string(number);
            if (taken_.insert(kind + name).second) return name;
        }
    }

    DeviceSpec& add(const Traits& traits, std::string address, const std::string& name = "",
                    const std::string& netdev = "") {
        DeviceSpec device{traits};
        device.index = devices_.size();
        device.address = std::move(address);
        const std::string stem = device.is_mlx5() ? "mlx5_" : "rdma";
        device.name = name.empty() ? free_name("the name ", stem) : name;
        device.netdev =
            netdev.empty() ? free_name("the netdev ", traits.ethernet ? "eth" : "ib") : netdev;
        device.gids = default_gids(device);
        return devices_.emplace_back(std::move(device));
    }

    uint32_t add_pf(const Card& card, uint32_t copy) {
        const uint32_t address =
            card.address ? *card.address + copy * kNextBus : free_address(kFirstAddress, kNextSlot);
        const bool bonded = !card.bond.empty();
        const std::string name =
            bonded && card.name.empty() ? free_name("the name ", "mlx5_bond_") : card.name;
        DeviceSpec& pf = add(card.traits, format_address(address), name, card.netdev);
        pf.bond = card.bond;
        if (bonded) {
            pf.bond_peer =
                format_address(card.address ? address + 1 : free_address(address + 1, 1));
            claim("the netdev ", pf.netdev + "b");
        }
        if (card.gids) pf.gids = *card.gids;
        pf.sf_count = card.sfs.count;
        if (card.sfs.count > 0) pf.sf_pages = card.sfs.traits.uars;
        return address;
    }

    void add_vfs(uint32_t parent, uint32_t parent_address, const Children& vfs) {
        uint32_t address = parent_address + 2;
        for (uint32_t i = 0; i < vfs.count; ++i) {
            address = free_address(address, 1);
            DeviceSpec& vf = add(vfs.traits, format_address(address));
            vf.function = Function::kVf;
            vf.parent = parent;
            vf.number = i;
        }
    }

    void add_sfs(uint32_t parent, const Children& sfs) {
        for (uint32_t i = 0; i < sfs.count; ++i) {
            DeviceSpec& sf = add(sfs.traits, "mlx5_core.sf." + std::to_string(auxiliary_id_++));
            sf.function = Function::kSf;
            sf.parent = parent;
            sf.number = sfs.first_sfnum + i;
            sf.sf_pages = sf.uars;
        }
    }

    std::vector<DeviceSpec> devices_;
    std::set<std::string> taken_;
    std::string repeated_;
    uint32_t auxiliary_id_ = kFirstAuxiliaryId;
};

}  // namespace

Result<> check_sizes(const Traits& traits) {
    if (traits.uars < 8 || traits.uars > 65536 || !std::has_single_bit(traits.uars)) {
        return fail(EINVAL, "uars must be a power of two from 8 to 65536: it is the size of a BAR");
    }
    if (traits.vars > 4096 || (traits.vars != 0 && !std::has_single_bit(traits.vars))) {
        return fail(EINVAL, "vars must be 0 or a power of two up to 4096: the device reports its ",
                    "logarithm");
    }
    if (traits.uars < kFirstVarPage + traits.vars + 4 * (traits.page_size / kAdapterPage)) {
        return fail(EINVAL, "uars of ", traits.uars, " has no room for 3 reserved pages, ",
                    traits.vars, " VARs and 4 UARs of ", traits.page_size, " bytes")
            .with_fix("lower vars or raise uars");
    }
    if (traits.uars < traits.first_uar() + 4 * (traits.page_size / kAdapterPage)) {
        return fail(EINVAL, "firmwarePages of ", traits.firmware_pages,
                    " leaves no room for 4 UARs")
            .with_fix("lower it or raise uars");
    }
    return {};
}

bool is_valid_name(const std::string& name, size_t longest) {
    return !name.empty() && name.size() <= longest && name[0] != '.' &&
           std::ranges::all_of(name, [](unsigned char c) {
               return isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
           });
}

Result<std::vector<DeviceSpec>> lay_out(const Topology& topology) {
    uint64_t total = 0;
    for (const Card& card : topology.cards) {
        total += uint64_t{card.count} * (1 + card.vfs.count + card.sfs.count);
    }
    if (total > kMaxDevices) {
        return fail(EINVAL, "the topology has ", total, " devices")
            .with_fix("the limit is ", kMaxDevices);
    }
    return Layout().build(topology);
}

}  // namespace verbshare::sim
