// The data path: runs the work requests of RC QPs, each in one step and in order.
//
// It finds them through each QP's doorbell record. Sends also need a doorbell on its UAR page.
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "events.h"
#include "memory.h"

enum opcode {
    NOP = 0x00,
    WRITE = 0x08,
    WRITE_WITH_IMMEDIATE = 0x09,
    SEND = 0x0a,
    SEND_WITH_IMMEDIATE = 0x0b,
    READ = 0x10,
};

enum syndrome {
    SUCCESS = 0x00,
    LOCAL_LENGTH_ERROR = 0x01,
    LOCAL_OPERATION_ERROR = 0x02,
    LOCAL_PROTECTION_ERROR = 0x04,
    FLUSHED = 0x05,
    REMOTE_INVALID_REQUEST = 0x12,
    REMOTE_ACCESS_ERROR = 0x13,
    REMOTE_OPERATION_ERROR = 0x14,
    NO_ANSWER = 0x15,
    RECEIVER_NOT_READY = 0x16,
};

// A work request is made of segments. In the send queue it fills whole blocks.
enum { SEGMENT = 16, BLOCK = 64, MAX_SEGMENTS = 63 };

// Byte offsets in the control, remote address and data segments, and in the doorbell record.
enum { CONTROL_OPCODE = 3, CONTROL_SEGMENTS = 7, CONTROL_FLAGS = 11, CONTROL_IMMEDIATE = 12 };
enum { REMOTE_ADDRESS = 0, REMOTE_KEY = 8 };
enum { DATA_LENGTH = 0, DATA_KEY = 4, DATA_INLINE = 4, DATA_ADDRESS = 8 };
enum { RECORD_RECEIVES = 0, RECORD_SENDS = 4 };

enum { SOLICITED = 1 << 1, SIGNALED = 1 << 3, END_OF_LIST_KEY = 0x100 };

struct qp {
    struct device* device;
    struct object* object;
};

// The data segments of a work request.
struct list {
    uint8_t bytes[MAX_SEGMENTS * SEGMENT];
    size_t size;
};

struct request {
    enum opcode opcode;
    uint8_t flags;
    uint32_t immediate;
    uint64_t remote_address;
    uint32_t remote_key;
    struct list list;
    unsigned blocks;
    uint8_t* data;  // The message, on its way.
    uint64_t length;
};

#define FIELD(qp, field) GET(create_qp_in, (qp).object->command, qpc.field)

// ---- Lists of data segments ----

static bool is_inline(const uint8_t* segment) {
    return get_bits(segment + DATA_LENGTH, 0, 1);
}

static size_t segment_length(const uint8_t* segment) {
    return get_bits(segment + DATA_LENGTH, 1, 31);
}

static size_t segment_size(const uint8_t* segment) {
    size_t size = is_inline(segment) ? DATA_INLINE + segment_length(segment) : SEGMENT;
    return (size + SEGMENT - 1) / SEGMENT * SEGMENT;
}

// UINT64_MAX if inline data runs past the end.
static uint64_t list_length(const struct list* list) {
    uint64_t length = 0;
    size_t at = 0;
    for (; at < list->size; at += segment_size(list->bytes + at))
        length += segment_length(list->bytes + at);
    return at == list->size ? length : UINT64_MAX;
}

// Gathers or scatters the request's message, which the list must have room for.
static bool list_copy(struct qp qp, const struct list* list, enum access access,
                      const struct request* request) {
    const uint8_t* segment = list->bytes;
    for (size_t done = 0; done < request->length; segment += segment_size(segment)) {
        size_t chunk = segment_length(segment);
        if (chunk > request->length - done) chunk = request->length - done;
        if (is_inline(segment) && access == LOCAL_READ)
            memcpy(request->data + done, segment + DATA_INLINE, chunk);
        else if (is_inline(segment) ||
                 !mkey_copy(qp.device, qp.object, access, load(segment + DATA_KEY, 4),
                            load(segment + DATA_ADDRESS, 8), request->data + done, chunk))
            return false;
        done += chunk;
    }
    return true;
}

// ---- A QP's buffer: the receive queue, then the send queue ----

static size_t receive_slots(struct qp qp) {
    enum { HAS_OWN_QUEUE = 0 };
    return FIELD(qp, rq_type) == HAS_OWN_QUEUE ? 1U << FIELD(qp, log_rq_size) : 0;
}

static size_t receive_size(struct qp qp) {
    return SEGMENT << FIELD(qp, log_rq_stride);
}

static size_t send_blocks(struct qp qp) {
    return FIELD(qp, no_sq) ? 0 : 1U << FIELD(qp, log_sq_size);
}

static const uint8_t* segment_at(struct qp qp, size_t offset) {
    struct region buffer = ring_region(qp.object, AT(create_qp_in, qp.object->command, pas),
                                       FIELD(qp, log_page_size), FIELD(qp, page_offset));
    return region_at(qp.device, &buffer, offset, SEGMENT);
}

// A segment of the next send request, which may wrap around the end of the queue.
static const uint8_t* send_segment(struct qp qp, unsigned index) {
    size_t offset = qp.object->progress.sent * BLOCK + index * SEGMENT;
    return segment_at(qp,
                      receive_slots(qp) * receive_size(qp) + offset % (send_blocks(qp) * BLOCK));
}

static uint16_t recorded(struct qp qp, size_t counter) {
    return load_shared(device_dma(qp.device, FIELD(qp, dbr_addr) + counter, 4));
}

// A count that the queue could not hold is ignored.
static unsigned pending(uint16_t posted, uint16_t done, size_t capacity) {
    uint16_t count = posted - done;
    return count <= capacity ? count : 0;
}

static unsigned pending_receives(struct qp qp) {
    return pending(recorded(qp, RECORD_RECEIVES), qp.object->progress.received, receive_slots(qp));
}

static unsigned pending_blocks(struct qp qp) {
    return pending(qp.object->progress.posted, qp.object->progress.sent, send_blocks(qp));
}

static void append(struct list* list, const uint8_t* segment) {
    memcpy(list->bytes + list->size, segment, SEGMENT);
    list->size += SEGMENT;
}

static struct list next_receive(struct qp qp) {
    struct list list = {0};
    size_t start = qp.object->progress.received % receive_slots(qp) * receive_size(qp);
    while (list.size < receive_size(qp) && list.size < sizeof list.bytes) {
        const uint8_t* segment = segment_at(qp, start + list.size);
        if (load(segment + DATA_KEY, 4) == END_OF_LIST_KEY) break;
        append(&list, segment);
    }
    return list;
}

static bool is_rdma(enum opcode opcode) {
    return opcode == WRITE || opcode == WRITE_WITH_IMMEDIATE || opcode == READ;
}

static bool needs_receive(enum opcode opcode) {
    return opcode == SEND || opcode == SEND_WITH_IMMEDIATE || opcode == WRITE_WITH_IMMEDIATE;
}

static struct request next_send(struct qp qp) {
    const uint8_t* control = send_segment(qp, 0);
    unsigned segments = control[CONTROL_SEGMENTS] & MAX_SEGMENTS;
    struct request request = {
        .opcode = control[CONTROL_OPCODE],
        .flags = control[CONTROL_FLAGS],
        .immediate = load(control + CONTROL_IMMEDIATE, 4),
        .blocks = segments ? (segments * SEGMENT + BLOCK - 1) / BLOCK : 1,
    };
    unsigned index = 1;
    if (is_rdma(request.opcode)) {
        const uint8_t* remote = send_segment(qp, index++);
        request.remote_address = load(remote + REMOTE_ADDRESS, 8);
        request.remote_key = load(remote + REMOTE_KEY, 4);
    }
    for (; index < segments; index++)
        append(&request.list, send_segment(qp, index));
    request.length = list_length(&request.list);
    return request;
}

// Datagrams are sent and lost. The kernel sends some after a port event, and waits for that.
static bool is_datagram(struct qp qp) {
    return FIELD(qp, st) == MLX5_QPC_ST_UD || FIELD(qp, st) == MLX5_QPC_ST_QP1;
}

// QPs that were made through DEVX carry no data.
static bool is_served(struct qp qp) {
    return qp.object && (FIELD(qp, st) == MLX5_QPC_ST_RC || is_datagram(qp)) &&
           !GET(create_qp_in, qp.object->command, wq_umem_valid);
}

static void enter_error_state(struct qp qp) {
    SET(create_qp_in, qp.object->command, qpc.state, MLX5_QPC_STATE_ERR);
}

// ---- The responder. Its functions return what the requester is told. ----

static void finish_receive(struct qp qp, struct completion completion) {
    completion.index = qp.object->progress.received++;
    complete(qp.device, qp.object, &completion);
}

static void fail_receive(struct qp qp, enum syndrome syndrome) {
    enter_error_state(qp);
    finish_receive(qp, (struct completion){.kind = RECEIVE_FAILED, .syndrome = syndrome});
}

static enum syndrome serve_send(struct qp qp, const struct request* request) {
    struct list list = next_receive(qp);
    uint64_t room = list_length(&list);
    if (room < request->length || room == UINT64_MAX) {
        fail_receive(qp, LOCAL_LENGTH_ERROR);
        return REMOTE_INVALID_REQUEST;
    }
    if (!list_copy(qp, &list, LOCAL_WRITE, request)) {
        fail_receive(qp, LOCAL_PROTECTION_ERROR);
        return REMOTE_OPERATION_ERROR;
    }
    return SUCCESS;
}

static enum syndrome serve_rdma(struct qp qp, const struct request* request) {
    bool read = request->opcode == READ;
    bool enabled = read ? FIELD(qp, rre) : FIELD(qp, rwe);
    if (enabled &&
        mkey_copy(qp.device, qp.object, read ? REMOTE_READ : REMOTE_WRITE, request->remote_key,
                  request->remote_address, request->data, request->length))
        return SUCCESS;
    enter_error_state(qp);
    report_qp(qp.device, qp.object, enabled ? EVENT_ACCESS_ERROR : EVENT_INVALID_REQUEST);
    return enabled ? REMOTE_ACCESS_ERROR : REMOTE_INVALID_REQUEST;
}

static enum syndrome respond(struct qp qp, const struct request* request) {
    enum opcode opcode = request->opcode;
    if (needs_receive(opcode) && !pending_receives(qp)) return RECEIVER_NOT_READY;
    enum syndrome syndrome = is_rdma(opcode) ? serve_rdma(qp, request) : serve_send(qp, request);
    if (syndrome != SUCCESS || !needs_receive(opcode)) return syndrome;

    struct completion completion = {
        .kind = RECEIVED, .length = request->length, .solicited = request->flags & SOLICITED};
    if (opcode != SEND) {
        completion.kind = is_rdma(opcode) ? RECEIVED_WRITE : RECEIVED_WITH_IMMEDIATE;
        completion.immediate = request->immediate;
    }
    finish_receive(qp, completion);
    return SUCCESS;
}

// ---- The requester ----

// The QP that this one sends to, with no object if nothing would get there.
static struct qp destination(struct qp qp) {
    unsigned index = FIELD(qp, primary_address_path.rlid) - FIRST_LID;
    if (index >= qp.device->config.devices || qp.device->fabric[index].port_down)
        return (struct qp){0};
    struct device* device = &qp.device->fabric[index];
    return (struct qp){device, books_find(&device->books, QP, FIELD(qp, remote_qpn), KERNEL_UID)};
}

static bool answers(struct qp peer, struct qp qp) {
    return is_served(peer) && destination(peer).object == qp.object &&
           (FIELD(peer, state) == MLX5_QPC_STATE_RTR || FIELD(peer, state) == MLX5_QPC_STATE_RTS);
}

static enum syndrome exchange(struct qp qp, const struct request* request) {
    bool read = request->opcode == READ;
    if (!read && !list_copy(qp, &request->list, LOCAL_READ, request)) return LOCAL_PROTECTION_ERROR;
    struct qp peer = destination(qp);
    enum syndrome syndrome = answers(peer, qp) ? respond(peer, request) : NO_ANSWER;
    if (syndrome == SUCCESS && read && !list_copy(qp, &request->list, LOCAL_WRITE, request))
        return LOCAL_PROTECTION_ERROR;
    return syndrome;
}

static enum syndrome attempt(struct qp qp, struct request* request) {
    if (FIELD(qp, state) == MLX5_QPC_STATE_ERR) return FLUSHED;
    if (request->opcode == NOP || is_datagram(qp)) return SUCCESS;
    if (!is_rdma(request->opcode) && !needs_receive(request->opcode)) return LOCAL_OPERATION_ERROR;
    if (request->length > 1U << LOG_MAX_MESSAGE) return LOCAL_LENGTH_ERROR;
    request->data = malloc(request->length + 1);
    if (!request->data) err(EXIT_FAILURE, "malloc");
    enum syndrome syndrome = exchange(qp, request);
    free(request->data);
    return syndrome;
}

// For how many nanoseconds a request is retried before it ends with this syndrome.
static uint64_t patience(struct qp qp, enum syndrome syndrome) {
    enum { ACK_UNIT = 4096, RNR_UNIT = 10000, LONGEST_RNR_CODE = 32, ENDLESS_RNR_RETRY = 7 };
    if (syndrome == NO_ANSWER) {
        unsigned timeout = FIELD(qp, primary_address_path.ack_timeout);
        return timeout ? (FIELD(qp, retry_count) + 1) * ACK_UNIT << timeout : UINT64_MAX;
    }
    if (syndrome == RECEIVER_NOT_READY) {
        // The receiver's timer doubles with every second code.
        unsigned code = FIELD(destination(qp), min_rnr_nak);
        uint64_t timer = (uint64_t)RNR_UNIT << (code ? code : LONGEST_RNR_CODE) / 2;
        uint64_t retries = FIELD(qp, rnr_retry);
        return retries == ENDLESS_RNR_RETRY ? UINT64_MAX : retries * timer;
    }
    return 0;
}

// Returns the blocks that the request took, or 0 if it has to be tried again.
static unsigned run_send(struct qp qp) {
    struct progress* progress = &qp.object->progress;
    struct request request = next_send(qp);
    enum syndrome syndrome = attempt(qp, &request);
    uint64_t now = device_time();
    if (!progress->waiting_since) progress->waiting_since = now;
    if (now - progress->waiting_since < patience(qp, syndrome)) return 0;

    struct completion completion = {
        .kind = syndrome == SUCCESS ? SEND_DONE : SEND_FAILED,
        .syndrome = syndrome,
        .opcode = request.opcode,
        .index = progress->sent,
        .length = request.length,
    };
    if (syndrome != SUCCESS) enter_error_state(qp);
    if (syndrome != SUCCESS || request.flags & SIGNALED)
        complete(qp.device, qp.object, &completion);
    progress->waiting_since = 0;
    progress->sent += request.blocks;
    return request.blocks;
}

static bool run_qp(struct qp qp) {
    unsigned state = FIELD(qp, state);
    struct object* uar = books_find(&qp.device->books, UAR, FIELD(qp, uar_page), KERNEL_UID);
    // Just after a reset, the record still holds the old count.
    if (uar->progress.send_rung && state != MLX5_QPC_STATE_RST)
        qp.object->progress.posted = recorded(qp, RECORD_SENDS);
    if (state != MLX5_QPC_STATE_RTS && state != MLX5_QPC_STATE_ERR) return false;
    unsigned flushed = state == MLX5_QPC_STATE_ERR ? pending_receives(qp) : 0;
    for (unsigned i = 0; i < flushed; i++)
        fail_receive(qp, FLUSHED);

    unsigned done = 0;
    for (unsigned posted = pending_blocks(qp); done < posted;) {
        unsigned blocks = run_send(qp);
        if (!blocks) break;
        done += blocks;
    }
    return flushed || done;
}

bool run_qps(struct device* device) {
    bool worked = false;
    FOR_EACH(object, &device->books, QP) {
        struct qp qp = {device, object};
        worked |= is_served(qp) && run_qp(qp);
    }
    return worked;
}
