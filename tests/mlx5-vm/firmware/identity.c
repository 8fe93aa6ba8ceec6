// What the device says about itself: capabilities, its one port and registers.
#include <string.h>

#include "device.h"

enum { CAPS_GENERAL = 0x00, CAPS_ATOMIC = 0x03, CAPS_VDPA_EMULATION = 0x13 };
enum { LOG_PAGES_PER_MIB = 8 };

enum {
    REGISTER_PMTU = 0x5003,
    REGISTER_PTYS = 0x5004,
    REGISTER_PVLC = 0x500f,
    REGISTER_NODE_DESCRIPTION = 0x6001,
    REGISTER_HOST_ENDIANNESS = 0x7004,
};

static void describe_general(const struct device* device, uint8_t* caps) {
#define CAP(field, value) SET(cmd_hca_cap, caps, field, value)
    CAP(vhca_id, device->index);
    CAP(num_ports, 1);
    CAP(ib_virt, 1);  // Port queries come as vport commands instead of MADs.
    CAP(device_frequency_mhz, 1000);
    CAP(device_frequency_khz, 1000000);

    unsigned log_uars = log2_ceil(device->config.bar_pages);
    CAP(uar_sz, log_uars > LOG_PAGES_PER_MIB ? log_uars - LOG_PAGES_PER_MIB : 0);
    CAP(uar_4k, 1);
    CAP(num_of_uars_per_page, 1);
    CAP(log_pg_sz, LOG_PAGE);
    CAP(bf, device->config.blueflame);
    CAP(log_bf_reg_size, 9);
    if (device->config.vars) CAP(general_obj_types, MLX5_GENERAL_OBJ_TYPES_CAP_VIRTIO_NET_Q);

    CAP(log_max_uctx, LOG_MAX_UCTXS);
    CAP(uctx_cap, MLX5_UCTX_CAP_RAW_TX | MLX5_UCTX_CAP_INTERNAL_DEV_RES);
    CAP(log_max_pd, log2_ceil(device->config.pds));
    CAP(log_max_eq, LOG_MAX_EQS);
    CAP(log_max_transport_domain, LOG_MAX_OBJECTS);
    CAP(log_max_umem, LOG_MAX_OBJECTS);
    CAP(log_max_mkey, LOG_MAX_OBJECTS);
    CAP(log_max_cq, LOG_MAX_OBJECTS);
    CAP(log_max_qp, LOG_MAX_OBJECTS);
    CAP(log_max_srq, LOG_MAX_OBJECTS);
    CAP(log_max_rmp, LOG_MAX_OBJECTS);
    CAP(log_max_sq, LOG_MAX_OBJECTS);

    CAP(log_max_eq_sz, 22);
#undef CAP
    data_path_advertise(CAPS_GENERAL, caps, BYTES(cmd_hca_cap));
    if (device->config.ether) describe_ethernet(caps);
}

static void describe_vars(const struct device* device, uint8_t* caps) {
    SET(virtio_emulation_cap, caps, doorbell_bar_offset, FIRST_VAR_PAGE * PAGE);
    SET(virtio_emulation_cap, caps, log_doorbell_bar_size, log2_ceil(device->config.vars));
    SET(virtio_emulation_cap, caps, log_doorbell_stride, LOG_PAGE);
}

void reset_caps(struct device* device) {
    memset(device->general_caps, 0, sizeof device->general_caps);
    describe_general(device, device->general_caps);
    SET(cmd_hca_cap, device->general_caps, uar_4k, 0);  // Offered, but off until the driver asks.
}

enum status query_caps(struct device* device, const struct command* command) {
    uint8_t* caps = AT(query_hca_cap_out, command->out, capability);
    unsigned type = command->modifier >> 1;
    bool current = command->modifier & 1;
    if (type == CAPS_GENERAL && current)
        memcpy(caps, device->general_caps, sizeof device->general_caps);
    else if (type == CAPS_GENERAL)
        describe_general(device, caps);
    else if (type == CAPS_ATOMIC)
        data_path_advertise(type, caps, BYTES(atomic_caps));
    else if (type == CAPS_VDPA_EMULATION && device->config.vars)
        describe_vars(device, caps);
    else if (device->config.ether)
        query_ethernet_caps(type, caps);
    return OK;  // Every other kind of capability reads as zeros.
}

enum status set_caps(struct device* device, const struct command* command) {
    if (command->modifier >> 1 != CAPS_GENERAL) return BAD_PARAMETER;
    memcpy(device->general_caps, AT(set_hca_cap_in, command->in, capability),
           sizeof device->general_caps);
    return OK;
}

static void describe_port(const struct device* device, uint8_t* port, uint64_t guid) {
    enum { POLLING = 2, LINK_UP = 5, DOWN = 1, ACTIVE = 4 };
    SET(hca_vport_context, port, port_physical_state, device->port_down ? POLLING : LINK_UP);
    SET(hca_vport_context, port, port_state, device->port_down ? DOWN : ACTIVE);
    SET(hca_vport_context, port, vport_state, device->port_down ? DOWN : ACTIVE);
    SET(hca_vport_context, port, system_image_guid, guid);
    SET(hca_vport_context, port, node_guid, guid);
    SET(hca_vport_context, port, port_guid, guid);
    SET(hca_vport_context, port, lid, FIRST_LID + device->index);
    SET(hca_vport_context, port, sm_lid, 1);
}

static uint64_t guid_of(const struct device* device) {
    return 0x0200000000000001 + device->index;  // Locally administered.
}

// An InfiniBand port's only GID. The driver sets those of an Ethernet port.
static void describe_gid(const struct device* device, unsigned index, uint8_t* gid) {
    store(gid, 2, 0xfe80);
    if (index == 0) store(gid + 8, 8, guid_of(device));
}

void announce_port(struct device* device) {
    bool ether = device->config.ether;
    uint8_t gid[16] = {0};
    describe_gid(device, 0, gid);
    data_path_set_port(device->data_path, !device->port_down, ether,
                       ether ? 0 : FIRST_LID + device->index);
    if (!ether) data_path_set_address(device->data_path, 0, gid, false);
}

enum status query_identity(struct device* device, const struct command* command) {
    uint64_t guid = guid_of(device);
    uint8_t* out = command->out;
    switch (command->opcode) {
        case MLX5_CMD_OP_QUERY_ISSI:
            SET(query_issi_out, out, supported_issi_dw0, 1 << 1);
            return OK;
        case MLX5_CMD_OP_QUERY_ADAPTER:
            SET(query_adapter_out, out, query_adapter_struct.ieee_vendor_id, 0x02c9);
            strcpy((char*)AT(query_adapter_out, out, query_adapter_struct.vsd_contd_psid),
                   "EMULATED");
            return OK;
        case MLX5_CMD_OP_QUERY_NIC_VPORT_CONTEXT:
            SET(query_nic_vport_context_out, out, nic_vport_context.system_image_guid, guid);
            SET(query_nic_vport_context_out, out, nic_vport_context.node_guid, guid);
            store(AT(query_nic_vport_context_out, out, nic_vport_context.permanent_address), 8,
                  0x020000000001 + device->index);
            return OK;
        case MLX5_CMD_OP_QUERY_HCA_VPORT_CONTEXT:
            describe_port(device, AT(query_hca_vport_context_out, out, hca_vport_context), guid);
            return OK;
        case MLX5_CMD_OP_QUERY_HCA_VPORT_GID:
            SET(query_hca_vport_gid_out, out, gids_num, 1);
            describe_gid(device, GET(query_hca_vport_gid_in, command->in, gid_index),
                         AT(query_hca_vport_gid_out, out, gid));
            return OK;
        case MLX5_CMD_OP_QUERY_HCA_VPORT_PKEY:
            if (GET(query_hca_vport_pkey_in, command->in, pkey_index) == 0)
                SET(pkey, AT(query_hca_vport_pkey_out, out, pkey), pkey, 0xffff);
            return OK;
        case MLX5_CMD_OP_MAD_IFC: {
            enum { MAD_STATUS_BIT = 32, UNSUPPORTED_ATTRIBUTE = 0x0c };
            set_bits(AT(mad_ifc_out, out, response_mad_packet[0]), MAD_STATUS_BIT, 16,
                     UNSUPPORTED_ATTRIBUTE);
            return OK;
        }
        default:
            return device->config.ether ? execute_ethernet(device, command) : BAD_OPCODE;
    }
}

enum status access_register(const struct command* command) {
    enum { WIDTH_4X = 1 << 2, SPEED_EDR = 1 << 5, MTU = 4096, ONE_LANE = 1 };
    uint8_t* data = AT(access_register_out, command->out, register_data);
    switch (GET(access_register_in, command->in, register_id)) {
        case REGISTER_HOST_ENDIANNESS:
            return OK;
        case REGISTER_NODE_DESCRIPTION:
            strcpy((char*)data, "emulated ConnectX");
            return OK;
        case REGISTER_PTYS:
            SET(ptys_reg, data, ib_link_width_oper, WIDTH_4X);
            SET(ptys_reg, data, ib_proto_oper, SPEED_EDR);
            return OK;
        case REGISTER_PMTU:
            SET(pmtu_reg, data, max_mtu, MTU);
            SET(pmtu_reg, data, oper_mtu, MTU);
            return OK;
        case REGISTER_PVLC:
            SET(pvlc_reg, data, vl_hw_cap, ONE_LANE);
            return OK;
        default:
            return BAD_PARAMETER;
    }
}
