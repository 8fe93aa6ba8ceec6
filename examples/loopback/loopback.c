#include "loopback.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

enum { COMPLETION_TIMEOUT_MS = 30000 };

/* On RoCE, GID 0 may be empty. Takes the last RoCE v2 entry, or else any. */
static int choose_gid(struct ibv_context* context, uint8_t port, int table_length,
                      struct ibv_global_route* route) {
    int result = -EADDRNOTAVAIL;
    for (int index = 0; index < table_length && index <= UINT8_MAX; index++) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(context, port, index, &entry, 0) != 0) continue;
        if (result == 0 && entry.gid_type != IBV_GID_TYPE_ROCE_V2) continue;
        *route = (struct ibv_global_route){.dgid = entry.gid, .sgid_index = index, .hop_limit = 64};
        result = 0;
    }
    return result;
}

/* Addresses the first active port from itself. */
static int choose_path(struct ibv_context* context, struct ibv_qp_attr* attr) {
    struct ibv_port_attr port;
    for (uint8_t number = 1; ibv_query_port(context, number, &port) == 0; number++) {
        if (port.state != IBV_PORT_ACTIVE) continue;
        attr->port_num = number;
        attr->path_mtu = port.active_mtu;
        attr->ah_attr = (struct ibv_ah_attr){.dlid = port.lid, .port_num = number};
        if (port.link_layer != IBV_LINK_LAYER_ETHERNET) return 0;
        attr->ah_attr.is_global = 1;
        return choose_gid(context, number, port.gid_tbl_len, &attr->ah_attr.grh);
    }
    return -ENETDOWN;
}

int loopback_connect(struct loopback* loopback, uint32_t qp_number) {
    static const struct {
        enum ibv_qp_state state;
        int fields;
    } steps[] = {
        {IBV_QPS_RESET, 0},
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    struct ibv_qp_attr attr = {.dest_qp_num = qp_number,
                               .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
                               .max_rd_atomic = 1,
                               .max_dest_rd_atomic = 1,
                               .timeout = 16,
                               .retry_cnt = 7};
    int result = choose_path(loopback->qp->context, &attr);
    for (size_t step = 0; result == 0 && step < sizeof steps / sizeof *steps; step++) {
        attr.qp_state = steps[step].state;
        result = -ibv_modify_qp(loopback->qp, &attr, IBV_QP_STATE | steps[step].fields);
    }
    return result;
}

static int create_queues(struct loopback* loopback, struct ibv_pd* pd) {
    loopback->channel = ibv_create_comp_channel(pd->context);
    if (!loopback->channel) return -errno;
    loopback->cq = ibv_create_cq(pd->context, 4, NULL, loopback->channel, 0);
    if (!loopback->cq) return -errno;
    struct ibv_qp_init_attr attr = {.send_cq = loopback->cq,
                                    .recv_cq = loopback->cq,
                                    .cap = {.max_send_wr = 4, .max_send_sge = 1},
                                    .qp_type = IBV_QPT_RC};
    loopback->qp = ibv_create_qp(pd, &attr);
    if (!loopback->qp) return -errno;
    return loopback_connect(loopback, loopback->qp->qp_num);
}

int loopback_open(struct loopback* loopback, struct ibv_pd* pd) {
    *loopback = (struct loopback){0};
    int result = create_queues(loopback, pd);
    if (result != 0) loopback_close(loopback);
    return result;
}

void loopback_close(struct loopback* loopback) {
    if (loopback->qp) ibv_destroy_qp(loopback->qp);
    if (loopback->cq) ibv_destroy_cq(loopback->cq);
    if (loopback->channel) ibv_destroy_comp_channel(loopback->channel);
    *loopback = (struct loopback){0};
}

static int wait_for_event(struct loopback* loopback) {
    struct pollfd channel = {.fd = loopback->channel->fd, .events = POLLIN};
    int ready = poll(&channel, 1, COMPLETION_TIMEOUT_MS);
    if (ready < 0) return errno == EINTR ? 0 : -errno;
    if (ready == 0) return -ETIMEDOUT;
    struct ibv_cq* cq;
    void* unused;
    if (ibv_get_cq_event(loopback->channel, &cq, &unused) != 0) return -EIO;
    ibv_ack_cq_events(cq, 1);
    return 0;
}

int loopback_transfer(struct loopback* loopback, enum ibv_wr_opcode opcode, struct ibv_sge local,
                      uint64_t remote_address, uint32_t rkey) {
    struct ibv_send_wr request = {.sg_list = &local,
                                  .num_sge = 1,
                                  .opcode = opcode,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.rdma = {remote_address, rkey}};
    struct ibv_send_wr* refused;
    int result = -ibv_post_send(loopback->qp, &request, &refused);
    while (result == 0) {
        /* Arm first, so that a completion that comes after the poll still wakes us. */
        ibv_req_notify_cq(loopback->cq, 0);
        struct ibv_wc completion;
        int found = ibv_poll_cq(loopback->cq, 1, &completion);
        if (found != 0) return found < 0 ? -EIO : (int)completion.status;
        result = wait_for_event(loopback);
    }
    return result;
}

const char* loopback_describe(int result) {
    if (result == -EADDRNOTAVAIL) return "the RoCE port has no GID; give its netdev an address";
    if (result == -ENETDOWN) return "no port is active";
    return result < 0 ? strerror(-result) : ibv_wc_status_str(result);
}
