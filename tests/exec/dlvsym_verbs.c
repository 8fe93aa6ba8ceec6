/* Finds verbs as NCCL does, so that no preloaded verb could be seen. Opens the first device, makes
 * a CQ, and prints the device's name. It frees nothing, so it skips any leak check at exit. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define FIND(verb) ((__typeof__(&(verb)))dlvsym(library, #verb, "IBVERBS_1.1"))

int main(void) {
    void* library = dlopen("libibverbs.so.1", RTLD_NOW);
    if (!library) return 2;
    struct ibv_device** devices = FIND(ibv_get_device_list)(NULL);
    struct ibv_context* context = devices && *devices ? FIND(ibv_open_device)(*devices) : NULL;
    /* A CQ needs a doorbell page, which a drained NIC has only for a lease. */
    if (!context || !FIND(ibv_create_cq)(context, 1, NULL, NULL, 0)) {
        perror("dlvsym-verbs");
        _Exit(1);
    }
    puts(context->device->name);
    FIND(ibv_free_device_list)(devices);
    fflush(stdout);
    _Exit(0);
}
