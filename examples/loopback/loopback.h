/* Plain verbs that the examples share: an RC queue pair and blocking RDMA on it. Nothing here is
 * particular to verbshare. Calls return 0 or a negative errno. */
#ifndef LOOPBACK_H
#define LOOPBACK_H

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

struct loopback {
    struct ibv_comp_channel* channel;
    struct ibv_cq* cq;
    struct ibv_qp* qp;
};

/* Makes a QP on `pd`, connected to itself. */
int loopback_open(struct loopback* loopback, struct ibv_pd* pd);
void loopback_close(struct loopback* loopback);

/* Connects the QP anew, to another on the same port. */
int loopback_connect(struct loopback* loopback, uint32_t qp_number);

/* Posts an RDMA write or read, and returns the status of its completion (0 is success), or a
 * negative errno. */
int loopback_transfer(struct loopback* loopback, enum ibv_wr_opcode opcode, struct ibv_sge local,
                      uint64_t remote_address, uint32_t rkey);

/* What any of the results above means. */
const char* loopback_describe(int result);

#ifdef __cplusplus
}
#endif

#endif
