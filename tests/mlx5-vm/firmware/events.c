#include "events.h"

#include <string.h>
#include <sys/eventfd.h>

#include "memory.h"

// EQ and CQ entries are equally large, and the lowest bit of their last byte
// says on which lap of the ring they were written.
enum { ENTRY_SIZE = 64, LAST_BYTE = ENTRY_SIZE - 1 };

// Byte offsets in an EQ entry.
enum {
    EQE_TYPE = 1,
    EQE_SUBTYPE = 3,
    EQE_SLOTS = 32,
    EQE_FAILED_CQ = 32,
    EQE_PORT = 40,
    EQE_CQ_SYNDROME = 43,
    EQE_QUEUE = 56,
};

// Byte offsets in a CQ entry.
enum {
    CQE_REMOTE_LID = 22,
    CQE_REMOTE_QP = 25,
    CQE_USER_INDEX = 33,
    CQE_IMMEDIATE = 36,
    CQE_LENGTH = 44,
    CQE_TIME = 48,
    CQE_SYNDROME = 55,
    CQE_OPCODE = 56,
    CQE_QP = 57,
    CQE_INDEX = 60,
};

// A CQ's doorbell record: the entries consumed, then the last request for an event.
enum { RECORD_CONSUMED = 0, RECORD_ARM = 4, RECORD_SIZE = 8 };
enum { COUNT_MASK = 0xffffff, ARM_SOLICITED_ONLY = 1 << 24, ARM_SEQUENCE_SHIFT = 28 };

#define EQ_FIELD(eq, field) GET(create_eq_in, (eq)->command, eq_context_entry.field)
#define CQ_FIELD(cq, field) GET(create_cq_in, (cq)->command, cq_context.field)
#define QP_FIELD(qp, field) GET(create_qp_in, (qp)->command, qpc.field)

// Entries that are larger than ENTRY_SIZE have their padding in front.
static void produce(struct device* device, struct object* queue, const struct region* ring,
                    unsigned log_entries, size_t stride, const uint8_t* entry) {
    uint32_t count = queue->progress.produced++;
    uint64_t end = (count % (1ULL << log_entries) + 1) * stride;
    uint8_t* slot = region_at(device, ring, end - ENTRY_SIZE, ENTRY_SIZE);
    memcpy(slot, entry, LAST_BYTE);
    __atomic_store_n(slot + LAST_BYTE, entry[LAST_BYTE] | (count >> log_entries & 1),
                     __ATOMIC_RELEASE);
}

static void post(struct device* device, struct object* eq, const uint8_t* entry) {
    if (!eq) return;
    struct region ring = ring_region(eq, AT(create_eq_in, eq->command, pas),
                                     EQ_FIELD(eq, log_page_size), EQ_FIELD(eq, page_offset));
    produce(device, eq, &ring, EQ_FIELD(eq, log_eq_size), ENTRY_SIZE, entry);
    eventfd_write(device->vectors[EQ_FIELD(eq, intr) % VECTORS], 1);
}

struct object* eq_for(struct device* device, enum event event) {
    FOR_EACH(eq, &device->books, EQ)
    if (GET(create_eq_in, eq->command, event_bitmask[0]) >> event & 1) return eq;
    return NULL;
}

static void report(struct device* device, const uint8_t* entry) {
    post(device, eq_for(device, entry[EQE_TYPE]), entry);
}

void report_command(struct device* device, unsigned slot) {
    uint8_t entry[ENTRY_SIZE] = {[EQE_TYPE] = EVENT_COMMAND};
    store(entry + EQE_SLOTS, 4, 1U << slot);
    report(device, entry);
}

void report_completion(struct device* device, const struct object* cq) {
    uint8_t entry[ENTRY_SIZE] = {[EQE_TYPE] = EVENT_COMPLETION};
    store(entry + EQE_QUEUE, 4, cq->id);
    post(device, books_find(&device->books, EQ, CQ_FIELD(cq, c_eqn_or_apu_element), KERNEL_UID),
         entry);
}

void report_port(struct device* device) {
    enum { DOWN = 1, ACTIVE = 4, FIRST_PORT = 1 << 4 };
    uint8_t entry[ENTRY_SIZE] = {[EQE_TYPE] = EVENT_PORT_CHANGE, [EQE_PORT] = FIRST_PORT};
    entry[EQE_SUBTYPE] = device->port_down ? DOWN : ACTIVE;
    report(device, entry);
}

void report_qp(struct device* device, const struct object* qp, enum event event) {
    uint8_t entry[ENTRY_SIZE] = {[EQE_TYPE] = event};
    store(entry + EQE_QUEUE, 4, qp->id);
    report(device, entry);
}

static void report_overrun(struct device* device, const struct object* cq) {
    enum { OVERRUN = 1 };
    uint8_t entry[ENTRY_SIZE] = {[EQE_TYPE] = EVENT_CQ_ERROR, [EQE_CQ_SYNDROME] = OVERRUN};
    store(entry + EQE_FAILED_CQ, 4, cq->id);
    report(device, entry);
}

// A CQ that was made through DEVX gets no entries.
static bool is_served(const struct object* cq) {
    return cq && !GET(create_cq_in, cq->command, cq_umem_valid) && !cq->progress.overrun;
}

static uint8_t* record_of(struct device* device, const struct object* cq) {
    return device_dma(device, CQ_FIELD(cq, dbr_addr), RECORD_SIZE);
}

static bool is_full(struct device* device, const struct object* cq) {
    uint32_t consumed = load_shared(record_of(device, cq) + RECORD_CONSUMED);
    return ((cq->progress.produced - consumed) & COUNT_MASK) >> CQ_FIELD(cq, log_cq_size);
}

void complete(struct device* device, const struct object* qp, const struct completion* completion) {
    bool send = completion->kind == SEND_DONE || completion->kind == SEND_FAILED;
    uint32_t id = send ? QP_FIELD(qp, cqn_snd) : QP_FIELD(qp, cqn_rcv);
    struct object* cq = books_find(&device->books, CQ, id, KERNEL_UID);
    if (!is_served(cq)) return;
    if (!CQ_FIELD(cq, oi) && is_full(device, cq)) {
        cq->progress.overrun = true;
        report_overrun(device, cq);
        return;
    }

    uint8_t entry[ENTRY_SIZE] = {[CQE_OPCODE] = completion->opcode};
    store(entry + CQE_REMOTE_LID, 2, QP_FIELD(qp, primary_address_path.rlid));
    store(entry + CQE_REMOTE_QP, 3, QP_FIELD(qp, remote_qpn));
    store(entry + CQE_USER_INDEX, 3, QP_FIELD(qp, user_index));
    store(entry + CQE_IMMEDIATE, 4, completion->immediate);
    store(entry + CQE_LENGTH, 4, completion->length);
    if (completion->syndrome)
        entry[CQE_SYNDROME] = completion->syndrome;
    else
        store(entry + CQE_TIME, 8, device_time());
    store(entry + CQE_QP, 3, qp->id);
    store(entry + CQE_INDEX, 2, completion->index);
    entry[LAST_BYTE] = completion->kind << 4 | completion->solicited << 1;

    struct region ring = ring_region(cq, AT(create_cq_in, cq->command, pas),
                                     CQ_FIELD(cq, log_page_size), CQ_FIELD(cq, page_offset));
    size_t stride = CQ_FIELD(cq, cqe_sz) ? 2 * ENTRY_SIZE : ENTRY_SIZE;
    produce(device, cq, &ring, CQ_FIELD(cq, log_cq_size), stride, entry);
    if (completion->solicited || completion->syndrome)
        cq->progress.solicited = cq->progress.produced;
}

// A CQ is armed when the sequence number of its request is that of its next event. The first
// is 0, which a fresh record would show too, once another CQ's doorbell has it read.
void disarm_cq(struct device* device, struct object* cq) {
    cq->progress.arm = 3U << ARM_SEQUENCE_SHIFT;
    if (is_served(cq)) store_shared(record_of(device, cq) + RECORD_ARM, cq->progress.arm);
}

static bool owes_event(const struct progress* progress) {
    uint32_t arm = progress->arm;
    uint32_t unseen = (progress->produced - arm) & COUNT_MASK;
    uint32_t ignored = arm & ARM_SOLICITED_ONLY ? progress->produced - progress->solicited : 0;
    return arm >> ARM_SEQUENCE_SHIFT == progress->events % 4 && unseen > ignored;
}

void notify_cqs(struct device* device) {
    struct books* books = &device->books;
    FOR_EACH(cq, books, CQ) {
        struct object* uar = books_find(books, UAR, CQ_FIELD(cq, uar_page), KERNEL_UID);
        if (uar->progress.arm_rung && is_served(cq))
            cq->progress.arm = load_shared(record_of(device, cq) + RECORD_ARM);
        if (!cq->progress.produced || !owes_event(&cq->progress)) continue;
        cq->progress.events++;
        report_completion(device, cq);
    }
}
