#include "sim/model/network.h"

#include <algorithm>

#include "sim/model/commands.h"

namespace verbshare::sim::model {
namespace {

constexpr uint8_t kUdp = 17;
constexpr size_t kUdpHeader = 8;

bool is_ipv4(const Gid& gid) {
    return get(gid, {0, 64}) == 0 && get(gid, {64, 32}) == 0xffff;
}

// A GRH has the layout of an IPv6 header.
void write_grh(std::span<uint8_t> header, const Gid& source, const Route& route, size_t length,
               uint8_t next_header) {
    set(header, {0, 4}, 6);
    set(header, {4, 8}, route.traffic_class);
    set(header, {12, 20}, route.flow_label);
    set(header, bytes_at(4, 2), length);
    header[6] = next_header;
    header[7] = route.hop_limit;
    set_bytes(header, bytes_at(8, 16), source);
    set_bytes(header, bytes_at(24, 16), route.gid);
}

// Receivers tell it from a GRH by its checksum.
void write_ipv4(std::span<uint8_t> header, const Gid& source, const Route& route, size_t length) {
    constexpr Field kMappedAddress = bytes_at(12, 4);
    header[0] = 0x45;
    header[1] = route.traffic_class;
    set(header, bytes_at(2, 2), header.size() + length);
    header[6] = 0x40;  // do not fragment
    header[8] = route.hop_limit;
    header[9] = kUdp;
    set(header, bytes_at(12, 4), get(source, kMappedAddress));
    set(header, bytes_at(16, 4), get(route.gid, kMappedAddress));
    uint32_t sum = 0;
    for (size_t at = 0; at < header.size(); at += 2) {
        sum += get(header, bytes_at(at, 2));
        sum = (sum & 0xffff) + (sum >> 16);
    }
    set(header, bytes_at(10, 2), ~sum);
}

}  // namespace

Gid gid_at(View bytes, Field field) {
    Gid gid{};
    std::ranges::copy(get_bytes(bytes, field), gid.begin());
    return gid;
}

Route Route::of_connection(View context) {
    Route route;
    route.lid = get(context, qp::kRemoteLid);
    route.gid = gid_at(context, qp::kRemoteGid);
    route.service_level = get(context, qp::kServiceLevel);
    return route;
}

// As struct mlx5_wqe_av.
Route Route::of_datagram(View vector) {
    Route route;
    route.service_level = get(vector, bytes_at(12, 1)[{4, 4}]);
    route.lid = get(vector, bytes_at(14, 2));
    route.traffic_class = get(vector, bytes_at(26, 1));
    route.hop_limit = get(vector, bytes_at(27, 1));
    route.global = is_set(vector, bytes_at(28, 4)[{1, 1}]);
    route.source_index = get(vector, bytes_at(28, 4)[{4, 8}]);
    route.flow_label = get(vector, bytes_at(28, 4)[{12, 20}]);
    route.gid = gid_at(vector, bytes_at(32, 16));
    return route;
}

bool linked(const Port& from, const Port& to) {
    return from.up && to.up && from.ethernet == to.ethernet;
}

bool Route::leads(const Port& from, const Port& to) const {
    if (!linked(from, to)) return false;
    if (!to.ethernet) return lid == to.lid;
    return gid != Gid{} &&
           std::ranges::find(to.addresses, gid, &Address::gid) != to.addresses.end();
}

std::optional<NetworkHeader> header_for(const Port& from, const Route& route, size_t payload,
                                        bool has_immediate) {
    constexpr uint8_t kInfinibandTransport = 0x1b;
    constexpr size_t kTransportHeaders = 12 + 8;
    constexpr size_t kChecksum = 4;
    if (!from.ethernet && !route.global) return std::nullopt;
    const Address source =
        route.source_index < from.addresses.size() ? from.addresses[route.source_index] : Address{};
    const size_t length =
        kTransportHeaders + (has_immediate ? 4 : 0) + (payload + 3) / 4 * 4 + kChecksum;
    NetworkHeader header;
    if (!source.roce_v2) {
        write_grh(header.bytes, source.gid, route, length, kInfinibandTransport);
    } else if (is_ipv4(source.gid)) {
        header.kind = NetworkHeader::kIpv4;
        write_ipv4(std::span(header.bytes).last(20), source.gid, route, kUdpHeader + length);
    } else {
        header.kind = NetworkHeader::kIpv6;
        write_grh(header.bytes, source.gid, route, kUdpHeader + length, kUdp);
    }
    return header;
}

}  // namespace verbshare::sim::model
