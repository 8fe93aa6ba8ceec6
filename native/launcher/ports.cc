#include "native/launcher/ports.h"

#include <ifaddrs.h>

#include <climits>
#include <cstring>

#include "base/fd.h"

namespace verbshare::launcher {
namespace {

in6_addr as_ipv6(const ibv_gid& gid) {
    in6_addr address{};
    memcpy(&address, gid.raw, sizeof address);
    return address;
}

bool is_ipv4(const Gid& gid) {
    const in6_addr address = as_ipv6(gid.entry.gid);
    return gid.entry.gid_type != IBV_GID_TYPE_IB && IN6_IS_ADDR_V4MAPPED(&address);
}

bool has_address(const ifaddrs& interface, const ibv_gid& gid) {
    const in6_addr wanted = as_ipv6(gid);
    const sockaddr* address = interface.ifa_addr;
    if (address == nullptr) return false;
    if (address->sa_family == AF_INET6) {
        return IN6_ARE_ADDR_EQUAL(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr,
                                  &wanted);
    }
    return address->sa_family == AF_INET && IN6_IS_ADDR_V4MAPPED(&wanted) &&
           reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr == wanted.s6_addr32[3];
}

void mark_own(std::span<Gid> gids) {
    ifaddrs* interfaces = nullptr;
    if (getifaddrs(&interfaces) != 0) return;
    for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
        for (Gid& gid : gids) {
            gid.own = gid.own || has_address(*each, gid.entry.gid);
        }
    }
    freeifaddrs(interfaces);
}

// Verbs list every GID. In sysfs, NVIDIA's driver shows zeros for exactly those that it would
// refuse this process: both follow its rdma_check_gid_user_access.
bool is_refused(const ibv_device& device, const ibv_gid_entry& entry) {
    constexpr std::string_view kZeros = "0000:0000:0000:0000:0000:0000:0000:0000";
    const Text<PATH_MAX> path(device.ibdev_path, "/ports/", entry.port_num, "/gids/",
                              entry.gid_index);
    const auto file = open_file(path.c_str(), O_RDONLY);
    std::array<char, kZeros.size()> shown{};
    return file && read(file->get(), shown.data(), shown.size()) > 0 &&
           std::string_view(shown.data(), shown.size()) == kZeros;
}

int merit(const Gid& gid) {
    if (gid.refused) return -1;
    return (gid.routable() ? 8 : 0) + (gid.own ? 4 : 0) +
           (gid.entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 0) + (is_ipv4(gid) ? 1 : 0);
}

Error query_failure(ibv_context* context, const char* verb, int code) {
    return fail(code, verb, " on ", context->device->name, ": ", describe_errno(code))
        .with_fix("run verbsharectl doctor on the node");
}

}  // namespace

Text<INET6_ADDRSTRLEN> Gid::address() const {
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (is_ipv4(*this)) {
        inet_ntop(AF_INET, &entry.gid.raw[sizeof(in6_addr) - sizeof(in_addr)], text.data(),
                  text.size());
    } else {
        inet_ntop(AF_INET6, entry.gid.raw, text.data(), text.size());
    }
    return Text<INET6_ADDRSTRLEN>(text.data());
}

const char* Gid::type() const {
    if (entry.gid_type == IBV_GID_TYPE_ROCE_V2) return "RoCE v2";
    return entry.gid_type == IBV_GID_TYPE_ROCE_V1 ? "RoCE v1" : "InfiniBand";
}

bool Gid::routable() const {
    const in6_addr address = as_ipv6(entry.gid);
    return !IN6_IS_ADDR_LINKLOCAL(&address);
}

Result<Port> Port::query(ibv_context* context, uint8_t number) {
    Port port;
    port.number_ = number;
    if (const int code = ibv_query_port(context, number, &port.attributes_); code != 0) {
        return query_failure(context, "ibv_query_port", code);
    }
    const int length = std::min<int>(port.attributes_.gid_tbl_len, port.gids_.size());
    for (int index = 0; index < length; ++index) {
        ibv_gid_entry entry{};
        const int code = ibv_query_gid_ex(context, number, index, &entry, 0);
        if (code == ENODATA) continue;
        if (code != 0) return query_failure(context, "ibv_query_gid_ex", code);
        // An InfiniBand table's unused entries have the subnet's prefix, and no GUID.
        if (!port.roce() && entry.gid.global.interface_id == 0) continue;
        port.gids_[port.gid_count_++] = {
            .entry = entry, .refused = port.roce() && is_refused(*context->device, entry)};
    }
    if (port.roce()) mark_own({port.gids_.data(), port.gid_count_});
    return port;
}

const char* Port::state() const {
    switch (attributes_.state) {
        case IBV_PORT_ACTIVE:
            return "active";
        case IBV_PORT_INIT:
            return "initializing";
        case IBV_PORT_ARMED:
            return "armed";
        default:
            return "down";
    }
}

const Gid* Port::best_gid() const {
    const auto all = gids();
    const auto best = std::ranges::max_element(all, {}, merit);
    return best == all.end() || best->refused ? nullptr : &*best;
}

bool Port::needs_secondary_network() const {
    const Gid* best = best_gid();
    return std::ranges::any_of(gids(), &Gid::refused) && (best == nullptr || !best->routable());
}

Result<uint8_t> count_ports(ibv_context* context) {
    ibv_device_attr attributes{};
    const int code = ibv_query_device(context, &attributes);
    if (code != 0) return query_failure(context, "ibv_query_device", code);
    return attributes.phys_port_cnt;
}

}  // namespace verbshare::launcher
