#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/host/files.h"

// What the simulated machine holds.
namespace verbshare::sim {

inline constexpr uint32_t kAdapterPage = 4096;
inline constexpr uint32_t kFirstVarPage = 3;  // those before it are the firmware's
inline constexpr uint32_t kMaxDevices = 1024;
inline constexpr uint32_t kMaxGids = 16;
inline constexpr uint32_t kMaxPorts = 16;

enum class Function { kPf, kVf, kSf };

struct Gid {
    std::array<uint8_t, 16> bytes{};  // all zero in an empty entry
    bool roce_v2 = false;

    bool empty() const { return bytes == decltype(bytes){}; }
};

// What a VF or SF takes from its parent unless it says otherwise.
struct Traits {
    uint32_t uars = 256;  // the BAR, in adapter pages
    uint32_t vars = 64;
    uint32_t firmware_pages = 0;  // adapter pages before the first UAR, if more than up to the VARs
    uint32_t pds = 65536;
    uint32_t page_size = kAdapterPage;  // the system's
    bool blueflame = true;
    bool devx = true;
    bool var_query = false;
    bool var_capabilities = true;  // whether a DEVX context may read them
    bool importable = true;        // as from Linux 5.9
    bool ethernet = false;
    std::vector<bool> ports_up{true};  // from port 1 on
    bool bound = true;
    int numa_node = -1;
    uint16_t vendor = 0x15b3;
    uint16_t device_id = 0x101b;
    std::string driver = "mlx5_core";
    std::string firmware = "0.0.0001";
    std::string vpd;        // a PF's vendor field, if it has one
    std::string pcie_root;  // 0000:3a, or empty if the function's own bus is a root

    // In adapter pages.
    uint32_t first_uar() const { return std::max(firmware_pages, kFirstVarPage + vars); }
    bool has_port(uint64_t number) const { return number >= 1 && number <= ports_up.size(); }
};

struct Children {
    uint32_t count = 0;
    uint32_t first_sfnum = 0;
    Traits traits;
};

// One entry of a topology: `count` PFs that are alike. What is empty gets a default.
struct Card {
    uint32_t count = 1;
    Traits traits;
    std::optional<uint32_t> address;  // domain, bus, device and function in 16, 8, 5 and 3 bits
    std::string name;
    std::string netdev;
    std::string bond;
    std::optional<std::vector<Gid>> gids;
    Children vfs;
    Children sfs;
};

struct Topology {
    bool exclusive_netns = false;
    std::vector<Card> cards;
};

// One function, with everything decided.
struct DeviceSpec : Traits {
    uint32_t index = 0;  // also its first uverbs number
    Function function = Function::kPf;
    uint32_t parent = 0;  // the PF's index
    uint32_t number = 0;  // a VF's index or an SF's sfnum
    std::string address;  // 0000:3b:00.0, or mlx5_core.sf.2
    std::string name;
    std::string netdev;
    std::string bond;
    std::string bond_peer;  // the address of the bond's other PF, which has no RDMA device
    std::vector<Gid> gids;
    uint32_t sf_pages = 0;  // of each SF's slice of this PF's BAR 2, or of this SF's
    uint32_t sf_count = 0;

    bool is_mlx5() const { return driver == "mlx5_core"; }
    uint64_t guid() const { return 0x0200000000000001 + index; }
    uint16_t lid() const { return ethernet ? 0 : index + 1; }
    uint32_t ifindex() const { return 1000 + 3 * index; }  // then the bond's, then its other PF's
    uint32_t gid_table_size() const { return ethernet ? kMaxGids : 8; }
    bool has_gid(size_t at) const { return at < gids.size() && !gids[at].empty(); }
    uint32_t uars_per_page() const { return page_size / kAdapterPage; }
};

// Whether the sizes are ones that a device can have.
Result<> check_sizes(const Traits& traits);
// Whether it can name a file in sysfs, and be an RDMA device's or a netdev's name.
bool is_valid_name(const std::string& name, size_t longest);

// PFs come first, and then each one's VFs and SFs.
Result<std::vector<DeviceSpec>> lay_out(const Topology& topology);

// A key that the file leaves out has its value from `defaults`.
Result<Topology> read_topology(const Path& file, const Traits& defaults);

}  // namespace verbshare::sim
