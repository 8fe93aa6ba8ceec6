// What the device does through its BAR: the initialization segment, the
// command queue with its mailboxes, and the panel.
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "events.h"

// Byte offsets in the initialization segment.
enum {
    SEGMENT_FIRMWARE_VERSION = 0x00,
    SEGMENT_INTERFACE_VERSION = 0x04,
    SEGMENT_QUEUE_ADDRESS = 0x10,
    SEGMENT_INTERFACE_STATE = 0x16,
    SEGMENT_QUEUE_GEOMETRY = 0x17,
    SEGMENT_DOORBELL = 0x18,
    SEGMENT_HEALTH_SYNDROME = 0x23d,
    SEGMENT_CLOCK = 0x1000,
    SEGMENT_HEALTH_COUNTER = 0x1010,
};

// Byte offsets in a command queue entry and a mailbox.
enum {
    ENTRY_IN_SIZE = 4,
    ENTRY_IN_MAILBOX = 8,
    ENTRY_IN = 16,
    ENTRY_OUT = 32,
    ENTRY_OUT_MAILBOX = 48,
    ENTRY_OUT_SIZE = 56,
    ENTRY_OWNER = 63,
    MAILBOX_NEXT = 560,
};

enum { INLINE_BYTES = 16, MAILBOX_BYTES = 512, MAILBOX_SIZE = 576 };
enum { INTERFACE_VERSION = 5, LOG_ENTRY_SIZE = 6 };

// The doorbell is plain memory, so a second ring could overwrite the first.
// With two slots the driver has one command in flight: it keeps the other slot
// for page requests, which this firmware never makes.
enum { LOG_SLOTS = 1 };

_Static_assert(PANEL_OFFSET + sizeof(struct panel) <= FIRST_VAR_PAGE * PAGE, "the panel must fit");

static struct panel* panel_of(struct device* device) {
    return (struct panel*)(device->bar + PANEL_OFFSET);
}

uint8_t* device_dma(struct device* device, uint64_t address, size_t size) {
    if (address > device->ram_size || size > device->ram_size - address)
        errx(EXIT_FAILURE, "DMA outside guest memory at %#llx", (unsigned long long)address);
    return device->ram + address;
}

void device_clear(struct device* device) {
    books_clear(&device->books);
    data_path_clear(device->data_path);
}

// In nanoseconds.
static uint64_t device_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static void publish(struct device* device) {
    // Printed aside, so that a reader never sees the texts cut short.
    struct panel draft = {0};
    books_print(&device->books, draft.books, sizeof draft.books);
    counters_print(&device->counters, draft.commands, sizeof draft.commands);
    memcpy(panel_of(device)->books, draft.books, sizeof draft.books);
    memcpy(panel_of(device)->commands, draft.commands, sizeof draft.commands);
    // The driver overwrites this read-only byte whenever it sets the queue's address.
    device->bar[SEGMENT_QUEUE_GEOMETRY] = LOG_SLOTS << 4 | LOG_ENTRY_SIZE;
}

void device_start(struct device* device) {
    struct books* books = &device->books;
    unsigned first_uar = FIRST_VAR_PAGE + device->config.vars;
    books_open(books, UCTX, 1, 1 << LOG_MAX_UCTXS);
    books_open(books, UAR, first_uar, device->config.bar_pages - first_uar);
    books_open(books, PD, 1, device->config.pds);
    books_open(books, EQ, 1, 1 << LOG_MAX_EQS);
    const enum kind plentiful[] = {TRANSPORT_DOMAIN, UMEM, MKEY, CQ, QP, RMP, SQ};
    for (size_t i = 0; i < sizeof plentiful / sizeof *plentiful; i++)
        books_open(books, plentiful[i], 0x100, 1 << LOG_MAX_OBJECTS);
    device->data_path =
        data_path_open(device, report_event, device->bar, device->ram, device->ram_size);
    announce_port(device);
    reset_caps(device);

    // Version 0.0.1, which no card reports.
    store_shared(device->bar + SEGMENT_FIRMWARE_VERSION, 0);
    store_shared(device->bar + SEGMENT_INTERFACE_VERSION, INTERFACE_VERSION << 16 | 1);
    publish(device);
}

enum direction { FROM_GUEST, TO_GUEST };

// Copies a message whose head is in the queue entry and whose rest is in chained mailboxes.
static void transfer(struct device* device, enum direction direction, uint8_t* message, size_t size,
                     uint8_t* head, uint64_t mailbox) {
    uint8_t* guest = head;
    size_t room = INLINE_BYTES;
    for (;;) {
        size_t chunk = size < room ? size : room;
        if (direction == TO_GUEST)
            memcpy(guest, message, chunk);
        else
            memcpy(message, guest, chunk);
        message += chunk;
        size -= chunk;
        if (!size) return;
        guest = device_dma(device, mailbox, MAILBOX_SIZE);
        room = MAILBOX_BYTES;
        mailbox = load(guest + MAILBOX_NEXT, 8);
    }
}

static uint8_t* new_message(size_t size) {
    uint8_t* message = calloc(1, size < MIN_MESSAGE ? MIN_MESSAGE : size);
    if (!message) err(EXIT_FAILURE, "calloc");
    return message;
}

static void run_slot(struct device* device, unsigned slot) {
    uint64_t queue = load(device->bar + SEGMENT_QUEUE_ADDRESS, 8) & ~(uint64_t)(PAGE - 1);
    uint8_t* entry = device_dma(device, queue + (slot << LOG_ENTRY_SIZE), 1 << LOG_ENTRY_SIZE);
    size_t in_size = load(entry + ENTRY_IN_SIZE, 4);
    size_t out_size = load(entry + ENTRY_OUT_SIZE, 4);
    uint8_t* in = new_message(in_size);
    uint8_t* out = new_message(out_size);
    transfer(device, FROM_GUEST, in, in_size, entry + ENTRY_IN, load(entry + ENTRY_IN_MAILBOX, 8));

    // The driver polls for the commands that create and destroy this EQ.
    bool had_eq = eq_for(device, EVENT_COMMAND);
    // All commands share the header of this one.
    struct command command = {
        .opcode = GET(alloc_pd_in, in, opcode),
        .uid = GET(alloc_pd_in, in, uid),
        .modifier = GET(alloc_pd_in, in, op_mod),
        .in = in,
        .in_size = in_size,
        .out = out,
    };
    enum status status = execute(device, &command);
    SET(alloc_pd_out, out, status, status);
    device->books.refused += status != OK;
    counters_add(&device->counters, command.opcode);
    if (device->config.trace)
        fprintf(stderr,
                "firmware %u: opcode %#05x modifier %#x uid %u in %#x: status %#x out %#x\n",
                device->index, command.opcode, command.modifier, command.uid,
                (unsigned)load(in + 8, 4), status, (unsigned)load(out + 8, 4));
    publish(device);

    transfer(device, TO_GUEST, out, out_size, entry + ENTRY_OUT,
             load(entry + ENTRY_OUT_MAILBOX, 8));
    __atomic_store_n(entry + ENTRY_OWNER, 0, __ATOMIC_RELEASE);
    if (had_eq) report_command(device, slot);
    free(in);
    free(out);
}

// The driver ends this state when it next sets the queue's address, which shares the byte.
static bool crashed(const struct device* device) {
    enum { STATE_MASK = 7 };
    return (device->bar[SEGMENT_INTERFACE_STATE] & STATE_MASK) ==
           MLX5_INITIAL_SEG_NIC_INTERFACE_DISABLED;
}

static void inject(struct device* device, enum fault fault) {
    if (fault == FAULT_FATAL) {
        device_clear(device);
        publish(device);
        device->bar[SEGMENT_INTERFACE_STATE] |= MLX5_INITIAL_SEG_NIC_INTERFACE_DISABLED;
    } else if (device->port_down != (fault == FAULT_PORT_DOWN)) {
        device->port_down = !device->port_down;
        announce_port(device);
        report_port(device);
    }
}

bool device_poll(struct device* device) {
    enum fault fault = __atomic_load_n(&panel_of(device)->fault, __ATOMIC_ACQUIRE);
    if (fault != NO_FAULT) {
        inject(device, fault);
        __atomic_store_n(&panel_of(device)->fault, NO_FAULT, __ATOMIC_RELEASE);
    }

    __atomic_store_n(&panel_of(device)->bytes_served, data_path_bytes_served(device->data_path),
                     __ATOMIC_RELEASE);

    uint64_t now = device_time();
    store_shared(device->bar + SEGMENT_CLOCK, now >> 32);
    store_shared(device->bar + SEGMENT_CLOCK + 4, now);
    store_shared(device->bar + SEGMENT_HEALTH_COUNTER, now >> 20 & 0xffffff);

    uint32_t* doorbell = (uint32_t*)(device->bar + SEGMENT_DOORBELL);
    uint32_t rung = be32toh(__atomic_exchange_n(doorbell, 0, __ATOMIC_ACQUIRE));
    if (crashed(device)) {
        device->bar[SEGMENT_HEALTH_SYNDROME] = MLX5_INITIAL_SEG_HEALTH_SYNDROME_FW_INTERNAL_ERR;
        return false;
    }
    device->bar[SEGMENT_HEALTH_SYNDROME] = 0;
    // A card is far quicker with a doorbell than with a command, and programs count on that.
    if (rung) data_paths_run();
    for (unsigned slot = 0; slot < 1 << LOG_SLOTS; slot++)
        if (rung >> slot & 1) run_slot(device, slot);
    if (device->config.ether) wake_interface(device);
    return rung;
}
