/* Opens the device with plain verbs, as librdmacm does, and uses the lease's PD on that context: a
 * QP there writes between two of the library's buffers. */
#include <stdio.h>
#include <string.h>
#include <verbshare.h>

#include "loopback.h"

int main(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    struct ibv_context* context = devices && *devices ? ibv_open_device(*devices) : NULL;
    if (!context) return 2;
    ibv_free_device_list(devices);
    struct verbshare_lease* lease;
    const struct verbshare_device* device;
    struct ibv_pd* pd;
    struct verbshare_buffer* from;
    struct verbshare_buffer* to;
    struct loopback queue;
    if (verbshare_open(NULL, &lease) != 0 || verbshare_get_device(lease, 0, &device) != 0 ||
        verbshare_import_pd(lease, context, &pd) != 0 ||
        verbshare_alloc_buffer(device, 16, 0, &from) != 0 ||
        verbshare_alloc_buffer(device, 16, VERBSHARE_BUFFER_REMOTE_WRITE, &to) != 0 ||
        loopback_open(&queue, pd) != 0) {
        printf("failed: %s\n", verbshare_last_error());
        ibv_close_device(context);
        return 1;
    }
    memcpy(from->addr, "it arrived", 11);
    const struct ibv_sge source = {from->iova, 16, from->lkey};
    loopback_transfer(&queue, IBV_WR_RDMA_WRITE, source, to->iova, to->rkey);
    puts(to->addr);
    loopback_close(&queue);
    return verbshare_unimport_pd(lease, pd) != 0 || ibv_close_device(context) != 0 ||
           verbshare_free_buffer(from) != 0 || verbshare_free_buffer(to) != 0 ||
           verbshare_close(lease) != 0;
}
