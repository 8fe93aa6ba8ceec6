// How many commands the firmware has been given, refused ones included.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MAX_COUNTED_OPCODES = 64 };

struct counters {
    uint64_t total;
    uint64_t other;  // Opcodes that the firmware does not know.
    uint64_t by_opcode[MAX_COUNTED_OPCODES];
};

void counters_add(struct counters* counters, uint16_t opcode);

// Writes one "name count" line for the total, for each known opcode and for the others.
void counters_print(const struct counters* counters, char* text, size_t size);
