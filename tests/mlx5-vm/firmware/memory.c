#include "memory.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

enum { ADDRESS_SIZE = 8, PAGE_FLAGS = 0xff, ANY_QP = 0xffffff };

// Bit offsets in CREATE_MKEY that the kernel's header leaves unnamed.
enum {
    MKEY_UMEM_ID = OFFSET(create_mkey_in, translations_octword_actual_size) + 32,
    MKEY_UMEM_OFFSET = MKEY_UMEM_ID + 32,
};

#define MKEY_FIELD(mkey, field) GET(create_mkey_in, (mkey)->command, memory_key_mkey_entry.field)

uint8_t* device_dma(struct device* device, uint64_t address, size_t size) {
    if (address > device->ram_size || size > device->ram_size - address)
        errx(EXIT_FAILURE, "DMA outside guest memory at %#llx", (unsigned long long)address);
    return device->ram + address;
}

static size_t pages_in(const struct object* object, const uint8_t* pages) {
    return (object->command + object->command_size - pages) / ADDRESS_SIZE;
}

struct region ring_region(const struct object* queue, const uint8_t* pages, unsigned log_page_size,
                          unsigned page_offset) {
    enum { OFFSETS_PER_PAGE = 64 };
    uint64_t page_size = (uint64_t)PAGE << log_page_size;
    return (struct region){pages, pages_in(queue, pages), page_size,
                           page_size / OFFSETS_PER_PAGE * page_offset};
}

uint8_t* region_at(struct device* device, const struct region* region, uint64_t offset,
                   size_t size) {
    offset += region->start;
    size_t index = offset / region->page_size;
    if (index >= region->page_count) errx(EXIT_FAILURE, "DMA beyond the end of a page list");
    uint64_t page = load(region->pages + index * ADDRESS_SIZE, ADDRESS_SIZE) & ~PAGE_FLAGS;
    return device_dma(device, page + offset % region->page_size, size);
}

static bool within(uint64_t offset, uint64_t size, uint64_t limit) {
    return offset <= limit && size <= limit - offset;
}

uint32_t mkey_umem_id(const struct object* mkey) {
    return get_bits(mkey->command, MKEY_UMEM_ID, 32);
}

static bool on_umem(const struct object* mkey) {
    return GET(create_mkey_in, mkey->command, mkey_umem_valid);
}

static uint64_t umem_offset(const struct object* mkey) {
    return get_bits(mkey->command, MKEY_UMEM_OFFSET, 64);
}

static bool has_page_list(const struct object* mkey) {
    return MKEY_FIELD(mkey, access_mode_1_0) == MLX5_MKC_ACCESS_MODE_MTT &&
           MKEY_FIELD(mkey, access_mode_4_2) == 0;
}

static struct region mkey_region(struct device* device, const struct object* mkey) {
    if (on_umem(mkey)) {
        struct object* umem = books_find(&device->books, UMEM, mkey_umem_id(mkey), KERNEL_UID);
        const uint8_t* context = AT(create_umem_in, umem->command, umem);
        return (struct region){AT(umem, context, mtt), GET(umem, context, num_of_mtt),
                               (uint64_t)PAGE << GET(umem, context, log_page_size),
                               GET(umem, context, page_offset) + umem_offset(mkey)};
    }
    const uint8_t* pages = AT(create_mkey_in, mkey->command, klm_pas_mtt);
    uint64_t page_size = 1ULL << MKEY_FIELD(mkey, log_page_size);
    return (struct region){pages, pages_in(mkey, pages), page_size,
                           MKEY_FIELD(mkey, start_addr) % page_size};
}

bool mkey_is_sound(struct device* device, const struct object* mkey) {
    if (!on_umem(mkey)) return true;
    struct region region = mkey_region(device, mkey);
    uint64_t room = region.page_count * region.page_size;
    uint64_t length = MKEY_FIELD(mkey, len);
    bool writes = MKEY_FIELD(mkey, lw) || MKEY_FIELD(mkey, rw) || MKEY_FIELD(mkey, a);
    return has_page_list(mkey) && MKEY_FIELD(mkey, qpn) == ANY_QP && !MKEY_FIELD(mkey, length64) &&
           length && umem_offset(mkey) < room && within(region.start, length, room) &&
           MKEY_FIELD(mkey, start_addr) % PAGE == region.start % PAGE &&
           (!writes || GET(mtt, region.pages, wr_en));
}

static bool grants(const struct object* mkey, enum access access) {
    const bool granted[] = {
        [LOCAL_READ] = MKEY_FIELD(mkey, lr),
        [LOCAL_WRITE] = MKEY_FIELD(mkey, lw),
        [REMOTE_READ] = MKEY_FIELD(mkey, rr),
        [REMOTE_WRITE] = MKEY_FIELD(mkey, rw),
    };
    return granted[access];
}

bool mkey_copy(struct device* device, const struct object* qp, enum access access, uint32_t key,
               uint64_t address, uint8_t* data, size_t size) {
    if (!size) return true;  // An empty access needs no key.
    const struct object* mkey = books_find(&device->books, MKEY, key >> 8, KERNEL_UID);
    if (!mkey || MKEY_FIELD(mkey, mkey_7_0) != (key & 0xff) || MKEY_FIELD(mkey, free) ||
        !has_page_list(mkey))
        return false;
    uint64_t offset = address - MKEY_FIELD(mkey, start_addr);
    if (MKEY_FIELD(mkey, pd) != GET(create_qp_in, qp->command, qpc.pd) || !grants(mkey, access) ||
        !within(offset, size, MKEY_FIELD(mkey, len)))
        return false;

    struct region region = mkey_region(device, mkey);
    while (size) {
        size_t room = region.page_size - (region.start + offset) % region.page_size;
        size_t chunk = size < room ? size : room;
        uint8_t* guest = region_at(device, &region, offset, chunk);
        if (access == LOCAL_WRITE || access == REMOTE_WRITE)
            memcpy(guest, data, chunk);
        else
            memcpy(data, guest, chunk);
        data += chunk;
        offset += chunk;
        size -= chunk;
    }
    return true;
}
