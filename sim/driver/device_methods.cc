// Making a context, asking about the device, and event files.

#include <endian.h>
#include <infiniband/verbs.h>
#include <linux/capability.h>
#include <rdma/mlx5-abi.h>

#include <cstdio>

#include "sim/driver/call.h"
#include "sim/model/capabilities.h"
#include "sim/nic/capabilities.h"

namespace verbshare::sim {
namespace {

constexpr uint32_t kMaxObjects = 1 << kLogMaxObjects;

mlx5_ib_alloc_ucontext_resp describe_context(const Context& context, size_t room) {
    const DeviceSpec& spec = context.device.spec;
    mlx5_ib_alloc_ucontext_resp response{};
    response.qp_tab_size = kMaxObjects;
    response.bf_reg_size = spec.blueflame ? 1 << kLogBlueFlameSize : 0;
    response.cache_line_size = 64;
    response.max_sq_desc_sz = model::kMaxSendRequest;
    response.max_rq_desc_sz = model::kMaxReceiveRequest;
    response.max_send_wqebb = response.max_recv_wr = response.max_srq_recv_wr =
        1 << model::kLogMaxQueueSize;
    response.num_ports = spec.ports_up.size();
    response.response_length = std::min(room, sizeof response);
    response.cqe_version = context.cqe_version;
    response.cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE;
    if (spec.ethernet) response.cmds_supp_uhw |= MLX5_USER_CMDS_SUPP_UHW_CREATE_AH;
    response.log_uar_size = 12;
    response.num_uars_per_page = spec.uars_per_page();
    return response;
}

// GET_CONTEXT and QUERY_CONTEXT give these under the same ids.
void describe_core(Call& call) {
    call.out(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, uint32_t{1});
    call.out(UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT,
             uint64_t{IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS});
}

void get_context(Call& call) {
    Context& context = call.context;
    describe_core(call);
    require(!context.transport_domain, EINVAL);
    require(call.length(UVERBS_ATTR_UHW_IN) >= sizeof(mlx5_ib_alloc_ucontext_req), EINVAL);
    const auto request = call.in<mlx5_ib_alloc_ucontext_req_v2>(UVERBS_ATTR_UHW_IN);
    require((request.flags & ~MLX5_IB_ALLOC_UCTX_DEVX) == 0 && request.comp_mask == 0 &&
                (request.reserved0 | request.reserved1 | request.reserved2) == 0,
            EOPNOTSUPP);
    require(request.num_low_latency_bfregs <= ((request.total_num_bfregs + 1) & ~1U) - 1, EINVAL);
    // Static UARs, which rdma-core has not asked for since version 29, are not simulated.
    require((request.lib_caps & MLX5_LIB_CAP_DYN_UAR) != 0, EOPNOTSUPP);

    ResourcePtr uctx;
    if (request.flags != 0) {
        require(call.device.spec.devx, EINVAL);
        uctx = call.device.firmware.create(Kind::kUctx, nullptr);
        uctx->privileged = call.memory->capable(CAP_NET_RAW) || call.memory->capable(CAP_SYS_RAWIO);
    }
    ResourcePtr transport_domain = call.device.firmware.create(Kind::kTransportDomain, uctx);
    context.cqe_version = std::min<uint8_t>(request.max_cqe_version, 1);
    call.out(UVERBS_ATTR_UHW_OUT, describe_context(context, call.length(UVERBS_ATTR_UHW_OUT)));
    context.uctx = std::move(uctx);
    context.transport_domain = std::move(transport_domain);
}

void query_context(Call& call) {
    constexpr uint16_t kResponse = MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX;
    describe_core(call);
    call.out(kResponse, describe_context(call.context, call.length(kResponse)));
}

uint64_t firmware_version(const std::string& text) {
    uint64_t version = 0;
    const char* part = text.c_str();
    for (int i = 0; i < 3; ++i) {
        char* end = nullptr;
        version = version << 16 | (strtoul(part, &end, 10) & 0xffff);
        part = *end == '.' ? end + 1 : end;
    }
    return version;
}

ib_uverbs_query_device_resp describe_device(Device& device) {
    device.firmware.count("QUERY_NIC_VPORT_CONTEXT");
    device.firmware.count("QUERY_ADAPTER");
    ib_uverbs_query_device_resp response{};
    response.fw_ver = firmware_version(device.spec.firmware);
    response.node_guid = response.sys_image_guid = htobe64(device.spec.guid());
    response.max_mr_size = UINT64_MAX;
    response.page_size_cap = ~uint64_t{kAdapterPage - 1};
    response.vendor_id = 0x02c9;
    response.vendor_part_id = device.spec.device_id;
    response.hw_ver = 1;
    response.max_qp = response.max_cq = response.max_mr = kMaxObjects;
    response.max_qp_wr = 8192;
    response.device_cap_flags = IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_PORT_ACTIVE_EVENT |
                                IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                                IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                                IBV_DEVICE_MEM_MGT_EXTENSIONS;
    response.max_sge = response.max_sge_rd = 30;
    response.max_cqe = (1 << model::kLogMaxCqSize) - 1;
    response.max_pd = device.spec.pds;
    response.max_qp_rd_atom = response.max_qp_init_rd_atom = 1 << model::kLogMaxReads;
    response.max_res_rd_atom = kMaxObjects << model::kLogMaxReads;
    response.atomic_cap = IBV_ATOMIC_HCA;
    response.max_mw = response.max_srq = kMaxObjects;
    response.max_srq_wr = (1 << model::kLogMaxQueueSize) - 1;
    response.max_srq_sge = model::kMaxReceiveRequest / model::kSegment - 1;
    response.max_ah = INT32_MAX;
    response.max_mcast_grp = 1 << model::kLogMaxGroups;
    response.max_mcast_qp_attach = model::kMaxQpsInGroup;
    response.max_total_mcast_qp_attach = model::kMaxQpsInGroup << model::kLogMaxGroups;
    response.max_pkeys = 1;
    response.phys_port_cnt = device.spec.ports_up.size();
    return response;
}

void query_device(Call& call) {
    call.out(UVERBS_ATTR_CORE_OUT, describe_device(call.device));
}

void query_device_extended(Call& call) {
    ib_uverbs_ex_query_device_resp response{describe_device(call.device)};
    response.response_length = std::min(call.length(UVERBS_ATTR_CORE_OUT), sizeof response);
    response.device_cap_flags_ex = response.base.device_cap_flags;
    call.out(UVERBS_ATTR_CORE_OUT, response);
    mlx5_ib_query_device_resp own{};
    own.response_length = std::min(call.length(UVERBS_ATTR_UHW_OUT), sizeof own);
    call.out(UVERBS_ATTR_UHW_OUT, own);
}

void query_port(Call& call) {
    const auto number = call.in<uint64_t>(UVERBS_ATTR_QUERY_PORT_PORT_NUM);
    require(call.device.spec.has_port(number), EINVAL);
    call.device.firmware.count("QUERY_HCA_VPORT_CONTEXT");
    call.device.firmware.count("ACCESS_REG", 4);
    const DeviceSpec& spec = call.device.spec;
    const bool up = call.device.binding.ports_up[number - 1];
    ib_uverbs_query_port_resp port{};
    if (spec.ethernet) port.port_cap_flags = IB_UVERBS_PCF_IP_BASED_GIDS;
    port.max_msg_sz = 1 << model::kLogMaxMessage;
    port.gid_tbl_len = spec.gid_table_size();
    port.pkey_tbl_len = 1;
    port.lid = spec.lid();
    port.sm_lid = spec.ethernet ? 0 : 1;
    port.state = up ? 4 : 1;                             // active, down
    port.phys_state = up ? 5 : (spec.ethernet ? 3 : 2);  // link up, disabled, polling
    port.max_mtu = 5;                                    // 4096
    port.active_mtu = spec.ethernet ? 3 : 5;             // 1024, 4096
    port.max_vl_num = 1;
    port.active_width = 2;   // 4X
    port.active_speed = 32;  // EDR
    port.link_layer = spec.ethernet ? 2 : 1;
    port.flags = spec.ethernet ? IB_UVERBS_QPF_GRH_REQUIRED : 0;
    call.out(UVERBS_ATTR_QUERY_PORT_RESP, port);
}

ib_uverbs_gid_entry describe_gid(const DeviceSpec& spec, uint32_t port, uint32_t index) {
    const Gid& gid = spec.gids[index];
    ib_uverbs_gid_entry entry{.gid_index = index, .port_num = port};
    memcpy(entry.gid, gid.bytes.data(), gid.bytes.size());
    if (spec.ethernet) {
        entry.gid_type = gid.roce_v2 ? IB_UVERBS_GID_TYPE_ROCE_V2 : IB_UVERBS_GID_TYPE_ROCE_V1;
        entry.netdev_ifindex = spec.ifindex() + (spec.bond.empty() ? 0 : 1);
    }
    return entry;
}

void query_gid_entry(Call& call) {
    const DeviceSpec& spec = call.device.spec;
    const auto index = call.in<uint64_t>(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX);
    const auto port = call.in<uint64_t>(UVERBS_ATTR_QUERY_GID_ENTRY_PORT);
    require(call.in<uint64_t>(UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS) == 0 && spec.has_port(port) &&
                index < spec.gid_table_size(),
            EINVAL);
    require(spec.has_gid(index), ENODATA);
    call.out(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, describe_gid(spec, port, index));
}

void query_gid_table(Call& call) {
    const DeviceSpec& spec = call.device.spec;
    const auto size = call.in<uint64_t>(UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE);
    const size_t room = call.length(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES);
    require(size != 0 && room != 0 && room % size == 0, EINVAL);
    Bytes table;
    for (uint32_t port = 1; spec.has_port(port); ++port) {
        for (uint32_t index = 0; index < spec.gids.size(); ++index) {
            if (!spec.has_gid(index)) continue;
            require(table.size() < room, EINVAL);
            const ib_uverbs_gid_entry entry = describe_gid(spec, port, index);
            table.resize(table.size() + size);
            memcpy(&table[table.size() - size], &entry, std::min<size_t>(size, sizeof entry));
        }
    }
    call.out_bytes(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, table.data(), table.size());
    call.out(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, uint64_t{table.size() / size});
}

// Like the kernel, it counts only the handles that it has room for.
void info_handles(Call& call) {
    const size_t room = call.length(UVERBS_ATTR_INFO_HANDLES_LIST);
    const auto type = call.in<uint64_t>(UVERBS_ATTR_INFO_OBJECT_ID);
    require(room != 0 && room % sizeof(uint32_t) == 0 && type <= UINT16_MAX, EINVAL);
    require(has_object_type(call.device.spec, type), ENOENT);
    std::vector<uint32_t> handles = call.context.handles(type);
    handles.resize(std::min(handles.size(), room / sizeof(uint32_t)));
    call.out_bytes(UVERBS_ATTR_INFO_HANDLES_LIST, handles.data(), std::span(handles).size_bytes());
    require(call.has(UVERBS_ATTR_INFO_TOTAL_HANDLES), ENOENT);
    call.out(UVERBS_ATTR_INFO_TOTAL_HANDLES, static_cast<uint32_t>(handles.size()));
}

void alloc_async_event(Call& call) {
    call.return_fd(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE,
                   call.context.add_queue(EventQueue::kAsync));
}

void create_channel(Call& call) {
    call.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_create_comp_channel_resp{});
    call.return_fd(UVERBS_ATTR_CORE_OUT, call.context.add_queue(EventQueue::kCompletions));
}

}  // namespace

bool has_object_type(const DeviceSpec& spec, uint64_t type) {
    switch (type) {
        case MLX5_IB_OBJECT_VAR:
            return spec.vars > 0;
        case MLX5_IB_OBJECT_DEVX:
        case MLX5_IB_OBJECT_DEVX_OBJ:
        case MLX5_IB_OBJECT_DEVX_UMEM:
        case MLX5_IB_OBJECT_DEVX_ASYNC_CMD_FD:
        case MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD:
            return spec.devx;
        case MLX5_IB_OBJECT_UAR:
        case MLX5_IB_OBJECT_FLOW_MATCHER:
            return true;
        default:
            return type <= UVERBS_OBJECT_ASYNC_EVENT;
    }
}

Methods device_methods() {
    constexpr uint16_t kDevice = UVERBS_OBJECT_DEVICE;
    const AttributeSpec vectors = output(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, 4).optional();
    const AttributeSpec support = output(UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, 8).optional();
    // clang-format off
    return {{
        {"get-context", kDevice, UVERBS_METHOD_GET_CONTEXT, get_context,
         {vectors, support, kDriverIn, kDriverOut}},
        {"query-context", kDevice, UVERBS_METHOD_QUERY_CONTEXT, query_context,
         {vectors, support,
          output(MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX, sizeof(mlx5_ib_alloc_ucontext_resp),
                 kAnyLength)}},
        {"query-port", kDevice, UVERBS_METHOD_QUERY_PORT, query_port,
         {constant(UVERBS_ATTR_QUERY_PORT_PORT_NUM),
          output(UVERBS_ATTR_QUERY_PORT_RESP, sizeof(ib_uverbs_query_port_resp), kAnyLength)}},
        {"query-gid", kDevice, UVERBS_METHOD_QUERY_GID_ENTRY, query_gid_entry,
         {constant(UVERBS_ATTR_QUERY_GID_ENTRY_PORT),
          constant(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX),
          flags(UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS),
          output(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, sizeof(ib_uverbs_gid_entry), kAnyLength)}},
        {"query-gid", kDevice, UVERBS_METHOD_QUERY_GID_TABLE, query_gid_table,
         {constant(UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE),
          flags(UVERBS_ATTR_QUERY_GID_TABLE_FLAGS).optional(),
          output(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, 0, kAnyLength),
          output(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, 8)}},
        {"info-handles", kDevice, UVERBS_METHOD_INFO_HANDLES, info_handles,
         {constant(UVERBS_ATTR_INFO_OBJECT_ID),
          output(UVERBS_ATTR_INFO_TOTAL_HANDLES, 4).optional(),
          output(UVERBS_ATTR_INFO_HANDLES_LIST, 4, kAnyLength).optional()}},
        {"alloc-async-event", UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC,
         alloc_async_event, {handle(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE)}},
    }, {
        {"query-device", IB_USER_VERBS_CMD_QUERY_DEVICE, query_device,
         sizeof(ib_uverbs_query_device), sizeof(ib_uverbs_query_device_resp)},
        {"query-device", IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE,
         query_device_extended, sizeof(ib_uverbs_ex_query_device),
         offsetof(ib_uverbs_ex_query_device_resp, odp_caps)},
        {"create-channel", IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, create_channel,
         sizeof(ib_uverbs_create_comp_channel), sizeof(ib_uverbs_create_comp_channel_resp)},
    }};
    // clang-format on
}

}  // namespace verbshare::sim
