#include "sim/model/capabilities.h"

namespace verbshare::sim::model {
namespace {

// The comments are the fields' names in mlx5_ifc_cmd_hca_cap_bits.
void advertise_general(std::span<uint8_t> data) {
    set(data, {0x080, 8}, kLogMaxQueueSize);     // log_max_srq_sz
    set(data, {0x088, 8}, kLogMaxQueueSize);     // log_max_qp_sz
    set(data, {0x0c8, 8}, kLogMaxCqSize);        // log_max_cq_sz
    set(data, {0x100, 8}, kMaxIndirection);      // max_indirection
    set(data, {0x108, 1}, 1);                    // fixed_buffer_size
    set(data, {0x109, 7}, 64);                   // log_max_mrw_sz
    set(data, {0x11a, 6}, 16);                   // log_max_klm_list_size
    set(data, {0x14a, 6}, kLogMaxReads);         // log_max_ra_req_qp
    set(data, {0x15a, 6}, kLogMaxReads);         // log_max_ra_res_qp
    set(data, {0x1c3, 5}, kLogMaxMessage);       // log_max_msg
    set(data, {0x1fc, 4}, 1);                    // cqe_version
    set(data, {0x21e, 1}, 1);                    // atomic
    set(data, {0x220, 1}, 1);                    // cq_oi
    set(data, {0x221, 1}, 1);                    // cq_resize
    set(data, {0x231, 1}, 1);                    // imaicl, which means memory windows
    set(data, {0x23d, 3}, 7);                    // ud, uc, rc
    set(data, {0x290, 16}, kMaxSendRequest);     // max_wqe_sz_sq
    set(data, {0x2b0, 16}, kMaxReceiveRequest);  // max_wqe_sz_rq
    set(data, {0x2e7, 25}, kMaxQpsInGroup);      // max_qp_mcg
    set(data, {0x318, 8}, kLogMaxGroups);        // log_max_mcg
    set(data, {0x3db, 5}, kLogMaxQueueSize);     // log_max_wq_sz
    // A UMR request cannot load a list of pages, so the driver must register memory by command.
    set(data, {0x207, 1}, 1);  // umr_modify_entity_size_disabled
}

// In mlx5_ifc_atomic_caps_bits.
void advertise_atomics(std::span<uint8_t> data) {
    set(data, {0x40, 2}, 1);   // atomic_req_8B_endianness_mode: the host's
    set(data, {0x90, 16}, 3);  // atomic_operations: compare and swap, fetch and add
    set(data, {0xb0, 16}, 8);  // atomic_size_qp: 8 bytes
}

}  // namespace

void advertise(uint32_t type, std::span<uint8_t> data) {
    constexpr uint32_t kGeneral = 0x00;
    constexpr uint32_t kAtomics = 0x03;
    if (type == kGeneral) advertise_general(data);
    if (type == kAtomics) advertise_atomics(data);
}

}  // namespace verbshare::sim::model
