// What a device with an Ethernet port adds: enough for the driver to make its network interface,
// and the table of RoCE addresses. No frame is sent or received.
#include <string.h>

#include "events.h"

enum { CAPS_ETHERNET = 0x01, CAPS_ROCE = 0x04, CAPS_FLOW_TABLE = 0x07 };

void describe_ethernet(uint8_t* caps) {
#define CAP(field, value) SET(cmd_hca_cap, caps, field, value)
    CAP(port_type, MLX5_CAP_PORT_TYPE_ETH);
    CAP(ib_virt, 0);
    CAP(roce, 1);
    CAP(eth_net_offloads, 1);
    CAP(nic_flow_table, 1);
    CAP(log_max_rqt_size, 8);
    CAP(log_max_current_uc_list, 7);
    CAP(log_max_current_mc_list, 7);
    CAP(log_max_vlan_list, 7);
#undef CAP
}

// The driver makes no interface without these, though nothing here uses them.
static void describe_offloads(uint8_t* caps) {
#define CAP(field, value) SET(per_protocol_networking_offload_caps, caps, field, value)
    CAP(csum_cap, 1);
    CAP(vlan_cap, 1);
    CAP(max_lso_cap, 16);
    CAP(rss_ind_tbl_cap, 8);
    CAP(self_lb_en_modifiable, 1);
#undef CAP
}

// Without the capabilities that chain tables, the driver offers programs no flow steering.
static void describe_flow_tables(uint8_t* caps) {
    uint8_t* receive = AT(flow_table_nic_cap, caps, flow_table_properties_nic_receive);
    SET(flow_table_prop_layout, receive, ft_support, 1);
    SET(flow_table_prop_layout, receive, max_ft_level, 63);
    SET(flow_table_prop_layout, receive, log_max_ft_size, 16);
}

static void describe_roce(uint8_t* caps) {
    enum { IPV4_AND_IPV6 = 1 << 1 | 1 << 2, V1_AND_V2 = 1 << 0 | 1 << 2 };
    SET(roce_cap, caps, l3_type, IPV4_AND_IPV6);
    SET(roce_cap, caps, roce_version, V1_AND_V2);
    SET(roce_cap, caps, r_roce_dest_udp_port, 4791);
    SET(roce_cap, caps, r_roce_min_src_udp_port, 0xc000);
    SET(roce_cap, caps, r_roce_max_src_udp_port, 0xffff);
    SET(roce_cap, caps, roce_address_table_size, ROCE_ADDRESSES);
}

void query_ethernet_caps(unsigned type, uint8_t* caps) {
    if (type == CAPS_ETHERNET) describe_offloads(caps);
    if (type == CAPS_FLOW_TABLE) describe_flow_tables(caps);
    if (type == CAPS_ROCE) describe_roce(caps);
}

enum status access_ethernet_register(struct device* device, const struct command* command) {
    enum { PMTU = 0x5003, PTYS = 0x5004, PAOS = 0x5006, PPCNT = 0x5008 };
    enum { WRITE = 0, LARGEST_MTU = 10000, CR4_100G = 1 << 20 };
    const uint8_t* given = AT(access_register_in, command->in, register_data);
    uint8_t* data = AT(access_register_out, command->out, register_data);
    switch (GET(access_register_in, command->in, register_id)) {
        case PMTU:
            if (command->modifier == WRITE) device->mtu = GET(pmtu_reg, given, admin_mtu);
            SET(pmtu_reg, data, max_mtu, LARGEST_MTU);
            SET(pmtu_reg, data, oper_mtu, device->mtu);
            return OK;
        case PTYS:
            SET(ptys_reg, data, eth_proto_capability, CR4_100G);
            SET(ptys_reg, data, eth_proto_admin, CR4_100G);
            SET(ptys_reg, data, eth_proto_oper, CR4_100G);
            return OK;
        case PAOS:   // The link ignores the administrative state.
        case PPCNT:  // It has counted no frames.
            return OK;
        default:
            return access_register(command);
    }
}

static enum status set_roce_address(struct device* device, const struct command* command) {
    size_t index = GET(set_roce_address_in, command->in, roce_address_index);
    if (index >= ROCE_ADDRESSES) return BAD_PARAMETER;
    memcpy(device->roce_addresses[index], AT(set_roce_address_in, command->in, roce_address),
           BYTES(roce_addr_layout));
    const uint8_t* address = device->roce_addresses[index];
    data_path_set_address(device->data_path, index,
                          AT(roce_addr_layout, address, source_l3_address),
                          GET(roce_addr_layout, address, roce_version) != 0);
    return OK;
}

static enum status query_roce_address(const struct device* device, const struct command* command) {
    size_t index = GET(query_roce_address_in, command->in, roce_address_index);
    if (index >= ROCE_ADDRESSES) return BAD_PARAMETER;
    memcpy(AT(query_roce_address_out, command->out, roce_address), device->roce_addresses[index],
           BYTES(roce_addr_layout));
    return OK;
}

// The interface's queues and steering get a number each, and do nothing. Programs are refused
// them, or they would wait for frames.
static enum status serve_interface(struct device* device, const struct command* command) {
    if (command->uid != KERNEL_UID) return BAD_OPCODE;
    switch (command->opcode) {
        case MLX5_CMD_OP_CREATE_TIS:
        case MLX5_CMD_OP_CREATE_TIR:
        case MLX5_CMD_OP_CREATE_RQ:
        case MLX5_CMD_OP_CREATE_RQT:
        case MLX5_CMD_OP_CREATE_FLOW_TABLE:
        case MLX5_CMD_OP_CREATE_FLOW_GROUP:
            SET(create_tis_out, command->out, tisn, ++device->interface_objects);
            return OK;
        case MLX5_CMD_OP_MODIFY_TIR:
        case MLX5_CMD_OP_MODIFY_RQ:
        case MLX5_CMD_OP_MODIFY_RQT:
        case MLX5_CMD_OP_MODIFY_FLOW_TABLE:
        case MLX5_CMD_OP_MODIFY_NIC_VPORT_CONTEXT:
        case MLX5_CMD_OP_SET_FLOW_TABLE_ROOT:
        case MLX5_CMD_OP_SET_FLOW_TABLE_ENTRY:
        case MLX5_CMD_OP_DELETE_FLOW_TABLE_ENTRY:
        case MLX5_CMD_OP_DESTROY_TIS:
        case MLX5_CMD_OP_DESTROY_TIR:
        case MLX5_CMD_OP_DESTROY_RQ:
        case MLX5_CMD_OP_DESTROY_RQT:
        case MLX5_CMD_OP_DESTROY_FLOW_TABLE:
        case MLX5_CMD_OP_DESTROY_FLOW_GROUP:
        case MLX5_CMD_OP_QUERY_VPORT_COUNTER:
            return OK;
        default:
            return BAD_OPCODE;
    }
}

enum status execute_ethernet(struct device* device, const struct command* command) {
    switch (command->opcode) {
        case MLX5_CMD_OP_SET_ROCE_ADDRESS:
            return set_roce_address(device, command);
        case MLX5_CMD_OP_QUERY_ROCE_ADDRESS:
            return query_roce_address(device, command);
        case MLX5_CMD_OP_QUERY_VPORT_STATE:
            SET(query_vport_state_out, command->out, state, !device->port_down);
            return OK;
        default:
            return serve_interface(device, command);
    }
}

// Only its size sets apart the kernel's other SQ, with which it tests write combining.
bool is_interface_sq(const struct object* sq) {
    enum { LOG_TEST_SQ_SIZE = 8 };
    return sq->uid == KERNEL_UID &&
           GET(create_sq_in, sq->command, ctx.wq.log_wq_sz) != LOG_TEST_SQ_SIZE;
}

// The driver posts a request to get an interrupt, in which it fills its receive queue. The
// interface does not come up before that. No request completes.
void wake_interface(struct device* device) {
    enum { RECORD_SENDS = 4 };
    FOR_EACH(sq, &device->books, SQ) {
        if (!is_interface_sq(sq)) continue;
        uint64_t record = GET(create_sq_in, sq->command, ctx.wq.dbr_addr);
        uint32_t* sends = (uint32_t*)device_dma(device, record + RECORD_SENDS, sizeof *sends);
        if (!__atomic_exchange_n(sends, 0, __ATOMIC_ACQUIRE)) continue;
        uint32_t cq = GET(create_sq_in, sq->command, ctx.cqn);
        report_completion(device, books_find(&device->books, CQ, cq, KERNEL_UID));
    }
}
