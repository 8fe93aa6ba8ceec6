// The firmware's books: which objects exist, who owns them and what they use.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Command status, with the errno that mlx5_core makes of it.
enum status {
    OK = 0x00,
    BAD_OPCODE = 0x02,          // EINVAL
    BAD_PARAMETER = 0x03,       // EINVAL
    BAD_RESOURCE = 0x05,        // EINVAL
    LIMIT_EXCEEDED = 0x08,      // ENOMEM
    BAD_RESOURCE_STATE = 0x09,  // EINVAL
    BAD_QP_STATE = 0x10,        // EINVAL
};

enum kind { UCTX, UAR, PD, TRANSPORT_DOMAIN, UMEM, MKEY, EQ, CQ, QP, RMP, SQ, KINDS };

enum { KERNEL_UID = 0, SHARED_UID = 0xffff, MAX_USES = 8 };

// How far a queue has come, and what was just written to a UAR page.
struct progress {
    uint32_t produced;       // EQ and CQ: entries written.
    uint32_t solicited;      // CQ: entries up to the last solicited one.
    uint32_t events;         // CQ: completion events sent.
    uint32_t arm;            // CQ: the request for an event, as of the last doorbell.
    bool overrun;            // CQ: takes no more entries.
    uint16_t posted;         // QP: 64-byte blocks of the send queue, as of the last doorbell.
    uint16_t sent;           // QP: 64-byte blocks of the send queue done.
    uint16_t received;       // QP: receive requests done.
    uint64_t waiting_since;  // QP: when the next send first had to be retried, or 0.
    bool send_rung;          // UAR: this poll found a doorbell in a BlueFlame register.
    bool arm_rung;           // UAR: this poll found one in the CQ register.
};

struct object {
    bool live;
    bool privileged;
    uint16_t uid;
    uint32_t id;
    unsigned users;
    unsigned use_count;
    struct object* uses[MAX_USES];
    uint8_t* command;  // The creating command, which holds the object's context.
    size_t command_size;
    struct progress progress;
};

struct table {
    uint32_t first_id;
    uint32_t capacity;
    uint32_t live;
    uint32_t reach;  // No object beyond this many has ever been live.
    struct object* objects;
};

struct books {
    struct table tables[KINDS];
    unsigned privileged;  // User contexts that were granted a capability.
    unsigned refused;     // Commands that failed, for any reason.
};

void books_open(struct books* books, enum kind kind, uint32_t first_id, uint32_t capacity);

// Returns the object if it exists and `uid` may use it.
struct object* books_find(struct books* books, enum kind kind, uint32_t id, uint16_t uid);

// Returns the live object after `previous`, or the first one after NULL.
struct object* books_next(struct books* books, enum kind kind, struct object* previous);

#define FOR_EACH(name, books, kind) \
    for (struct object* name = NULL; (name = books_next(books, kind, name));)

// Notes that `draft` uses another object. False if its owner may not.
bool books_use(struct books* books, struct object* draft, enum kind kind, uint32_t id);

// Enters `draft` under the lowest free id, with a copy of its command.
enum status books_add(struct books* books, enum kind kind, const struct object* draft,
                      uint32_t* id);

// Refuses while another object uses this one.
enum status books_remove(struct books* books, enum kind kind, uint32_t id, uint16_t uid);

// Forgets every object, as a function reset does.
void books_clear(struct books* books);

// Writes one "name count capacity" line per kind.
void books_print(const struct books* books, char* text, size_t size);
