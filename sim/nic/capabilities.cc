#include "sim/nic/capabilities.h"

#include <bit>

#include "sim/model/capabilities.h"

namespace verbshare::sim {
namespace {

constexpr uint32_t kGeneral = 0x00;
constexpr uint64_t kVirtioNetQueueObjects = 1 << 13;
constexpr uint32_t kPagesPerMib = 256;

uint32_t ceil_log2(uint32_t value) {
    return value == 0 ? 0 : std::bit_width(value - 1);
}

// The comments are the fields' names in mlx5_ifc_cmd_hca_cap_bits.
void describe_general(const DeviceSpec& spec, std::span<uint8_t> data) {
    const bool has_sfs = spec.sf_count > 0;
    set(data, {0x030, 16}, spec.index);                                  // vhca_id
    set(data, {0x09b, 5}, kLogMaxObjects);                               // log_max_qp
    set(data, {0x0ab, 5}, kLogMaxObjects);                               // log_max_srq
    set(data, {0x0db, 5}, kLogMaxObjects);                               // log_max_cq
    set(data, {0x0ea, 6}, kLogMaxObjects);                               // log_max_mkey
    set(data, {0x1b6, 2}, spec.ethernet);                                // port_type
    set(data, {0x1b8, 8}, spec.ports_up.size());                         // num_ports
    set(data, {0x21d, 1}, spec.ethernet);                                // roce
    set(data, {0x240, 1}, spec.uars_per_page() > 1);                     // uar_4k
    set(data, {0x24a, 6}, ceil_log2(spec.uars / kPagesPerMib));          // uar_sz
    set(data, {0x258, 8}, ceil_log2(kAdapterPage));                      // log_pg_sz
    set(data, {0x260, 1}, spec.blueflame);                               // bf
    set(data, {0x26b, 5}, kLogBlueFlameSize);                            // log_bf_reg_size
    set(data, {0x32b, 5}, ceil_log2(spec.pds));                          // log_max_pd
    set(data, {0x383, 5}, kLogMaxObjects);                               // log_max_rmp
    set(data, {0x400, 64}, spec.vars > 0 ? kVirtioNetQueueObjects : 0);  // general_obj_types
    set(data, {0x463, 5}, 12);                                           // log_max_uctx
    set(data, {0x46b, 5}, kLogMaxObjects);                               // log_max_umem
    set(data, {0x490, 16}, ceil_log2(spec.uars_per_page()));             // log_uar_page_sz
    set(data, {0x520, 32}, spec.uars_per_page());                        // num_of_uars_per_page
    set(data, {0x680, 1}, has_sfs);                                      // sf
    set(data, {0x683, 5}, ceil_log2(spec.sf_count));                     // log_max_sf
    set(data, {0x690, 8}, ceil_log2(spec.sf_pages));                     // log_min_sf_size
}

// In mlx5_ifc_virtio_emulation_cap_bits.
void describe_vars(const DeviceSpec& spec, std::span<uint8_t> data) {
    set(data, {0x33, 5}, ceil_log2(kAdapterPage));        // log_doorbell_stride
    set(data, {0x3b, 5}, ceil_log2(spec.vars));           // log_doorbell_bar_size
    set(data, {0x40, 64}, kFirstVarPage * kAdapterPage);  // doorbell_bar_offset
}

}  // namespace

void describe_capabilities(const DeviceSpec& spec, uint32_t type, std::span<uint8_t> data) {
    model::advertise(type, data);
    if (type == kGeneral) describe_general(spec, data);
    if (type == kVdpaEmulation && spec.vars > 0) describe_vars(spec, data);
}

// In mlx5_ifc_hca_vport_context_bits.
void describe_port(const DeviceSpec& spec, bool up, std::span<uint8_t> data) {
    set(data, {0x110, 4}, up ? 5 : 2);    // port_physical_state: link up, polling
    set(data, {0x118, 4}, up ? 4 : 1);    // port_state: active, down
    set(data, {0x11c, 4}, up ? 4 : 1);    // vport_state
    set(data, {0x140, 64}, spec.guid());  // system_image_guid
    set(data, {0x180, 64}, spec.guid());  // port_guid
    set(data, {0x1c0, 64}, spec.guid());  // node_guid
    set(data, {0x300, 16}, spec.lid());   // lid
    set(data, {0x320, 16}, 1);            // sm_lid
}

}  // namespace verbshare::sim
