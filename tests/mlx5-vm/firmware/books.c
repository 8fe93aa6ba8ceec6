#include "books.h"

#include <assert.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char* const kind_names[KINDS] = {
    [UCTX] = "uctx", [UAR] = "uar",   [PD] = "pd", [TRANSPORT_DOMAIN] = "transport_domain",
    [UMEM] = "umem", [MKEY] = "mkey", [EQ] = "eq", [CQ] = "cq",
    [QP] = "qp",     [RMP] = "rmp",   [SQ] = "sq",
};

void books_open(struct books* books, enum kind kind, uint32_t first_id, uint32_t capacity) {
    struct object* objects = calloc(capacity, sizeof *objects);
    if (!objects) err(EXIT_FAILURE, "calloc");
    books->tables[kind] =
        (struct table){.first_id = first_id, .capacity = capacity, .objects = objects};
}

struct object* books_find(struct books* books, enum kind kind, uint32_t id, uint16_t uid) {
    struct table* table = &books->tables[kind];
    uint32_t index = id - table->first_id;
    if (index >= table->capacity || !table->objects[index].live) return NULL;
    struct object* object = &table->objects[index];
    bool allowed = uid == KERNEL_UID || object->uid == uid || object->uid == SHARED_UID;
    return allowed ? object : NULL;
}

struct object* books_next(struct books* books, enum kind kind, struct object* previous) {
    struct table* table = &books->tables[kind];
    struct object* object = previous ? previous + 1 : table->objects;
    for (; object < table->objects + table->reach; object++)
        if (object->live) return object;
    return NULL;
}

bool books_use(struct books* books, struct object* draft, enum kind kind, uint32_t id) {
    // Only the kernel creates shared objects.
    uint16_t uid = draft->uid == SHARED_UID || kind == UCTX ? KERNEL_UID : draft->uid;
    struct object* used = books_find(books, kind, id, uid);
    if (!used) return false;
    assert(draft->use_count < MAX_USES);
    draft->uses[draft->use_count++] = used;
    return true;
}

enum status books_add(struct books* books, enum kind kind, const struct object* draft,
                      uint32_t* id) {
    struct table* table = &books->tables[kind];
    if (table->live == table->capacity) return LIMIT_EXCEEDED;
    struct object* object = table->objects;
    while (object->live)
        object++;

    *object = *draft;
    object->live = true;
    object->command = malloc(draft->command_size);
    if (!object->command) err(EXIT_FAILURE, "malloc");
    memcpy(object->command, draft->command, draft->command_size);
    for (unsigned i = 0; i < object->use_count; i++)
        object->uses[i]->users++;
    table->live++;
    books->privileged += object->privileged;
    if (table->reach < table->live) table->reach = table->live;
    *id = object->id = table->first_id + (uint32_t)(object - table->objects);
    return OK;
}

static void forget(struct books* books, struct table* table, struct object* object) {
    books->privileged -= object->privileged;
    free(object->command);
    *object = (struct object){0};
    table->live--;
}

enum status books_remove(struct books* books, enum kind kind, uint32_t id, uint16_t uid) {
    struct object* object = books_find(books, kind, id, uid);
    if (!object || (uid != KERNEL_UID && object->uid != uid)) return BAD_RESOURCE;
    if (object->users) return BAD_RESOURCE_STATE;
    for (unsigned i = 0; i < object->use_count; i++)
        object->uses[i]->users--;
    forget(books, &books->tables[kind], object);
    return OK;
}

void books_clear(struct books* books) {
    for (enum kind kind = 0; kind < KINDS; kind++)
        FOR_EACH(object, books, kind)
    forget(books, &books->tables[kind], object);
}

void books_print(const struct books* books, char* text, size_t size) {
    // Columns are fixed, so a reader that races with an update still parses every line.
    size_t used = 0;
    for (enum kind kind = 0; kind < KINDS; kind++)
        used += snprintf(text + used, size - used, "%-16s %6u %6u\n", kind_names[kind],
                         books->tables[kind].live, books->tables[kind].capacity);
    snprintf(text + used, size - used, "%-16s %6u\n%-16s %6u\n", "privileged_uctx",
             books->privileged, "refused", books->refused);
}
