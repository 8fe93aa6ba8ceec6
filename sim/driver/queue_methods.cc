// Completion queues and shared receive queues.

#include <infiniband/verbs.h>
#include <rdma/mlx5-abi.h>

#include <bit>

#include "sim/driver/call.h"
#include "sim/driver/queues.h"
#include "sim/model/capabilities.h"

namespace verbshare::sim {
namespace {

void create_cq(Call& call) {
    const auto request = call.in<mlx5_ib_create_cq>(UVERBS_ATTR_UHW_IN);
    const auto wanted = call.in<uint32_t>(UVERBS_ATTR_CREATE_CQ_CQE);
    require(wanted < 1U << model::kLogMaxCqSize &&
                (request.cqe_size == 64 || request.cqe_size == 128) &&
                call.in<uint32_t>(UVERBS_ATTR_CREATE_CQ_COMP_VECTOR) == 0 &&
                (request.flags & MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX) != 0,
            EINVAL);
    const auto options = call.in<uint64_t>(UVERBS_ATTR_CREATE_CQ_FLAGS);
    // There is no clock to read a timestamp against.
    require(request.cqe_comp_en == 0 && (options & IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION) == 0,
            EOPNOTSUPP);
    auto cq = std::make_shared<Cq>();
    const auto element = call.in<uint64_t>(UVERBS_ATTR_CREATE_CQ_USER_HANDLE);
    cq->completions = {call.queue(UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL, EventQueue::kCompletions),
                       element};
    cq->errors = {call.queue(UVERBS_ATTR_CREATE_CQ_EVENT_FD, EventQueue::kAsync), element};

    const uint32_t entries = std::bit_ceil(wanted + 1);
    Bytes command = model::make_command(model::kCreateCq);
    set(command, model::cq::kLogSize, std::countr_zero(entries));
    set(command, model::cq::kLargeEntries, request.cqe_size == 128);
    set(command, model::cq::kPage, request.uar_page_index);
    set(command, model::cq::kMayOverrun, (options & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) != 0);
    const model::Buffers buffers{
        pin(call.memory, request.buf_addr, uint64_t{entries} * request.cqe_size),
        call.context.pin_record(call.memory, request.db_addr)};
    cq->resource = call.device.firmware.create(Kind::kCq, call.context.uctx,
                                               {call.context.uar_of(request.uar_page_index)},
                                               command, buffers);
    cq->resource->on_event = [&queue = *cq](const model::Event& event) {
        if (event.type == model::Event::kCompletion) {
            queue.completions.post();
        } else {
            queue.errors.post(async_event_for(event));
        }
    };
    call.out(UVERBS_ATTR_CREATE_CQ_RESP_CQE, entries - 1);
    call.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_cq_resp{cq->resource->id});
    call.create(UVERBS_ATTR_CREATE_CQ_HANDLE, std::move(cq));
}

void resize_cq(Call& call) {
    const auto request = call.in<ib_uverbs_resize_cq>(UVERBS_ATTR_CORE_IN);
    const auto ring = call.in<mlx5_ib_resize_cq>(UVERBS_ATTR_UHW_IN);
    const auto cq = call.context.find_for_write<Cq>(request.cq_handle);
    require(request.cqe >= 1 && request.cqe < 1U << model::kLogMaxCqSize &&
                (ring.cqe_size == 64 || ring.cqe_size == 128),
            EINVAL);
    const uint32_t entries = std::bit_ceil(request.cqe + 1);
    Bytes command = model::make_command(model::kModifyCq, cq->resource->id);
    set(command, model::command::kModifier, model::cq::kResize);
    set(command, model::cq::kLogSize, std::countr_zero(entries));
    set(command, model::cq::kLargeEntries, ring.cqe_size == 128);
    call.device.firmware.execute(
        command, pin(call.memory, ring.buf_addr, uint64_t{entries} * ring.cqe_size));
    call.out(UVERBS_ATTR_CORE_OUT, ib_uverbs_resize_cq_resp{entries - 1});
}

void destroy_cq(Call& call) {
    const auto cq = std::static_pointer_cast<Cq>(
        call.context.remove(call.handle(UVERBS_ATTR_DESTROY_CQ_HANDLE), Cq::kType));
    call.out(UVERBS_ATTR_DESTROY_CQ_RESP,
             ib_uverbs_destroy_cq_resp{cq->completions.finish(), cq->errors.finish()});
}

// Each request starts with a segment that links it to the next, and one request is never posted.
void create_srq(Call& call) {
    require(call.in<uint64_t>(UVERBS_ATTR_CREATE_SRQ_TYPE) == IB_UVERBS_SRQT_BASIC, EOPNOTSUPP);
    const auto request = call.in<mlx5_ib_create_srq>(UVERBS_ATTR_UHW_IN);
    const auto wanted = call.in<uint32_t>(UVERBS_ATTR_CREATE_SRQ_MAX_WR);
    auto srq = std::make_shared<Srq>();
    srq->pd = call.object<Pd>(UVERBS_ATTR_CREATE_SRQ_PD_HANDLE);
    srq->max_sge = call.in<uint32_t>(UVERBS_ATTR_CREATE_SRQ_MAX_SGE);
    require(wanted < 1U << model::kLogMaxQueueSize &&
                srq->max_sge <= model::kMaxReceiveRequest / model::kSegment,
            EINVAL);
    srq->slots = std::bit_ceil(wanted + 1);
    srq->events = {call.queue(UVERBS_ATTR_CREATE_SRQ_EVENT_FD, EventQueue::kAsync),
                   call.in<uint64_t>(UVERBS_ATTR_CREATE_SRQ_USER_HANDLE)};

    const uint64_t stride = std::bit_ceil(std::max(srq->max_sge, 1U) + 1) * model::kSegment;
    Bytes command = model::make_command(model::kCreateRmp);
    set(command, model::rmp::kPd, srq->pd->resource->id);
    set(command, model::rmp::kLogSize, std::countr_zero(srq->slots));
    set(command, model::rmp::kLogStride, std::countr_zero(stride));
    const model::Buffers buffers{pin(call.memory, request.buf_addr, srq->slots * stride),
                                 call.context.pin_record(call.memory, request.db_addr)};
    srq->resource =
        call.device.firmware.create(Kind::kRmp, call.context.uctx, {}, command, buffers);
    srq->resource->on_event = [&events = srq->events](const model::Event& event) {
        events.post(async_event_for(event));
    };
    call.out(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, srq->slots - 1);
    call.out(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, srq->max_sge);
    call.out(UVERBS_ATTR_UHW_OUT, mlx5_ib_create_srq_resp{srq->resource->id});
    call.create(UVERBS_ATTR_CREATE_SRQ_HANDLE, std::move(srq));
}

void modify_srq(Call& call) {
    const auto request = call.in<ib_uverbs_modify_srq>(UVERBS_ATTR_CORE_IN);
    const auto srq = call.context.find_for_write<Srq>(request.srq_handle);
    require((request.attr_mask & IBV_SRQ_MAX_WR) == 0, EINVAL);
    if ((request.attr_mask & IBV_SRQ_LIMIT) == 0) return;
    require(request.srq_limit < srq->slots, EINVAL);
    Bytes command = model::make_command(model::kModifyRmp, srq->resource->id);
    set(command, model::rmp::kChangesLimit, 1);
    set(command, model::rmp::kLimit, request.srq_limit);
    call.device.firmware.execute(command);
}

void query_srq(Call& call) {
    const auto srq = call.context.find_for_write<Srq>(
        call.in<ib_uverbs_query_srq>(UVERBS_ATTR_CORE_IN).srq_handle);
    const Bytes context =
        call.device.firmware.execute(model::make_command(model::kQueryRmp, srq->resource->id));
    call.out(UVERBS_ATTR_CORE_OUT,
             ib_uverbs_query_srq_resp{srq->slots - 1, srq->max_sge,
                                      static_cast<uint32_t>(get(context, model::rmp::kLimit))});
}

void destroy_srq(Call& call) {
    const auto srq = std::static_pointer_cast<Srq>(
        call.context.remove(call.handle(UVERBS_ATTR_DESTROY_SRQ_HANDLE), Srq::kType));
    call.out(UVERBS_ATTR_DESTROY_SRQ_RESP, ib_uverbs_destroy_srq_resp{srq->events.finish()});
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
        {"create-srq", Srq::kType, UVERBS_METHOD_SRQ_CREATE, create_srq,
         {handle(UVERBS_ATTR_CREATE_SRQ_HANDLE),
          handle(UVERBS_ATTR_CREATE_SRQ_PD_HANDLE),
          constant(UVERBS_ATTR_CREATE_SRQ_TYPE),
          input(UVERBS_ATTR_CREATE_SRQ_USER_HANDLE, 8),
          input(UVERBS_ATTR_CREATE_SRQ_MAX_WR, 4),
          input(UVERBS_ATTR_CREATE_SRQ_MAX_SGE, 4),
          input(UVERBS_ATTR_CREATE_SRQ_LIMIT, 4),
          event_fd(UVERBS_ATTR_CREATE_SRQ_EVENT_FD),
          output(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, 4),
          output(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, 4), kDriverIn, kDriverOut}},
        {"destroy-srq", Srq::kType, UVERBS_METHOD_SRQ_DESTROY, destroy_srq,
         {handle(UVERBS_ATTR_DESTROY_SRQ_HANDLE),
          output(UVERBS_ATTR_DESTROY_SRQ_RESP, sizeof(ib_uverbs_destroy_srq_resp))}},
    }, {
        {"resize-cq", IB_USER_VERBS_CMD_RESIZE_CQ, resize_cq,
         sizeof(ib_uverbs_resize_cq), sizeof(ib_uverbs_resize_cq_resp)},
        {"modify-srq", IB_USER_VERBS_CMD_MODIFY_SRQ, modify_srq, sizeof(ib_uverbs_modify_srq), 0},
        {"query-srq", IB_USER_VERBS_CMD_QUERY_SRQ, query_srq,
         sizeof(ib_uverbs_query_srq), sizeof(ib_uverbs_query_srq_resp)},
    }};
    // clang-format on
}

}  // namespace verbshare::sim
