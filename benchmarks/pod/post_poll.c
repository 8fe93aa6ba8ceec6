/* post-poll bare|lease COUNT: makes COUNT RDMA writes on a QP in a TD, for callgrind to count the
 * functions named measured_*. Each poll comes after the completion, so the count is exact. */
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <verbshare.h>

#include "loopback.h"

__attribute__((noinline, used)) int measured_post(struct ibv_qp* qp, struct ibv_send_wr* request) {
    struct ibv_send_wr* refused;
    return ibv_post_send(qp, request, &refused);
}

__attribute__((noinline, used)) int measured_poll(struct ibv_cq* cq, struct ibv_wc* completion) {
    return ibv_poll_cq(cq, 1, completion);
}

static struct ibv_pd* bare_domain(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    struct ibv_context* context = devices && *devices ? ibv_open_device(*devices) : NULL;
    if (!context) err(1, "no device");
    ibv_free_device_list(devices);
    struct ibv_parent_domain_init_attr attr = {
        .pd = ibv_alloc_pd(context), .td = ibv_alloc_td(context, &(struct ibv_td_init_attr){0})};
    struct ibv_pd* parent = attr.pd && attr.td ? ibv_alloc_parent_domain(context, &attr) : NULL;
    if (!parent) err(1, "no TD");
    return parent;
}

static struct ibv_pd* leased_domain(void) {
    struct verbshare_lease* lease;
    const struct verbshare_device* device;
    struct verbshare_td* td;
    if (verbshare_open(NULL, &lease) != 0 || verbshare_get_device(lease, 0, &device) != 0 ||
        verbshare_alloc_td(device, &td) != 0) {
        errx(1, "%s", verbshare_last_error());
    }
    return td->pd;
}

static void write_once(struct loopback* queue, struct ibv_send_wr* request) {
    struct ibv_cq* cq;
    void* unused;
    struct ibv_wc completion;
    if (ibv_req_notify_cq(queue->cq, 0) != 0 || measured_post(queue->qp, request) != 0 ||
        ibv_get_cq_event(queue->channel, &cq, &unused) != 0 ||
        measured_poll(cq, &completion) != 1 || completion.status != IBV_WC_SUCCESS) {
        errx(1, "a write failed");
    }
    ibv_ack_cq_events(cq, 1);
}

int main(int argc, char** argv) {
    if (argc != 3) errx(2, "usage: post-poll bare|lease COUNT");
    struct ibv_pd* pd = strcmp(argv[1], "lease") == 0 ? leased_domain() : bare_domain();
    static uint64_t words[2];
    struct ibv_mr* mr =
        ibv_reg_mr(pd, words, sizeof words, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    struct loopback queue;
    if (!mr || loopback_open(&queue, pd) != 0) err(1, "no QP");

    struct ibv_sge source = {(uintptr_t)&words[0], sizeof words[0], mr->lkey};
    struct ibv_send_wr request = {.sg_list = &source,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.rdma = {(uintptr_t)&words[1], mr->rkey}};
    for (words[0] = strtoul(argv[2], NULL, 10); words[0] > 0; words[0]--) {
        write_once(&queue, &request);
        if (words[1] != words[0]) errx(1, "a write did not arrive");
    }
    return 0;
}
