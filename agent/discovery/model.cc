#include "agent/discovery/model.h"

#include <map>

#include "agent/discovery/sysfs.h"

namespace verbshare {

// The IDs are those of the kernel's mlx5_core_pci_table. From ConnectX-6 Dx on, all VFs have 101e.
std::string model_name(const std::string& device_id) {
    static const std::map<std::string_view, const char*> kModels{
        {"1013", "ConnectX-4"},    {"1014", "ConnectX-4"},    {"1015", "ConnectX-4 Lx"},
        {"1016", "ConnectX-4 Lx"}, {"1017", "ConnectX-5"},    {"1018", "ConnectX-5"},
        {"1019", "ConnectX-5 Ex"}, {"101a", "ConnectX-5 Ex"}, {"101b", "ConnectX-6"},
        {"101c", "ConnectX-6"},    {"101d", "ConnectX-6 Dx"}, {"101e", "ConnectX VF"},
        {"101f", "ConnectX-6 Lx"}, {"1021", "ConnectX-7"},    {"1023", "ConnectX-8"},
        {"1025", "ConnectX-9"},    {"1027", "ConnectX-10"},   {"a2d2", "BlueField"},
        {"a2d3", "BlueField"},     {"a2d6", "BlueField-2"},   {"a2dc", "BlueField-3"},
        {"a2df", "BlueField-4"}};
    const auto known = kModels.find(device_id);
    return known != kModels.end() ? known->second : device_id;
}

// Only some of a bridge's functions have the mark in their Vital Product Data (VPD), so all of its
// slot's are read.
std::optional<bool> is_nvswitch_bridge(const Path& function) {
    constexpr size_t kMaxVpdSize = 32 << 10;
    bool all_read = true;
    for (char number = '0'; number <= '7'; ++number) {
        const Path sibling = Path(function).replace_extension(std::string(1, number));
        if (sysfs::present(sibling / "physfn")) continue;
        const auto vpd = read_file(sibling / "vpd", kMaxVpdSize);
        if (vpd && vpd->find("SMDL=SW_MNG") != std::string::npos) return true;
        all_read = all_read && (vpd || vpd.code() == ENOENT);
    }
    return all_read ? std::optional(false) : std::nullopt;
}

}  // namespace verbshare
