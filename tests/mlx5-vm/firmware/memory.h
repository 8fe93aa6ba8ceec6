// The device's ways into guest memory: by address, by page list and by mkey.
#pragma once

#include "device.h"

uint8_t* device_dma(struct device* device, uint64_t address, size_t size);

// Memory given as a list of equally large pages.
struct region {
    const uint8_t* pages;  // Big-endian addresses, with flags in their lowest byte.
    size_t page_count;
    uint64_t page_size;
    uint64_t start;  // Where the region begins, counted from the start of the first page.
};

// The ring of an EQ, CQ or QP, whose page list ends its creating command.
struct region ring_region(const struct object* queue, const uint8_t* pages, unsigned log_page_size,
                          unsigned page_offset);

// The bytes must lie in one page.
uint8_t* region_at(struct device* device, const struct region* region, uint64_t offset,
                   size_t size);

uint32_t mkey_umem_id(const struct object* mkey);

// False for an mkey on a umem that CREATE_MKEY should refuse.
bool mkey_is_sound(struct device* device, const struct object* mkey);

enum access { LOCAL_READ, LOCAL_WRITE, REMOTE_READ, REMOTE_WRITE };

// Copies between `data` and the memory behind a key. False if the QP may not.
bool mkey_copy(struct device* device, const struct object* qp, enum access access, uint32_t key,
               uint64_t address, uint8_t* data, size_t size);
