#include "uverbs/effect.h"

#include <cstring>

#include "uverbs/object_codes.h"

namespace verbshare::uverbs {
namespace {

using enum Effect::Kind;

// The destroys are in kObjectCodes.
struct MethodEffect {
    Object type;
    uint16_t method;
    Effect::Kind kind = kCreate;
};
constexpr auto kMethodEffects = std::to_array<MethodEffect>({
    {Object::kQp, UVERBS_METHOD_QP_CREATE},
    {Object::kCq, UVERBS_METHOD_CQ_CREATE},
    {Object::kSrq, UVERBS_METHOD_SRQ_CREATE},
    {Object::kWq, UVERBS_METHOD_WQ_CREATE},
    {Object::kMr, kRegisterMrMethod},
    {Object::kMr, UVERBS_METHOD_REG_DMABUF_MR},
    {Object::kMr, UVERBS_METHOD_DM_MR_REG},
    {Object::kDm, UVERBS_METHOD_DM_ALLOC},
    {Object::kCounters, UVERBS_METHOD_COUNTERS_CREATE},
    {Object::kDevx, MLX5_IB_METHOD_DEVX_OBJ_CREATE},
    {Object::kUmem, MLX5_IB_METHOD_DEVX_UMEM_REG},
    {Object::kUar, MLX5_IB_METHOD_UAR_OBJ_ALLOC},
    {Object::kVar, MLX5_IB_METHOD_VAR_OBJ_ALLOC},
    {Object::kFlow, MLX5_IB_METHOD_CREATE_FLOW},
    {Object::kFlow, MLX5_IB_METHOD_DESTROY_FLOW, kDestroy},
    {Object::kFlowAction, UVERBS_METHOD_FLOW_ACTION_ESP_CREATE},
    {Object::kFlowAction, MLX5_IB_METHOD_FLOW_ACTION_CREATE_MODIFY_HEADER},
    {Object::kFlowAction, MLX5_IB_METHOD_FLOW_ACTION_CREATE_PACKET_REFORMAT},
    {Object::kFlowMatcher, MLX5_IB_METHOD_FLOW_MATCHER_CREATE},
    {Object::kPacketPacing, MLX5_IB_METHOD_PP_OBJ_ALLOC},
    {Object::kSteeringAnchor, MLX5_IB_METHOD_STEERING_ANCHOR_CREATE},
    {Object::kDmaHandle, 0},
    {Object::kCompletionCounter, 0},
    // ibv_import_pd, ibv_import_mr and ibv_import_dm. Nothing else in rdma-core sends these.
    {Object::kPd, MLX5_IB_METHOD_PD_QUERY, kImport},
    {Object::kMr, UVERBS_METHOD_QUERY_MR, kImport},
    {Object::kDm, MLX5_IB_METHOD_DM_QUERY, kImport},
});

constexpr uint32_t extended(uint32_t number) {
    return IB_USER_VERBS_CMD_FLAG_EXTENDED | number;
}

struct WriteEffect {
    uint32_t number;
    Object type;
    Effect::Kind kind = kCreate;
    size_t offset = 0;  // of the handle: in a create's response, and in any other's request
};
constexpr auto kWriteEffects = std::to_array<WriteEffect>({
    {IB_USER_VERBS_CMD_REG_MR, Object::kMr},
    {IB_USER_VERBS_CMD_ALLOC_PD, Object::kPd},
    {IB_USER_VERBS_CMD_CREATE_AH, Object::kAh},
    {IB_USER_VERBS_CMD_ALLOC_MW, Object::kMw},
    {IB_USER_VERBS_CMD_OPEN_XRCD, Object::kXrcd},
    {IB_USER_VERBS_CMD_CREATE_CQ, Object::kCq},
    {IB_USER_VERBS_CMD_CREATE_QP, Object::kQp},
    {IB_USER_VERBS_CMD_OPEN_QP, Object::kQp},
    {IB_USER_VERBS_CMD_CREATE_SRQ, Object::kSrq},
    {IB_USER_VERBS_CMD_CREATE_XSRQ, Object::kSrq},
    {extended(IB_USER_VERBS_EX_CMD_CREATE_CQ), Object::kCq},
    {extended(IB_USER_VERBS_EX_CMD_CREATE_QP), Object::kQp},
    {extended(IB_USER_VERBS_EX_CMD_CREATE_WQ), Object::kWq, kCreate,
     offsetof(ib_uverbs_ex_create_wq_resp, wq_handle)},
    {extended(IB_USER_VERBS_EX_CMD_CREATE_FLOW), Object::kFlow, kCreate,
     offsetof(ib_uverbs_create_flow_resp, flow_handle)},
    {extended(IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL), Object::kIndirectionTable, kCreate,
     offsetof(ib_uverbs_ex_create_rwq_ind_table_resp, ind_tbl_handle)},
    {IB_USER_VERBS_CMD_DEREG_MR, Object::kMr, kDestroy},
    {IB_USER_VERBS_CMD_DEALLOC_PD, Object::kPd, kDestroy},
    {IB_USER_VERBS_CMD_DESTROY_AH, Object::kAh, kDestroy},
    {IB_USER_VERBS_CMD_DEALLOC_MW, Object::kMw, kDestroy},
    {IB_USER_VERBS_CMD_CLOSE_XRCD, Object::kXrcd, kDestroy},
    {IB_USER_VERBS_CMD_DESTROY_CQ, Object::kCq, kDestroy,
     offsetof(ib_uverbs_destroy_cq, cq_handle)},
    {IB_USER_VERBS_CMD_DESTROY_QP, Object::kQp, kDestroy,
     offsetof(ib_uverbs_destroy_qp, qp_handle)},
    {IB_USER_VERBS_CMD_DESTROY_SRQ, Object::kSrq, kDestroy,
     offsetof(ib_uverbs_destroy_srq, srq_handle)},
    {extended(IB_USER_VERBS_EX_CMD_DESTROY_WQ), Object::kWq, kDestroy,
     offsetof(ib_uverbs_ex_destroy_wq, wq_handle)},
    {extended(IB_USER_VERBS_EX_CMD_DESTROY_FLOW), Object::kFlow, kDestroy,
     offsetof(ib_uverbs_destroy_flow, flow_handle)},
    {extended(IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL), Object::kIndirectionTable, kDestroy,
     offsetof(ib_uverbs_ex_destroy_rwq_ind_table, ind_tbl_handle)},
    {IB_USER_VERBS_CMD_ATTACH_MCAST, Object::kQp, kAttach,
     offsetof(ib_uverbs_attach_mcast, qp_handle)},
    {IB_USER_VERBS_CMD_DETACH_MCAST, Object::kQp, kDetach,
     offsetof(ib_uverbs_detach_mcast, qp_handle)},
});

const std::byte* input_bytes(const ib_uverbs_attr& attribute) {
    return attribute.len <= sizeof attribute.data
               ? reinterpret_cast<const std::byte*>(&attribute.data)
               : reinterpret_cast<const std::byte*>(attribute.data);
}

bool creates_devx_memory(ib_uverbs_ioctl_hdr& command) {
    constexpr uint16_t kCreateMkeyOpcode = 0x200;
    constexpr uint16_t kAllocPdOpcode = 0x800;
    const ib_uverbs_attr* in = find_attribute(command, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
    uint16_t opcode = 0;
    if (in == nullptr || in->len < sizeof opcode || in->data == 0) return false;
    memcpy(&opcode, input_bytes(*in), sizeof opcode);
    return be16toh(opcode) == kCreateMkeyOpcode || be16toh(opcode) == kAllocPdOpcode;
}

bool creates_memory(ib_uverbs_ioctl_hdr& command, Object type) {
    return type == Object::kPd || type == Object::kMr || type == Object::kMw ||
           type == Object::kDm || type == Object::kUmem ||
           (type == Object::kDevx && creates_devx_memory(command));
}

uint32_t pd_of_new_mr(ib_uverbs_ioctl_hdr& command) {
    if (command.object_id == UVERBS_OBJECT_MR) {
        // Linux 6.17's method has the same number for it as the one for dma-bufs.
        const ib_uverbs_attr* pd =
            command.method_id == UVERBS_METHOD_DM_MR_REG
                ? find_attribute(command, UVERBS_ATTR_REG_DM_MR_PD_HANDLE)
                : find_attribute(command, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE);
        return pd != nullptr ? pd->data : 0;
    }
    const ib_uverbs_attr* in = find_attribute(command, UVERBS_ATTR_CORE_IN);
    if (in == nullptr || in->len < sizeof(ib_uverbs_reg_mr) || in->data == 0) return 0;
    return reinterpret_cast<const ib_uverbs_reg_mr*>(in->data)->pd_handle;
}

}  // namespace

Effect Effect::of(ib_uverbs_ioctl_hdr& command) {
    const bool is_write = is_method(command, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE);
    Effect effect = is_write ? of_write(command) : of_method(command);
    if (effect.attribute_ == nullptr) return {};
    effect.is_memory = effect.kind == kCreate && creates_memory(command, effect.type);
    if (effect.kind == kCreate && effect.type == Object::kMr)
        effect.pd_handle = pd_of_new_mr(command);
    return effect;
}

Effect Effect::of_method(ib_uverbs_ioctl_hdr& command) {
    const auto* codes = std::ranges::find(kObjectCodes, command.object_id, &ObjectCodes::id);
    if (codes == kObjectCodes.end()) return {};
    const auto* row = std::ranges::find_if(kMethodEffects, [&](const MethodEffect& method) {
        return method.type == codes->type && method.method == command.method_id;
    });
    if (row == kMethodEffects.end() && command.method_id != codes->destroy_method) return {};
    Effect effect;
    effect.kind = row != kMethodEffects.end() ? row->kind : kDestroy;
    effect.type = codes->type;
    effect.attribute_ = find_attribute(command, handle_attribute(command.method_id));
    return effect;
}

Effect Effect::of_write(ib_uverbs_ioctl_hdr& command) {
    const ib_uverbs_attr* number = find_attribute(command, UVERBS_ATTR_WRITE_CMD);
    if (number == nullptr) return {};
    const auto* row = std::ranges::find(kWriteEffects, number->data, &WriteEffect::number);
    if (row == kWriteEffects.end()) return {};
    const bool creates = row->kind == kCreate;
    const ib_uverbs_attr* attribute =
        find_attribute(command, creates ? UVERBS_ATTR_CORE_OUT : UVERBS_ATTR_CORE_IN);
    const bool names_group = row->kind == kAttach || row->kind == kDetach;
    const size_t size =
        names_group ? sizeof(ib_uverbs_attach_mcast) : row->offset + sizeof(uint32_t);
    if (attribute == nullptr || attribute->len < size) return {};
    Effect effect;
    effect.kind = row->kind;
    effect.type = row->type;
    effect.attribute_ = attribute;
    effect.bytes_ =
        creates ? reinterpret_cast<const std::byte*>(attribute->data) : input_bytes(*attribute);
    effect.offset_ = row->offset;
    return effect.bytes_ != nullptr ? effect : Effect();
}

uint32_t Effect::handle() const {
    if (bytes_ == nullptr) return std::min<uint64_t>(attribute_->data, UINT32_MAX);
    uint32_t value = 0;
    memcpy(&value, bytes_ + offset_, sizeof value);
    return value;
}

ib_uverbs_attach_mcast Effect::group() const {
    ib_uverbs_attach_mcast request{};
    memcpy(&request, bytes_, sizeof request);
    return request;
}

}  // namespace verbshare::uverbs
