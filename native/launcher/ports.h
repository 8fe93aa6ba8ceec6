#pragma once

#include <arpa/inet.h>
#include <infiniband/verbs.h>

#include <span>

#include "base/result.h"

namespace verbshare::launcher {

struct Gid {
    Text<INET6_ADDRSTRLEN> address() const;
    const char* type() const;
    // Whether it can be of use beyond the port's own link.
    bool routable() const;

    ibv_gid_entry entry;
    // Whether an interface in this network namespace has the address. Linux lists every
    // namespace's.
    bool own;
    // Whether the driver keeps it from this network namespace, as NVIDIA's does and Linux's does
    // not.
    bool refused;
};

// A port, and the entries of its GID table that are not empty.
class Port {
public:
    static Result<Port> query(ibv_context* context, uint8_t number);

    uint8_t number() const { return number_; }
    const ibv_port_attr& attributes() const { return attributes_; }
    bool active() const { return attributes_.state == IBV_PORT_ACTIVE; }
    bool roce() const { return attributes_.link_layer == IBV_LINK_LAYER_ETHERNET; }
    const char* state() const;

    std::span<const Gid> gids() const { return {gids_.data(), gid_count_}; }
    // The one to pass to a program: the container's own before the node's, RoCE v2 before v1, and
    // IPv4 before IPv6. Null if there is none that the driver accepts.
    const Gid* best_gid() const;
    // Whether the driver refuses some GIDs, and accepts no routable one.
    bool needs_secondary_network() const;

private:
    uint8_t number_ = 0;
    ibv_port_attr attributes_{};
    std::array<Gid, 256> gids_{};  // an address handle's index has 8 bits
    size_t gid_count_ = 0;
};

Result<uint8_t> count_ports(ibv_context* context);

// For a RoCE port that has no routable GID.
inline constexpr const char* kGidFix =
    "give the NIC's interface an IP address on the node, or give the pod a secondary network on it";

// For a RoCE port that needs a secondary network.
inline constexpr const char* kRefusedGids =
    "this network namespace has no routable address on the NIC, and the node's driver (NVIDIA's "
    "OFED "
    "or DOCA) refuses another's GID with ENODEV";
inline constexpr const char* kRefusedGidsFix =
    "the pod needs a secondary network on the NIC, with an IP address, or hostNetwork";

// For a RoCE port whose best GID is not the container's own.
inline constexpr const char* kForeignGid =
    " is outside this network namespace, so rdma_cm and NVIDIA's OFED and DOCA drivers refuse it";
inline constexpr const char* kForeignGidFix =
    "for those, give the pod a secondary network on the NIC, or use hostNetwork";

}  // namespace verbshare::launcher
