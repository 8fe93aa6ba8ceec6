// Completion queues and RC queue pairs.

#include <infiniband/verbs.h>
#include <rdma/mlx5-abi.h>

#include <bit>

#include "sim/driver/call.h"
#include "sim/nic/capabilities.h"

namespace verbshare::sim {
namespace {

struct Cq : Object {
    static constexpr uint16_t kType = UVERBS_OBJECT_CQ;
    explicit Cq(Device& device) : Object(kType), device(device) {
        queue.on_completion = [this] { completions.post(); };
        queue.on_error = [this](Event event) { errors.post(event); };
    }
    ~Cq() override {
        if (resource) device.cqs.erase(resource->id);
    }

    Device& device;
    CompletionQueue queue;
    EventSource completions;
    EventSource errors;
};

struct Qp : Object {
    static constexpr uint16_t kType = UVERBS_OBJECT_QP;
    explicit Qp(Device& device) : Object(kType) {
        queue.device = &device;
        queue.on_error = [this](Event event) { errors.post(event); };
    }
    ~Qp() override {
        if (resource) queue.device->qps.erase(resource->id);
    }

    std::shared_ptr<Pd> pd;
    std::shared_ptr<Cq> send_cq;
    std::shared_ptr<Cq> receive_cq;
    QueuePair queue;
    ib_uverbs_qp_cap capacity{};
    EventSource errors;
};

void create_cq(Call& call) {
    const auto request = call.in<mlx5_ib_create_cq>(UVERBS_ATTR_UHW_IN);
    const auto wanted = call.in<uint32_t>(UVERBS_ATTR_CREATE_CQ_CQE);
    require(wanted < 1U << kLogMaxCqSize && (request.cqe_size == 64 || request.cqe_size == 128) &&
                call.in<uint32_t>(UVERBS_ATTR_CREATE_CQ_COMP_VECTOR) == 0 &&
                (request.flags & MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX) != 0,
            EINVAL);
    auto cq = std::make_shared<Cq>(call.device);
    const auto element = call.in<uint64_t>(UVERBS_ATTR_CREATE_CQ_USER_HANDLE);
    cq->completions = {call.queue(UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL, false), element};
    cq->errors = {call.queue(UVERBS_ATTR_CREATE_CQ_EVENT_FD, true), element};

    CompletionQueue& queue = cq->queue;
    queue.entries = std::bit_ceil(wanted + 1);
    queue.entry_size = request.cqe_size;
    queue.page = request.uar_page_index;
    queue.may_overrun =
        (call.in<uint64_t>(UVERBS_ATTR_CREATE_CQ_FLAGS) & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) != 0;
    queue.ring = std::make_unique<Pinned>(call.memory, request.buf_addr,
                                          uint64_t{queue.entries} * queue.entry_size);
    queue.record = call.context.pin_record(call.memory, request.db_addr);
    cq->resource = call.device.firmware.create(Kind::kCq, call.context.uctx,
                                               {call.context.uar_of(queue.page)});
    queue.start();
    call.device.cqs[cq->resource->id] = &queue;
    call.out(UVERBS_ATTR_CREATE_CQ_RESP_CQE, queue.entries - 1);
    call.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_cq_resp{cq->resource->id});
    call.create(UVERBS_ATTR_CREATE_CQ_HANDLE, std::move(cq));
}

void destroy_cq(Call& call) {
    const auto cq = std::static_pointer_cast<Cq>(
        call.context.remove(call.handle(UVERBS_ATTR_DESTROY_CQ_HANDLE), Cq::kType));
    call.out(UVERBS_ATTR_DESTROY_CQ_RESP,
             ib_uverbs_destroy_cq_resp{cq->completions.finish(), cq->errors.finish()});
}

void lay_out_buffer(Call& call, const mlx5_ib_create_qp& request, QueuePair& queue) {
    const auto fits = [](uint32_t count) {
        return count <= 1U << kLogMaxQueueSize && std::popcount(count) <= 1;
    };
    require(fits(request.sq_wqe_count) && fits(request.rq_wqe_count) && request.rq_wqe_shift <= 9,
            EINVAL);
    queue.send_blocks = request.sq_wqe_count;
    queue.receive_slots = request.rq_wqe_count;
    queue.receive_size = 1U << request.rq_wqe_shift;
    const uint64_t size =
        uint64_t{queue.receive_slots} * queue.receive_size + queue.send_blocks * QueuePair::kBlock;
    if (size > 0) queue.buffer = std::make_unique<Pinned>(call.memory, request.buf_addr, size);
    queue.record = call.context.pin_record(call.memory, request.db_addr);
}

void create_qp(Call& call) {
    require(call.in<uint64_t>(UVERBS_ATTR_CREATE_QP_TYPE) == IB_UVERBS_QPT_RC, EOPNOTSUPP);
    const auto request = call.in<mlx5_ib_create_qp>(UVERBS_ATTR_UHW_IN);
    require(call.has(UVERBS_ATTR_CREATE_QP_PD_HANDLE) &&
                call.has(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE) &&
                call.has(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE),
            ENOENT);
    require((request.flags & MLX5_QP_FLAG_UAR_PAGE_INDEX) != 0, EINVAL);
    auto qp = std::make_shared<Qp>(call.device);
    qp->pd = call.object<Pd>(UVERBS_ATTR_CREATE_QP_PD_HANDLE);
    qp->send_cq = call.object<Cq>(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE);
    qp->receive_cq = call.object<Cq>(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE);
    qp->capacity = call.in<ib_uverbs_qp_cap>(UVERBS_ATTR_CREATE_QP_CAP);
    qp->errors = {call.queue(UVERBS_ATTR_CREATE_QP_EVENT_FD, true),
                  call.in<uint64_t>(UVERBS_ATTR_CREATE_QP_USER_HANDLE)};

    QueuePair& queue = qp->queue;
    lay_out_buffer(call, request, queue);
    queue.pd = qp->pd->resource->id;
    queue.user_index = request.uidx;
    queue.page = request.bfreg_index;
    queue.send_cq = &qp->send_cq->queue;
    queue.receive_cq = &qp->receive_cq->queue;
    qp->resource = call.device.firmware.create(Kind::kQp, call.context.uctx,
                                               {call.context.uar_of(queue.page)});
    queue.number = qp->resource->id;
    call.device.qps[queue.number] = &queue;
    call.out(UVERBS_ATTR_CREATE_QP_RESP_CAP, qp->capacity);
    call.out(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, queue.number);
    call.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_qp_resp{});
    call.create(UVERBS_ATTR_CREATE_QP_HANDLE, std::move(qp));
}

void destroy_qp(Call& call) {
    const auto qp = std::static_pointer_cast<Qp>(
        call.context.remove(call.handle(UVERBS_ATTR_DESTROY_QP_HANDLE), Qp::kType));
    call.out(UVERBS_ATTR_DESTROY_QP_RESP, ib_uverbs_destroy_qp_resp{qp->errors.finish()});
}

struct Transition {
    const char* command;
    uint32_t required;
    uint32_t optional;
};

// The RC column of the kernel's qp_state_table, without SQD.
Transition find_transition(QpState from, QpState to) {
    using enum QpState;
    constexpr uint32_t kPort = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    constexpr uint32_t kRunning = IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS |
                                  IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE;
    if (to == kReset) return {"2RST_QP", 0, 0};
    if (to == kError && from != kReset) return {"2ERR_QP", 0, 0};
    if (from == kReset && to == kInit) return {"RST2INIT_QP", kPort, 0};
    if (from == kInit && to == kInit) return {"INIT2INIT_QP", 0, kPort};
    if (from == kInit && to == kRtr) {
        return {"INIT2RTR_QP",
                IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX};
    }
    if (from == kRtr && to == kRts) {
        return {"RTR2RTS_QP",
                IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                    IBV_QP_MAX_QP_RD_ATOMIC,
                kRunning};
    }
    require(from == kRts && to == kRts, EINVAL);
    return {"RTS2RTS_QP", 0, kRunning};
}

void check_path(const DeviceSpec& spec, const ib_uverbs_qp_dest& path) {
    require(path.port_num == 1 && (path.is_global != 0 || !spec.ethernet), EINVAL);
    if (path.is_global == 0) return;
    require(path.sgid_index < spec.gid_table_size(), EINVAL);
    require(spec.has_gid(path.sgid_index), ENODATA);
}

void take_attributes(const ib_uverbs_modify_qp& given, QpAttributes& kept) {
    const auto take = [&](uint32_t bit, auto& field, const auto& value) {
        if ((given.attr_mask & bit) != 0) field = value;
    };
    take(IBV_QP_AV, kept.dest, given.dest);
    take(IBV_QP_ACCESS_FLAGS, kept.qp_access_flags, given.qp_access_flags);
    take(IBV_QP_PORT, kept.port_num, given.port_num);
    take(IBV_QP_PATH_MTU, kept.path_mtu, given.path_mtu);
    take(IBV_QP_DEST_QPN, kept.dest_qp_num, given.dest_qp_num);
    take(IBV_QP_RQ_PSN, kept.rq_psn, given.rq_psn);
    take(IBV_QP_SQ_PSN, kept.sq_psn, given.sq_psn);
    take(IBV_QP_MAX_DEST_RD_ATOMIC, kept.max_dest_rd_atomic, given.max_dest_rd_atomic);
    take(IBV_QP_MAX_QP_RD_ATOMIC, kept.max_rd_atomic, given.max_rd_atomic);
    take(IBV_QP_MIN_RNR_TIMER, kept.min_rnr_timer, given.min_rnr_timer);
    take(IBV_QP_TIMEOUT, kept.timeout, given.timeout);
    take(IBV_QP_RETRY_CNT, kept.retry_cnt, given.retry_cnt);
    take(IBV_QP_RNR_RETRY, kept.rnr_retry, given.rnr_retry);
}

void modify_qp(Call& call) {
    const auto request = call.in<ib_uverbs_modify_qp>(UVERBS_ATTR_CORE_IN);
    QueuePair& queue = call.context.find_for_write<Qp>(request.qp_handle)->queue;
    const uint32_t mask = request.attr_mask;
    const auto state = (mask & IBV_QP_STATE) != 0 ? QpState{request.qp_state} : queue.state;
    const Transition transition = find_transition(queue.state, state);
    require((mask & transition.required) == transition.required &&
                (mask & ~(transition.required | transition.optional | IBV_QP_STATE)) == 0,
            EINVAL);
    require((mask & IBV_QP_PORT) == 0 || request.port_num == 1, EINVAL);
    if ((mask & IBV_QP_AV) != 0) check_path(call.device.spec, request.dest);
    call.device.firmware.count(transition.command);
    take_attributes(request, queue.attributes);
    queue.state = state;
    if (state == QpState::kReset) queue.progress = {};
}

void query_qp(Call& call) {
    const auto qp =
        call.context.find_for_write<Qp>(call.in<ib_uverbs_query_qp>(UVERBS_ATTR_CORE_IN).qp_handle);
    call.device.firmware.count("QUERY_QP");
    const QpAttributes& kept = qp->queue.attributes;
    ib_uverbs_query_qp_resp response{.dest = kept.dest,
                                     .rq_psn = kept.rq_psn,
                                     .sq_psn = kept.sq_psn,
                                     .dest_qp_num = kept.dest_qp_num,
                                     .qp_access_flags = kept.qp_access_flags,
                                     .path_mtu = kept.path_mtu,
                                     .max_rd_atomic = kept.max_rd_atomic,
                                     .max_dest_rd_atomic = kept.max_dest_rd_atomic,
                                     .min_rnr_timer = kept.min_rnr_timer,
                                     .port_num = kept.port_num,
                                     .timeout = kept.timeout,
                                     .retry_cnt = kept.retry_cnt,
                                     .rnr_retry = kept.rnr_retry};
    response.qp_state = response.cur_qp_state = static_cast<uint8_t>(qp->queue.state);
    response.max_recv_wr = qp->capacity.max_recv_wr;
    response.max_recv_sge = qp->capacity.max_recv_sge;
    call.out(UVERBS_ATTR_CORE_OUT, response);
}

}  // namespace

Methods queue_methods() {
    // clang-format off
    return {{
        {"create-cq", Cq::kType, UVERBS_METHOD_CQ_CREATE, create_cq,
         {handle(UVERBS_ATTR_CREATE_CQ_HANDLE),
          input(UVERBS_ATTR_CREATE_CQ_CQE, 4),
          input(UVERBS_ATTR_CREATE_CQ_USER_HANDLE, 8),
          event_fd(UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL),
          input(UVERBS_ATTR_CREATE_CQ_COMP_VECTOR, 4),
          flags(UVERBS_ATTR_CREATE_CQ_FLAGS).optional(),
          output(UVERBS_ATTR_CREATE_CQ_RESP_CQE, 4),
          event_fd(UVERBS_ATTR_CREATE_CQ_EVENT_FD), kDriverIn, kDriverOut}},
        {"destroy-cq", Cq::kType, UVERBS_METHOD_CQ_DESTROY, destroy_cq,
         {handle(UVERBS_ATTR_DESTROY_CQ_HANDLE),
          output(UVERBS_ATTR_DESTROY_CQ_RESP, sizeof(ib_uverbs_destroy_cq_resp))}},
        {"create-qp", Qp::kType, UVERBS_METHOD_QP_CREATE, create_qp,
         {handle(UVERBS_ATTR_CREATE_QP_HANDLE),
          handle(UVERBS_ATTR_CREATE_QP_PD_HANDLE).optional(),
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
    }, {
        {"modify-qp", IB_USER_VERBS_CMD_MODIFY_QP, modify_qp, sizeof(ib_uverbs_modify_qp), 0},
        {"modify-qp", IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP, modify_qp,
         sizeof(ib_uverbs_modify_qp), 0},
        {"query-qp", IB_USER_VERBS_CMD_QUERY_QP, query_qp,
         sizeof(ib_uverbs_query_qp), sizeof(ib_uverbs_query_qp_resp)},
    }};
    // clang-format on
}

}  // namespace verbshare::sim
