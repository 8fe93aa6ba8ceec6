#include "events.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

// The lowest bit of an entry's last byte says on which lap of the ring it was written.
enum { ENTRY_SIZE = 64, LAST_BYTE = ENTRY_SIZE - 1 };

// Byte offsets in an EQ entry.
enum { EQE_TYPE = 1, EQE_SUBTYPE = 3, EQE_SLOTS = 32, EQE_PORT = 40, EQE_QUEUE = 56 };

#define EQ_FIELD(eq, field) GET(create_eq_in, (eq)->command, eq_context_entry.field)

// The EQ's page list ends its creating command.
static uint8_t* slot_of(struct device* device, const struct object* eq, uint32_t index) {
    enum { OFFSETS_PER_PAGE = 64, ADDRESS_SIZE = 8 };
    uint64_t page_size = (uint64_t)PAGE << EQ_FIELD(eq, log_page_size);
    uint64_t offset =
        page_size / OFFSETS_PER_PAGE * EQ_FIELD(eq, page_offset) + (uint64_t)index * ENTRY_SIZE;
    const uint8_t* page = AT(create_eq_in, eq->command, pas) + offset / page_size * ADDRESS_SIZE;
    if (page + ADDRESS_SIZE > eq->command + eq->command_size)
        errx(EXIT_FAILURE, "an EQ is larger than its pages");
    return device_dma(device, load(page, ADDRESS_SIZE) + offset % page_size, ENTRY_SIZE);
}

static void post(struct device* device, struct object* eq, const uint8_t* entry) {
    if (!eq) return;
    uint32_t count = eq->produced++;
    unsigned log_entries = EQ_FIELD(eq, log_eq_size);
    uint8_t* slot = slot_of(device, eq, count % (1ULL << log_entries));
    memcpy(slot, entry, LAST_BYTE);
    __atomic_store_n(slot + LAST_BYTE, count >> log_entries & 1, __ATOMIC_RELEASE);
    eventfd_write(device->vectors[EQ_FIELD(eq, intr) % VECTORS], 1);
}

struct object* eq_for(struct device* device, enum event event) {
    FOR_EACH(eq, &device->books, EQ)
    if (GET(create_eq_in, eq->command, event_bitmask[0]) >> event & 1) return eq;
    return NULL;
}

// A completion goes to the EQ that its CQ names.
void report_event(struct device* device, const uint8_t* entry) {
    struct books* books = &device->books;
    if (entry[EQE_TYPE] != EVENT_COMPLETION) {
        post(device, eq_for(device, entry[EQE_TYPE]), entry);
        return;
    }
    const struct object* cq = books_find(books, CQ, load(entry + EQE_QUEUE, 4), KERNEL_UID);
    uint32_t eq = GET(create_cq_in, cq->command, cq_context.c_eqn_or_apu_element);
    post(device, books_find(books, EQ, eq, KERNEL_UID), entry);
}

void report_command(struct device* device, unsigned slot) {
    uint8_t entry[ENTRY_SIZE] = {[EQE_TYPE] = EVENT_COMMAND};
    store(entry + EQE_SLOTS, 4, 1U << slot);
    report_event(device, entry);
}

void report_completion(struct device* device, const struct object* cq) {
    uint8_t entry[ENTRY_SIZE] = {[EQE_TYPE] = EVENT_COMPLETION};
    store(entry + EQE_QUEUE, 4, cq->id);
    report_event(device, entry);
}

void report_port(struct device* device) {
    enum { DOWN = 1, ACTIVE = 4, FIRST_PORT = 1 << 4 };
    uint8_t entry[ENTRY_SIZE] = {[EQE_TYPE] = EVENT_PORT_CHANGE, [EQE_PORT] = FIRST_PORT};
    entry[EQE_SUBTYPE] = device->port_down ? DOWN : ACTIVE;
    report_event(device, entry);
}
