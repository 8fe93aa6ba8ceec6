#pragma once

#include <rdma/ib_user_verbs.h>

#include "uverbs/command.h"
#include "uverbs/objects.h"

// The kernel's numbers for each type of object.
namespace verbshare::uverbs {

// Newer than Linux 6.1's headers. For both, method 0 creates and 1 destroys, by attribute 0.
inline constexpr uint16_t kDmaHandleObject = 17;
inline constexpr uint16_t kCompletionCounterObject = 19;
// Linux 6.17's UVERBS_METHOD_REG_MR.
inline constexpr uint16_t kRegisterMrMethod = 5;

struct ObjectCodes {
    Object type;
    uint16_t id;
    uint16_t destroy_method;
    // Queues report their events when they are destroyed, in the attribute after the handle.
    uint16_t response_size = 0;
};

// Every method that creates, destroys or imports an object has the handle as its first attribute.
// A driver's methods and attributes are numbered in a namespace of their own.
constexpr uint16_t handle_attribute(uint16_t method) {
    return method & UVERBS_ID_NS_MASK;
}

inline constexpr std::array<ObjectCodes, kObjectTypes> kObjectCodes{{
    {Object::kPd, UVERBS_OBJECT_PD, UVERBS_METHOD_PD_DESTROY},
    {Object::kUar, MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY},
    {Object::kVar, MLX5_IB_OBJECT_VAR, MLX5_IB_METHOD_VAR_OBJ_DESTROY},
    {Object::kFlow, UVERBS_OBJECT_FLOW, UVERBS_METHOD_FLOW_DESTROY},
    {Object::kDevx, MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY},
    {Object::kQp, UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY, sizeof(ib_uverbs_destroy_qp_resp)},
    {Object::kIndirectionTable, UVERBS_OBJECT_RWQ_IND_TBL, UVERBS_METHOD_RWQ_IND_TBL_DESTROY},
    {Object::kWq, UVERBS_OBJECT_WQ, UVERBS_METHOD_WQ_DESTROY, sizeof(uint32_t)},
    {Object::kSrq, UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_DESTROY,
     sizeof(ib_uverbs_destroy_srq_resp)},
    {Object::kCq, UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY, sizeof(ib_uverbs_destroy_cq_resp)},
    {Object::kMr, UVERBS_OBJECT_MR, UVERBS_METHOD_MR_DESTROY},
    {Object::kUmem, MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG},
    {Object::kAh, UVERBS_OBJECT_AH, UVERBS_METHOD_AH_DESTROY},
    {Object::kMw, UVERBS_OBJECT_MW, UVERBS_METHOD_MW_DESTROY},
    {Object::kXrcd, UVERBS_OBJECT_XRCD, UVERBS_METHOD_XRCD_DESTROY},
    {Object::kDm, UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE},
    {Object::kCounters, UVERBS_OBJECT_COUNTERS, UVERBS_METHOD_COUNTERS_DESTROY},
    {Object::kFlowAction, UVERBS_OBJECT_FLOW_ACTION, UVERBS_METHOD_FLOW_ACTION_DESTROY},
    {Object::kFlowMatcher, MLX5_IB_OBJECT_FLOW_MATCHER, MLX5_IB_METHOD_FLOW_MATCHER_DESTROY},
    {Object::kPacketPacing, MLX5_IB_OBJECT_PP, MLX5_IB_METHOD_PP_OBJ_DESTROY},
    {Object::kSteeringAnchor, MLX5_IB_OBJECT_STEERING_ANCHOR,
     MLX5_IB_METHOD_STEERING_ANCHOR_DESTROY},
    {Object::kDmaHandle, kDmaHandleObject, 1},
    {Object::kCompletionCounter, kCompletionCounterObject, 1},
}};

constexpr const ObjectCodes& codes_of(Object type) {
    return kObjectCodes[static_cast<size_t>(type)];
}
static_assert(std::ranges::all_of(kObjectCodes, [](const ObjectCodes& codes) {
    return &codes_of(codes.type) == &codes;
}));

}  // namespace verbshare::uverbs
