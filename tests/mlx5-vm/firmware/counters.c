#include "counters.h"

#include <stdio.h>

#include "layout.h"

#define OPCODE(name) \
    { MLX5_CMD_OP_##name, #name }

static const struct {
    uint16_t opcode;
    const char* name;
} known[] = {
    OPCODE(ENABLE_HCA),
    OPCODE(DISABLE_HCA),
    OPCODE(INIT_HCA),
    OPCODE(TEARDOWN_HCA),
    OPCODE(QUERY_ISSI),
    OPCODE(SET_ISSI),
    OPCODE(QUERY_PAGES),
    OPCODE(QUERY_HCA_CAP),
    OPCODE(SET_HCA_CAP),
    OPCODE(QUERY_ADAPTER),
    OPCODE(QUERY_SPECIAL_CONTEXTS),
    OPCODE(ACCESS_REG),
    OPCODE(NOP),
    OPCODE(QUERY_LAG),
    OPCODE(MAD_IFC),
    OPCODE(QUERY_NIC_VPORT_CONTEXT),
    OPCODE(QUERY_HCA_VPORT_CONTEXT),
    OPCODE(QUERY_HCA_VPORT_GID),
    OPCODE(QUERY_HCA_VPORT_PKEY),
    OPCODE(CREATE_UCTX),
    OPCODE(DESTROY_UCTX),
    OPCODE(ALLOC_UAR),
    OPCODE(DEALLOC_UAR),
    OPCODE(ALLOC_PD),
    OPCODE(DEALLOC_PD),
    OPCODE(ALLOC_TRANSPORT_DOMAIN),
    OPCODE(DEALLOC_TRANSPORT_DOMAIN),
    OPCODE(CREATE_UMEM),
    OPCODE(DESTROY_UMEM),
    OPCODE(CREATE_MKEY),
    OPCODE(DESTROY_MKEY),
    OPCODE(QUERY_MKEY),
    OPCODE(CREATE_EQ),
    OPCODE(DESTROY_EQ),
    OPCODE(CREATE_CQ),
    OPCODE(DESTROY_CQ),
    OPCODE(MODIFY_CQ),
    OPCODE(QUERY_CQ),
    OPCODE(CREATE_QP),
    OPCODE(DESTROY_QP),
    OPCODE(QUERY_QP),
    OPCODE(RST2INIT_QP),
    OPCODE(INIT2INIT_QP),
    OPCODE(INIT2RTR_QP),
    OPCODE(RTR2RTS_QP),
    OPCODE(RTS2RTS_QP),
    OPCODE(SQERR2RTS_QP),
    OPCODE(2ERR_QP),
    OPCODE(2RST_QP),
    OPCODE(ATTACH_TO_MCG),
    OPCODE(DETACH_FROM_MCG),
    OPCODE(CREATE_RMP),
    OPCODE(MODIFY_RMP),
    OPCODE(QUERY_RMP),
    OPCODE(DESTROY_RMP),
    OPCODE(CREATE_SQ),
    OPCODE(DESTROY_SQ),
    OPCODE(MODIFY_SQ),
};

enum { KNOWN = sizeof known / sizeof *known };
_Static_assert(sizeof known / sizeof *known <= MAX_COUNTED_OPCODES, "every opcode needs a counter");

void counters_add(struct counters* counters, uint16_t opcode) {
    size_t i = 0;
    while (i < KNOWN && known[i].opcode != opcode)
        i++;
    counters->total++;
    if (i < KNOWN)
        counters->by_opcode[i]++;
    else
        counters->other++;
}

static size_t print_line(char* text, size_t size, const char* name, unsigned long long count) {
    return snprintf(text, size, "%-24s %10llu\n", name, count);
}

void counters_print(const struct counters* counters, char* text, size_t size) {
    size_t used = print_line(text, size, "total", counters->total);
    for (size_t i = 0; i < KNOWN; i++)
        used += print_line(text + used, size - used, known[i].name, counters->by_opcode[i]);
    print_line(text + used, size - used, "other", counters->other);
}
