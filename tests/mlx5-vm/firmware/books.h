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
};

enum kind { UCTX, UAR, PD, TRANSPORT_DOMAIN, UMEM, MKEY, EQ, CQ, QP, RMP, SQ, KINDS };

enum { KERNEL_UID = 0, SHARED_UID = 0xffff, MAX_USES = 8 };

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
    uint32_t produced;  // The entries written to an EQ.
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
