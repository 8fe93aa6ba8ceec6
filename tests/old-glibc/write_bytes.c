/* A verbs program that knows nothing of verbshare. It prints how many thread domains it could make,
 * which tells a lease from the bare device. */
#include <stdio.h>
#include <stdlib.h>

#include "loopback.h"

static void require(int holds, const char* step) {
    if (holds) return;
    perror(step);
    exit(1);
}

int main(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    require(devices && *devices, "ibv_get_device_list");
    struct ibv_context* context = ibv_open_device(*devices);
    require(context != NULL, "ibv_open_device");
    struct ibv_pd* pd = ibv_alloc_pd(context);
    require(pd != NULL, "ibv_alloc_pd");
    struct loopback queue;
    require(loopback_open(&queue, pd) == 0, "loopback_open");

    static char memory[2][16] = {"the bytes"};
    struct ibv_mr* mr =
        ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    require(mr != NULL, "ibv_reg_mr");
    struct ibv_sge source = {(uintptr_t)memory[0], sizeof memory[0], mr->lkey};
    require(
        loopback_transfer(&queue, IBV_WR_RDMA_WRITE, source, (uintptr_t)memory[1], mr->rkey) == 0,
        "loopback_transfer");

    int count = 0;
    struct ibv_td_init_attr attributes = {0};
    while (ibv_alloc_td(context, &attributes)) {
        count++;
    }
    printf("%s arrived, and %d TDs fit\n", memory[1], count);
    return 0;
}
