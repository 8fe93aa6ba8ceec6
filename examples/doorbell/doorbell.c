/* Maps the lease's first VAR and rings it, as a virtio driver does to announce work on a queue. */
#include <endian.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <verbshare.h>

enum { QUEUE_INDEX = 7 };

static void must(int result) {
    if (result == 0) return;
    fprintf(stderr, "example-doorbell: %s\n", verbshare_last_error());
    exit(1);
}

/* A lease may be split, with its TD units on one device and its VARs on another. */
static const struct verbshare_device* device_with_a_var(struct verbshare_lease* lease) {
    const struct verbshare_device* device = NULL;
    uint32_t count;
    must(verbshare_count_devices(lease, &count));
    for (uint32_t index = 0; index < count; index++) {
        must(verbshare_get_device(lease, index, &device));
        if (device->var_units > 0) break;
    }
    return device;
}

int main(int argc, char** argv) {
    if (argc > 1) {
        if (strcmp(argv[1], "--version") == 0) {
            return printf("example-doorbell %s\n", verbshare_version()) < 0;
        }
        int asked = strcmp(argv[1], "--help") == 0;
        fputs("usage: example-doorbell\nRings the lease's first VAR.\n", asked ? stdout : stderr);
        return asked ? 0 : 2;
    }

    struct verbshare_lease* lease;
    struct verbshare_var* var;
    must(verbshare_open(NULL, &lease));
    const struct verbshare_device* device = device_with_a_var(lease);
    must(verbshare_map_var(device, 0, &var));

    /* These three are what a vDPA driver gives a VMM, so that its guest can ring the page. */
    printf("%s: VAR page %u is %u bytes at offset %#" PRIx64 " of fd %d\n", device->name,
           var->page_id, var->length, var->mmap_offset, device->context->cmd_fd);

    /* The queue's descriptors must be written before the NIC hears of them. On arm64 C's fence
     * orders stores only among the processors, and the NIC is outside them. */
#ifdef __aarch64__
    __asm__ volatile("dmb oshst" ::: "memory");
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
    *(volatile uint32_t*)var->doorbell = htole32(QUEUE_INDEX);

    /* After a reset the page swallows writes, and only this tells. */
    must(verbshare_check(device));
    printf("%s: rang the doorbell for queue %d\n", device->name, QUEUE_INDEX);

    must(verbshare_unmap_var(var));
    must(verbshare_close(lease));
    return 0;
}
