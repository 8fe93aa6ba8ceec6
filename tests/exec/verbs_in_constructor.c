/* A module that opens the first device while the dynamic linker loads it, and so holds its lock. */
#include <infiniband/verbs.h>
#include <stdio.h>

__attribute__((constructor)) static void open_device(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    struct ibv_context* context = devices && *devices ? ibv_open_device(*devices) : NULL;
    printf("the constructor opened %s\n", context ? context->device->name : "nothing");
    if (context) ibv_close_device(context);
    if (devices) ibv_free_device_list(devices);
}
