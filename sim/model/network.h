#pragma once

#include <array>
#include <optional>

#include "sim/model/bits.h"

// Where a packet goes, and the network header that it arrives with.
namespace verbshare::sim::model {

using Gid = std::array<uint8_t, 16>;

struct Address {
    Gid gid{};  // all zero in an empty entry
    bool roce_v2 = false;
};

struct Port {
    bool up = false;
    bool ethernet = false;
    uint16_t lid = 0;
    std::vector<Address> addresses;  // the GID table
};

struct Route {
    // From a connected QP's context, and from the address vector of a datagram's request.
    static Route of_connection(View context);
    static Route of_datagram(View vector);

    // InfiniBand goes by LID, and RoCE by GID.
    bool leads(const Port& from, const Port& to) const;

    uint16_t lid = 0;
    Gid gid{};
    bool global = false;
    uint8_t source_index = 0;
    uint8_t service_level = 0;
    uint8_t traffic_class = 0;
    uint8_t hop_limit = 0;
    uint32_t flow_label = 0;
};

// Whether anything can pass between them.
bool linked(const Port& from, const Port& to);

// What goes in front of a datagram in its receive buffer.
struct NetworkHeader {
    static constexpr size_t kSize = 40;
    // As a completion reports it on RoCE.
    enum Kind : uint8_t { kGrh = 0, kIpv6 = 1, kIpv4 = 2 };

    Kind kind = kGrh;
    std::array<uint8_t, kSize> bytes{};
};

// None for a route within an InfiniBand subnet.
std::optional<NetworkHeader> header_for(const Port& from, const Route& route, size_t payload,
                                        bool has_immediate);

Gid gid_at(View bytes, Field field);

}  // namespace verbshare::sim::model
