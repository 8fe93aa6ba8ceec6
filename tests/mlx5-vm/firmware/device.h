// One emulated PCI function.
//
// Its BAR, in 4 KiB pages: the initialization segment and the panel (0 to 2),
// the VAR pages, then the UAR pages.
#pragma once

#include "../guest/panel.h"
#include "books.h"
#include "counters.h"
#include "data_path.h"
#include "layout.h"

enum {
    PAGE = 4096,
    LOG_PAGE = 12,
    FIRST_VAR_PAGE = 3,
    FIRST_LID = 1,
    VECTORS = 8,
    LOG_MAX_EQS = 6,
    LOG_MAX_UCTXS = 12,
    LOG_MAX_OBJECTS = 16,
    ROCE_ADDRESSES = 32,
};

struct config {
    unsigned bar_pages;  // A power of two.
    unsigned vars;       // Zero or a power of two.
    unsigned pds;
    bool blueflame;
    bool ether;  // The port is Ethernet, and not InfiniBand.
    bool trace;
};

struct device {
    unsigned index;
    struct config config;
    uint8_t* ram;
    size_t ram_size;
    uint8_t* bar;
    int vectors[VECTORS];  // One eventfd per MSI-X vector.
    bool port_down;
    struct books books;
    struct data_path* data_path;
    struct counters counters;
    uint8_t general_caps[BYTES(cmd_hca_cap)];

    // Of an Ethernet port.
    unsigned mtu;
    uint32_t interface_objects;  // How many the driver has made.
    uint8_t roce_addresses[ROCE_ADDRESSES][BYTES(roce_addr_layout)];
};

// Both buffers are zero-padded to MIN_MESSAGE bytes, so that every fixed
// layout fits whatever lengths the driver gave.
enum { MIN_MESSAGE = 2 * PAGE };

struct command {
    uint16_t opcode;
    uint16_t uid;
    uint16_t modifier;
    uint8_t* in;
    size_t in_size;
    uint8_t* out;
};

static inline unsigned log2_ceil(uint64_t value) {
    unsigned log = 0;
    while (1ULL << log < value)
        log++;
    return log;
}

// transport.c
void device_start(struct device* device);
bool device_poll(struct device* device);   // True if it did any work.
void device_clear(struct device* device);  // Forgets every object.
uint8_t* device_dma(struct device* device, uint64_t address, size_t size);

// commands.c
enum status execute(struct device* device, const struct command* command);

// ethernet.c
void describe_ethernet(uint8_t* caps);
void query_ethernet_caps(unsigned type, uint8_t* caps);
enum status access_ethernet_register(struct device* device, const struct command* command);
enum status execute_ethernet(struct device* device, const struct command* command);
bool is_interface_sq(const struct object* sq);
void wake_interface(struct device* device);

// identity.c
void announce_port(struct device* device);  // To the data path.
void reset_caps(struct device* device);
enum status query_caps(struct device* device, const struct command* command);
enum status set_caps(struct device* device, const struct command* command);
enum status query_identity(struct device* device, const struct command* command);
enum status access_register(const struct command* command);
