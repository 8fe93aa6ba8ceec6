// Queue pairs, and what datagrams need: address handles and multicast groups.

#include <infiniband/verbs.h>
#include <rdma/mlx5-abi.h>

#include <bit>

#include "sim/driver/call.h"
#include "sim/driver/queues.h"
#include "sim/model/capabilities.h"

namespace verbshare::sim {
namespace {

namespace qpc = model::qp;

struct Qp : Object {
    static constexpr uint16_t kType = UVERBS_OBJECT_QP;
    Qp() : Object(kType) {}
    bool busy() const override { return !groups.empty(); }

    qpc::Service service = qpc::kRc;
    std::shared_ptr<Pd> pd;
    std::shared_ptr<Cq> send_cq;
    std::shared_ptr<Cq> receive_cq;
    std::shared_ptr<Srq> srq;
    bool signals_all = false;
    ib_uverbs_modify_qp attributes{};  // the last value that each was given
    std::set<std::pair<model::Gid, uint16_t>> groups;
    EventSource events;
};

struct Ah : Object {
    static constexpr uint16_t kType = UVERBS_OBJECT_AH;
    Ah() : Object(kType) {}

    std::shared_ptr<Pd> pd;
};

qpc::Service service_of(uint64_t type) {
    if (type == IB_UVERBS_QPT_RC) return qpc::kRc;
    if (type == IB_UVERBS_QPT_UC) return qpc::kUc;
    require(type == IB_UVERBS_QPT_UD, EOPNOTSUPP);
    return qpc::kUd;
}

// Describes the two queues in the command, and pins them.
model::Buffers lay_out_queues(Call& call, const mlx5_ib_create_qp& request, Bytes& command) {
    const auto fits = [](uint32_t count) {
        return count <= 1U << model::kLogMaxQueueSize && std::popcount(count) <= 1;
    };
    require(fits(request.sq_wqe_count) && fits(request.rq_wqe_count) && request.rq_wqe_shift <= 9,
            EINVAL);
    set(command, qpc::kNoSendQueue, request.sq_wqe_count == 0);
    set(command, qpc::kLogSendBlocks, std::countr_zero(request.sq_wqe_count));
    set(command, qpc::kReceives, request.rq_wqe_count == 0 ? qpc::kNone : qpc::kOwnQueue);
    set(command, qpc::kLogReceiveSlots, std::countr_zero(request.rq_wqe_count));
    set(command, qpc::kLogReceiveSegments, request.rq_wqe_shift - 4);
    const uint64_t size =
        (request.rq_wqe_count << request.rq_wqe_shift) + request.sq_wqe_count * model::kBlock;
    return {size > 0 ? pin(call.memory, request.buf_addr, size) : model::Window{},
            call.context.pin_record(call.memory, request.db_addr)};
}

void create_qp(Call& call) {
    auto qp = std::make_shared<Qp>();
    qp->service = service_of(call.in<uint64_t>(UVERBS_ATTR_CREATE_QP_TYPE));
    const auto request = call.in<mlx5_ib_create_qp>(UVERBS_ATTR_UHW_IN);
    const auto flags = call.in<uint64_t>(UVERBS_ATTR_CREATE_QP_FLAGS);
    require(call.has(UVERBS_ATTR_CREATE_QP_PD_HANDLE) &&
                call.has(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE) &&
                call.has(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE),
            ENOENT);
    require((flags & ~IB_UVERBS_QP_CREATE_SQ_SIG_ALL) == 0, EOPNOTSUPP);
    require((request.flags & MLX5_QP_FLAG_UAR_PAGE_INDEX) != 0, EINVAL);
    qp->pd = call.object<Pd>(UVERBS_ATTR_CREATE_QP_PD_HANDLE);
    qp->send_cq = call.object<Cq>(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE);
    qp->receive_cq = call.object<Cq>(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE);
    qp->signals_all = flags != 0;
    qp->events = {call.queue(UVERBS_ATTR_CREATE_QP_EVENT_FD, EventQueue::kAsync),
                  call.in<uint64_t>(UVERBS_ATTR_CREATE_QP_USER_HANDLE)};

    Bytes command = model::make_command(model::kCreateQp);
    const model::Buffers buffers = lay_out_queues(call, request, command);
    if (call.has(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE)) {
        qp->srq = call.object<Srq>(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE);
        set(command, qpc::kReceives, qpc::kFromRmp);
        set(command, qpc::kRmp, qp->srq->resource->id);
    }
    set(command, qpc::kService, qp->service);
    set(command, qpc::kSigned, (request.flags & MLX5_QP_FLAG_SIGNATURE) != 0);
    set(command, qpc::kPd, qp->pd->resource->id);
    set(command, qpc::kUserIndex, request.uidx);
    set(command, qpc::kPage, request.bfreg_index);
    set(command, qpc::kSendCq, qp->send_cq->resource->id);
    set(command, qpc::kReceiveCq, qp->receive_cq->resource->id);
    qp->resource = call.device.firmware.create(
        Kind::kQp, call.context.uctx,
        {call.context.uar_of(request.bfreg_index), qp->send_cq->resource, qp->receive_cq->resource},
        command, buffers);
    qp->resource->on_event = [&events = qp->events](const model::Event& event) {
        events.post(async_event_for(event));
    };
    call.out(UVERBS_ATTR_CREATE_QP_RESP_CAP, call.in<ib_uverbs_qp_cap>(UVERBS_ATTR_CREATE_QP_CAP));
    call.out(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, qp->resource->id);
    call.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_qp_resp{});
    call.create(UVERBS_ATTR_CREATE_QP_HANDLE, std::move(qp));
}

void destroy_qp(Call& call) {
    const auto qp = std::static_pointer_cast<Qp>(
        call.context.remove(call.handle(UVERBS_ATTR_DESTROY_QP_HANDLE), Qp::kType));
    call.out(UVERBS_ATTR_DESTROY_QP_RESP, ib_uverbs_destroy_qp_resp{qp->events.finish()});
}

ibv_qp_state state_of(const Device& device, const Qp& qp) {
    const qpc::State state = device.nic.qps.at(qp.resource->id).state;
    return state == qpc::kSendError ? IBV_QPS_SQE : static_cast<ibv_qp_state>(state);
}

struct Transition {
    model::Opcode opcode;
    uint32_t required;
    uint32_t optional;
};

// The kernel's qp_state_table, without SQD.
Transition find_transition(qpc::Service service, uint32_t from, uint32_t to) {
    const bool datagram = service == qpc::kUd;
    const auto reliable = [&](uint32_t bits) { return service == qpc::kRc ? bits : 0; };
    const auto connected = [&](uint32_t bits) { return datagram ? 0 : bits; };
    const uint32_t rights = datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    const uint32_t port = IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights;
    const uint32_t running = IBV_QP_CUR_STATE | rights | reliable(IBV_QP_MIN_RNR_TIMER) |
                             connected(IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
    if (to == IBV_QPS_RESET) return {model::kToReset, 0, 0};
    if (to == IBV_QPS_ERR && from != IBV_QPS_RESET) return {model::kToError, 0, 0};
    if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) return {model::kResetToInit, port, 0};
    if (from == IBV_QPS_INIT && to == IBV_QPS_INIT) return {model::kInitToInit, 0, port};
    if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) {
        return {model::kInitToRtr,
                connected(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
                    reliable(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
                connected(IBV_QP_ALT_PATH) | rights | IBV_QP_PKEY_INDEX};
    }
    if (from == IBV_QPS_RTR && to == IBV_QPS_RTS) {
        return {model::kRtrToRts,
                IBV_QP_SQ_PSN | reliable(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                         IBV_QP_MAX_QP_RD_ATOMIC),
                running};
    }
    if (from == IBV_QPS_SQE && to == IBV_QPS_RTS) {
        return {model::kSendErrorToRts, 0, IBV_QP_CUR_STATE | rights};
    }
    require(from != IBV_QPS_RTS || to != IBV_QPS_SQD, EOPNOTSUPP);
    require(from == IBV_QPS_RTS && to == IBV_QPS_RTS, EINVAL);
    return {model::kRtsToRts, 0, running};
}

void check_route(const DeviceSpec& spec, uint8_t port, bool global, uint8_t gid_index) {
    require(spec.has_port(port) && (global || !spec.ethernet), EINVAL);
    if (!global) return;
    require(gid_index < spec.gid_table_size(), EINVAL);
    require(spec.has_gid(gid_index), ENODATA);
}

void check_attributes(const DeviceSpec& spec, const ib_uverbs_modify_qp& given) {
    constexpr uint32_t kPrivilegedQkey = 1U << 31;
    const auto has = [&](uint32_t bit) { return (given.attr_mask & bit) != 0; };
    const auto at_most = [&](uint32_t bit, uint32_t value, uint32_t limit) {
        require(!has(bit) || value <= limit, EINVAL);
    };
    require(!has(IBV_QP_QKEY) || (given.qkey & kPrivilegedQkey) == 0, EPERM);
    require(!has(IBV_QP_PORT) || spec.has_port(given.port_num), EINVAL);
    require(!has(IBV_QP_PATH_MTU) || given.path_mtu >= IBV_MTU_256, EINVAL);
    at_most(IBV_QP_PATH_MTU, given.path_mtu, IBV_MTU_4096);
    at_most(IBV_QP_MAX_QP_RD_ATOMIC, given.max_rd_atomic, 1U << model::kLogMaxReads);
    at_most(IBV_QP_MAX_DEST_RD_ATOMIC, given.max_dest_rd_atomic, 1U << model::kLogMaxReads);
    if (has(IBV_QP_AV)) {
        check_route(spec, given.dest.port_num, given.dest.is_global != 0, given.dest.sgid_index);
    }
}

ib_uverbs_modify_qp merged(ib_uverbs_modify_qp kept, const ib_uverbs_modify_qp& given) {
    const auto take = [&](uint32_t bit, auto field) {
        if ((given.attr_mask & bit) != 0) kept.*field = given.*field;
    };
    using Given = ib_uverbs_modify_qp;
    take(IBV_QP_AV, &Given::dest);
    take(IBV_QP_ACCESS_FLAGS, &Given::qp_access_flags);
    take(IBV_QP_PORT, &Given::port_num);
    take(IBV_QP_PKEY_INDEX, &Given::pkey_index);
    take(IBV_QP_QKEY, &Given::qkey);
    take(IBV_QP_PATH_MTU, &Given::path_mtu);
    take(IBV_QP_DEST_QPN, &Given::dest_qp_num);
    take(IBV_QP_RQ_PSN, &Given::rq_psn);
    take(IBV_QP_SQ_PSN, &Given::sq_psn);
    take(IBV_QP_MAX_DEST_RD_ATOMIC, &Given::max_dest_rd_atomic);
    take(IBV_QP_MAX_QP_RD_ATOMIC, &Given::max_rd_atomic);
    take(IBV_QP_MIN_RNR_TIMER, &Given::min_rnr_timer);
    take(IBV_QP_TIMEOUT, &Given::timeout);
    take(IBV_QP_RETRY_CNT, &Given::retry_cnt);
    take(IBV_QP_RNR_RETRY, &Given::rnr_retry);
    kept.attr_mask = given.attr_mask;
    return kept;
}

// The firmware takes from it what the transition needs, and what kOptions names.
void describe_attributes(const ib_uverbs_modify_qp& all, Bytes& command) {
    // A QP with no room for reads serves neither those nor atomics.
    const uint32_t rights =
        all.qp_access_flags &
        (all.max_dest_rd_atomic > 0 ? UINT32_MAX : uint32_t{IBV_ACCESS_REMOTE_WRITE});
    const auto option = [&](uint32_t bits, uint32_t options) {
        return (all.attr_mask & bits) != 0 ? options : 0;
    };
    set(command, qpc::kOptions,
        option(IBV_QP_ACCESS_FLAGS | IBV_QP_MAX_DEST_RD_ATOMIC,
               qpc::kSetsRead | qpc::kSetsWrite | qpc::kSetsAtomic) |
            option(IBV_QP_PKEY_INDEX, qpc::kSetsPkey) | option(IBV_QP_QKEY, qpc::kSetsQkey) |
            option(IBV_QP_MIN_RNR_TIMER, qpc::kSetsRnrTimer));
    set(command, qpc::kServesReads, (rights & IBV_ACCESS_REMOTE_READ) != 0);
    set(command, qpc::kServesWrites, (rights & IBV_ACCESS_REMOTE_WRITE) != 0);
    set(command, qpc::kServesAtomics, (rights & IBV_ACCESS_REMOTE_ATOMIC) != 0);
    set(command, qpc::kPort, all.port_num);
    set(command, qpc::kPkeyIndex, all.pkey_index);
    set(command, qpc::kQkey, all.qkey);
    set(command, qpc::kMtu, all.path_mtu);
    set(command, qpc::kRemoteLid, all.dest.dlid);
    set_bytes(command, qpc::kRemoteGid, all.dest.dgid);
    set(command, qpc::kServiceLevel, all.dest.sl);
    set(command, qpc::kRemoteQp, all.dest_qp_num);
    set(command, qpc::kReceivePsn, all.rq_psn);
    set(command, qpc::kSendPsn, all.sq_psn);
    set(command, qpc::kRnrTimer, all.min_rnr_timer);
    set(command, qpc::kAckTimeout, all.timeout);
    set(command, qpc::kRetries, all.retry_cnt);
    set(command, qpc::kRnrRetries, all.rnr_retry);
}

void modify_qp(Call& call) {
    const auto request = call.in<ib_uverbs_modify_qp>(UVERBS_ATTR_CORE_IN);
    const auto qp = call.context.find_for_write<Qp>(request.qp_handle);
    const uint32_t mask = request.attr_mask;
    const uint32_t from = state_of(call.device, *qp);
    const uint32_t to = (mask & IBV_QP_STATE) != 0 ? request.qp_state : from;
    require((mask & IBV_QP_RATE_LIMIT) == 0, EOPNOTSUPP);
    check_attributes(call.device.spec, request);
    const Transition transition = find_transition(qp->service, from, to);
    require((mask & transition.required) == transition.required &&
                (mask & ~(transition.required | transition.optional | IBV_QP_STATE)) == 0,
            EINVAL);
    const ib_uverbs_modify_qp attributes = merged(qp->attributes, request);
    Bytes command = model::make_command(transition.opcode, qp->resource->id);
    describe_attributes(attributes, command);
    call.device.firmware.execute(command);
    qp->attributes = attributes;
}

void query_qp(Call& call) {
    const auto qp =
        call.context.find_for_write<Qp>(call.in<ib_uverbs_query_qp>(UVERBS_ATTR_CORE_IN).qp_handle);
    call.device.firmware.count("QUERY_QP");
    const ib_uverbs_modify_qp& kept = qp->attributes;
    const model::ReceiveQueue& receives = call.device.nic.qps.at(qp->resource->id).receives;
    const uint32_t segments = receives.stride / model::kSegment - (receives.has_header ? 1 : 0);
    ib_uverbs_query_qp_resp response{.dest = kept.dest,
                                     .max_recv_wr = receives.slots,
                                     .max_recv_sge = receives.slots > 0 ? segments : 0,
                                     .qkey = kept.qkey,
                                     .rq_psn = kept.rq_psn,
                                     .sq_psn = kept.sq_psn,
                                     .dest_qp_num = kept.dest_qp_num,
                                     .qp_access_flags = kept.qp_access_flags,
                                     .pkey_index = kept.pkey_index,
                                     .path_mtu = kept.path_mtu,
                                     .max_rd_atomic = kept.max_rd_atomic,
                                     .max_dest_rd_atomic = kept.max_dest_rd_atomic,
                                     .min_rnr_timer = kept.min_rnr_timer,
                                     .port_num = kept.port_num,
                                     .timeout = kept.timeout,
                                     .retry_cnt = kept.retry_cnt,
                                     .rnr_retry = kept.rnr_retry,
                                     .sq_sig_all = qp->signals_all};
    response.qp_state = response.cur_qp_state = state_of(call.device, *qp);
    call.out(UVERBS_ATTR_CORE_OUT, response);
}

// Attaching and detaching have the same request.
void change_group(Call& call, model::Opcode opcode) {
    constexpr uint16_t kFirstMulticastLid = 0xc000;
    const auto request = call.in<ib_uverbs_attach_mcast>(UVERBS_ATTR_CORE_IN);
    const auto qp = call.context.find_for_write<Qp>(request.qp_handle);
    const std::pair group{std::to_array(request.gid), request.mlid};
    if (opcode == model::kAttachToGroup) {
        require(request.gid[0] == 0xff && qp->service == qpc::kUd, EINVAL);
        require(call.device.spec.ethernet ||
                    (request.mlid >= kFirstMulticastLid && request.mlid != UINT16_MAX),
                EINVAL);
        if (!qp->groups.insert(group).second) return;
    } else {
        require(qp->groups.erase(group) > 0, EINVAL);
    }
    Bytes command = model::make_command(opcode, qp->resource->id);
    set_bytes(command, model::command::kGroup, request.gid);
    call.device.firmware.execute(command);
}

// libmlx5 asks the kernel only on RoCE, for the next hop's MAC address. Packets here go by GID.
void create_ah(Call& call) {
    const auto request = call.in<ib_uverbs_create_ah>(UVERBS_ATTR_CORE_IN);
    const ib_uverbs_ah_attr& route = request.attr;
    check_route(call.device.spec, route.port_num, route.is_global != 0, route.grh.sgid_index);
    auto ah = std::make_shared<Ah>();
    ah->pd = call.context.find_for_write<Pd>(request.pd_handle);
    mlx5_ib_create_ah_resp response{.response_length = sizeof response, .dmac = {0x02}};
    std::copy_n(std::end(route.grh.dgid) - 4, 4, std::end(response.dmac) - 4);
    call.out(UVERBS_ATTR_UHW_OUT, response);
    call.out(UVERBS_ATTR_CORE_OUT, call.create(std::move(ah)));
}

}  // namespace

Methods qp_methods() {
    // clang-format off
    return {{
        {"create-qp", Qp::kType, UVERBS_METHOD_QP_CREATE, create_qp,
         {handle(UVERBS_ATTR_CREATE_QP_HANDLE),
          handle(UVERBS_ATTR_CREATE_QP_PD_HANDLE).optional(),
          handle(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE).optional(),
          handle(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE).optional(),
          handle(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE).optional(),
          input(UVERBS_ATTR_CREATE_QP_USER_HANDLE, 8),
          input(UVERBS_ATTR_CREATE_QP_CAP, sizeof(ib_uverbs_qp_cap), kAnyLength),
          constant(UVERBS_ATTR_CREATE_QP_TYPE),
          flags(UVERBS_ATTR_CREATE_QP_FLAGS).optional(),
          event_fd(UVERBS_ATTR_CREATE_QP_EVENT_FD),
          output(UVERBS_ATTR_CREATE_QP_RESP_CAP, sizeof(ib_uverbs_qp_cap), kAnyLength),
          output(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, 4), kDriverIn, kDriverOut}},
        {"destroy-qp", Qp::kType, UVERBS_METHOD_QP_DESTROY, destroy_qp,
         {handle(UVERBS_ATTR_DESTROY_QP_HANDLE),
          output(UVERBS_ATTR_DESTROY_QP_RESP, sizeof(ib_uverbs_destroy_qp_resp))}},
        {"destroy-ah", Ah::kType, UVERBS_METHOD_AH_DESTROY, destroy_object,
         {handle(UVERBS_ATTR_DESTROY_AH_HANDLE)}},
    }, {
        {"modify-qp", IB_USER_VERBS_CMD_MODIFY_QP, modify_qp, sizeof(ib_uverbs_modify_qp), 0},
        {"modify-qp", IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP, modify_qp,
         sizeof(ib_uverbs_modify_qp), 0},
        {"query-qp", IB_USER_VERBS_CMD_QUERY_QP, query_qp,
         sizeof(ib_uverbs_query_qp), sizeof(ib_uverbs_query_qp_resp)},
        {"attach-multicast", IB_USER_VERBS_CMD_ATTACH_MCAST,
         [](Call& call) { change_group(call, model::kAttachToGroup); },
         sizeof(ib_uverbs_attach_mcast), 0},
        {"detach-multicast", IB_USER_VERBS_CMD_DETACH_MCAST,
         [](Call& call) { change_group(call, model::kDetachFromGroup); },
         sizeof(ib_uverbs_detach_mcast), 0},
        {"create-ah", IB_USER_VERBS_CMD_CREATE_AH, create_ah,
         sizeof(ib_uverbs_create_ah), sizeof(ib_uverbs_create_ah_resp)},
    }};
    // clang-format on
}

}  // namespace verbshare::sim
