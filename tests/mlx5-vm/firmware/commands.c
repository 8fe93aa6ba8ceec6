// Command dispatch, and the commands that create, change and destroy objects.
#include <string.h>

#include "events.h"

static const struct {
    uint16_t create;
    uint16_t destroy;
    size_t size;  // Of the creating command's fixed part.
} lifecycles[KINDS] = {
    [UCTX] = {MLX5_CMD_OP_CREATE_UCTX, MLX5_CMD_OP_DESTROY_UCTX, BYTES(create_uctx_in)},
    [UAR] = {MLX5_CMD_OP_ALLOC_UAR, MLX5_CMD_OP_DEALLOC_UAR, BYTES(alloc_uar_in)},
    [PD] = {MLX5_CMD_OP_ALLOC_PD, MLX5_CMD_OP_DEALLOC_PD, BYTES(alloc_pd_in)},
    [TRANSPORT_DOMAIN] = {MLX5_CMD_OP_ALLOC_TRANSPORT_DOMAIN, MLX5_CMD_OP_DEALLOC_TRANSPORT_DOMAIN,
                          BYTES(alloc_transport_domain_in)},
    [UMEM] = {MLX5_CMD_OP_CREATE_UMEM, MLX5_CMD_OP_DESTROY_UMEM, BYTES(create_umem_in)},
    [MKEY] = {MLX5_CMD_OP_CREATE_MKEY, MLX5_CMD_OP_DESTROY_MKEY, BYTES(create_mkey_in)},
    [EQ] = {MLX5_CMD_OP_CREATE_EQ, MLX5_CMD_OP_DESTROY_EQ, BYTES(create_eq_in)},
    [CQ] = {MLX5_CMD_OP_CREATE_CQ, MLX5_CMD_OP_DESTROY_CQ, BYTES(create_cq_in)},
    [QP] = {MLX5_CMD_OP_CREATE_QP, MLX5_CMD_OP_DESTROY_QP, BYTES(create_qp_in)},
    [RMP] = {MLX5_CMD_OP_CREATE_RMP, MLX5_CMD_OP_DESTROY_RMP, BYTES(create_rmp_in)},
    [SQ] = {MLX5_CMD_OP_CREATE_SQ, MLX5_CMD_OP_DESTROY_SQ, BYTES(create_sq_in)},
};

// Every message here that names an object does so in the same 24 bits.
static uint32_t named_id(const struct command* command) {
    return GET(dealloc_pd_in, command->in, pd);
}

// Bit offsets of umem ids that the kernel's header leaves unnamed.
enum {
    MKEY_UMEM = OFFSET(create_mkey_in, translations_octword_actual_size) + 32,
    CQ_RING_UMEM = OFFSET(create_cq_in, cq_umem_valid) - 32,
    CQ_RECORD_UMEM = OFFSET(create_cq_in, cq_context) + 32,
    QP_RECORD_UMEM = OFFSET(create_qp_in, wq_umem_offset) - 32,
};

static bool use_umem(struct books* books, struct object* draft, size_t offset) {
    return books_use(books, draft, UMEM, get_bits(draft->command, offset, 32));
}

static bool use_for_mkey(struct books* books, struct object* mkey) {
    const uint8_t* in = mkey->command;
    uint32_t pd = GET(create_mkey_in, in, memory_key_mkey_entry.pd);
    // The kernel moves its keys between PDs with work requests, which the books do not see.
    if (mkey->uid == KERNEL_UID) return books_find(books, PD, pd, KERNEL_UID);
    return books_use(books, mkey, PD, pd) &&
           (!GET(create_mkey_in, in, mkey_umem_valid) || use_umem(books, mkey, MKEY_UMEM));
}

static bool use_for_cq(struct books* books, struct object* cq) {
    const uint8_t* in = cq->command;
    return books_use(books, cq, UAR, GET(create_cq_in, in, cq_context.uar_page)) &&
           books_use(books, cq, EQ, GET(create_cq_in, in, cq_context.c_eqn_or_apu_element)) &&
           (!GET(create_cq_in, in, cq_umem_valid) ||
            (use_umem(books, cq, CQ_RING_UMEM) && use_umem(books, cq, CQ_RECORD_UMEM)));
}

static bool use_for_rmp(struct books* books, struct object* rmp) {
    const uint8_t* in = rmp->command;
    return books_use(books, rmp, PD, GET(create_rmp_in, in, ctx.wq.pd)) &&
           (!GET(create_rmp_in, in, ctx.wq.wq_umem_valid) ||
            (use_umem(books, rmp, OFFSET(create_rmp_in, ctx.wq.wq_umem_id)) &&
             use_umem(books, rmp, OFFSET(create_rmp_in, ctx.wq.dbr_umem_id))));
}

static bool use_for_qp(struct books* books, struct object* qp) {
    enum { RECEIVES_FROM_SRQ = 1 };
    const uint8_t* in = qp->command;
    const uint8_t* context = AT(create_qp_in, in, qpc);
    uint32_t receive_cq = GET(qpc, context, cqn_rcv);
    uint32_t pd = GET(qpc, context, pd);
    bool needs_pd = pd || qp->uid != KERNEL_UID;  // The kernel's UMR QP has none.
    return (!needs_pd || books_use(books, qp, PD, pd)) &&
           books_use(books, qp, UAR, GET(qpc, context, uar_page)) &&
           books_use(books, qp, CQ, GET(qpc, context, cqn_snd)) &&
           (!receive_cq || books_use(books, qp, CQ, receive_cq)) &&
           (GET(qpc, context, rq_type) != RECEIVES_FROM_SRQ ||
            books_use(books, qp, RMP, GET(qpc, context, srqn_rmpn_xrqn))) &&
           (!GET(create_qp_in, in, wq_umem_valid) ||
            (use_umem(books, qp, OFFSET(create_qp_in, wq_umem_id)) &&
             use_umem(books, qp, QP_RECORD_UMEM)));
}

// Notes the objects that a new one names. False if one is missing or is another uid's.
static bool use_named_objects(struct books* books, enum kind kind, struct object* draft) {
    const uint8_t* in = draft->command;
    switch (kind) {
        case MKEY:
            return use_for_mkey(books, draft);
        case CQ:
            return use_for_cq(books, draft);
        case QP:
            return use_for_qp(books, draft);
        case EQ:
            return books_use(books, draft, UAR, GET(create_eq_in, in, eq_context_entry.uar_page));
        case RMP:
            return use_for_rmp(books, draft);
        case SQ:
            return books_use(books, draft, CQ, GET(create_sq_in, in, ctx.cqn)) &&
                   books_use(books, draft, UAR, GET(create_sq_in, in, ctx.wq.uar_page));
        default:
            return true;
    }
}

static bool is_in_data_path(enum kind kind) {
    return kind == UMEM || kind == MKEY || kind == CQ || kind == QP || kind == RMP;
}

static enum status create(struct device* device, enum kind kind, const struct command* command) {
    struct books* books = &device->books;
    struct object draft = {
        .uid = command->uid, .command = command->in, .command_size = command->in_size};
    if (command->in_size < lifecycles[kind].size) return BAD_PARAMETER;
    bool user_owned = draft.uid != KERNEL_UID && draft.uid != SHARED_UID;
    if (user_owned && !books_use(books, &draft, UCTX, draft.uid)) return BAD_RESOURCE;
    if (!use_named_objects(books, kind, &draft)) return BAD_RESOURCE;
    draft.privileged = kind == UCTX && GET(create_uctx_in, command->in, uctx.cap);
    uint32_t id = 0;
    enum status status = books_add(books, kind, &draft, &id);
    if (status == OK && is_in_data_path(kind)) {
        status = data_path_create(device->data_path, id, command->in, command->in_size);
        if (status != OK) books_remove(books, kind, id, command->uid);
    }
    if (status == OK) SET(alloc_pd_out, command->out, pd, id);
    return status;
}

static enum status pass_to_data_path(struct device* device, const struct command* command) {
    return data_path_execute(device->data_path, command->in, command->in_size, command->out,
                             MIN_MESSAGE);
}

static enum status destroy(struct device* device, enum kind kind, const struct command* command) {
    enum status status = books_remove(&device->books, kind, named_id(command), command->uid);
    return status == OK && is_in_data_path(kind) ? pass_to_data_path(device, command) : status;
}

// Modifies or queries an object of the data path.
static enum status act_on(struct device* device, enum kind kind, const struct command* command) {
    if (!books_find(&device->books, kind, named_id(command), command->uid)) return BAD_RESOURCE;
    return pass_to_data_path(device, command);
}

// Before it offers BlueFlame, mlx5_core tests write combining on an SQ of its
// own. The test passes if the first work request completes, and an all-zero
// CQE says just that.
static enum status start_sq(struct device* device, const struct command* command) {
    enum { CQE_SIZE = 64 };
    struct object* sq = books_find(&device->books, SQ, named_id(command), command->uid);
    if (!sq) return BAD_RESOURCE;
    if (sq->uid == KERNEL_UID && !is_interface_sq(sq)) {
        struct object* cq =
            books_find(&device->books, CQ, GET(create_sq_in, sq->command, ctx.cqn), KERNEL_UID);
        memset(device_dma(device, GET(create_cq_in, cq->command, pas[0]), CQE_SIZE), 0, CQE_SIZE);
    }
    return OK;
}

enum status execute(struct device* device, const struct command* command) {
    for (enum kind kind = 0; kind < KINDS; kind++) {
        if (command->opcode == lifecycles[kind].create) return create(device, kind, command);
        if (command->opcode == lifecycles[kind].destroy) return destroy(device, kind, command);
    }

    switch (command->opcode) {
        case MLX5_CMD_OP_ENABLE_HCA:
            device_clear(device);
            reset_caps(device);
            return OK;
        case MLX5_CMD_OP_DISABLE_HCA:
        case MLX5_CMD_OP_INIT_HCA:
        case MLX5_CMD_OP_TEARDOWN_HCA:
        case MLX5_CMD_OP_SET_ISSI:
        case MLX5_CMD_OP_QUERY_PAGES:  // Asks for no host memory.
        case MLX5_CMD_OP_QUERY_SPECIAL_CONTEXTS:
        case MLX5_CMD_OP_QUERY_LAG:  // No ports are aggregated.
        case MLX5_CMD_OP_NOP:
            return OK;
        case MLX5_CMD_OP_QUERY_HCA_CAP:
            return query_caps(device, command);
        case MLX5_CMD_OP_SET_HCA_CAP:
            return set_caps(device, command);
        case MLX5_CMD_OP_ACCESS_REG:
            return device->config.ether ? access_ethernet_register(device, command)
                                        : access_register(command);
        case MLX5_CMD_OP_RST2INIT_QP:
        case MLX5_CMD_OP_INIT2INIT_QP:
        case MLX5_CMD_OP_INIT2RTR_QP:
        case MLX5_CMD_OP_RTR2RTS_QP:
        case MLX5_CMD_OP_RTS2RTS_QP:
        case MLX5_CMD_OP_SQERR2RTS_QP:
        case MLX5_CMD_OP_2ERR_QP:
        case MLX5_CMD_OP_2RST_QP:
        case MLX5_CMD_OP_QUERY_QP:
        case MLX5_CMD_OP_ATTACH_TO_MCG:
        case MLX5_CMD_OP_DETACH_FROM_MCG:
            return act_on(device, QP, command);
        case MLX5_CMD_OP_MODIFY_RMP:
        case MLX5_CMD_OP_QUERY_RMP:
            return act_on(device, RMP, command);
        case MLX5_CMD_OP_MODIFY_CQ:
        case MLX5_CMD_OP_QUERY_CQ:
            return act_on(device, CQ, command);
        case MLX5_CMD_OP_QUERY_MKEY:
            return act_on(device, MKEY, command);
        case MLX5_CMD_OP_MODIFY_SQ:
            return start_sq(device, command);
        default:
            return query_identity(device, command);
    }
}
