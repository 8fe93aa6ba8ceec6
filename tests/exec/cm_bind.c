/* Binds an rdma_cm id to the InfiniBand GID in its argument, which must be local, and makes a QP.
 */
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

static int failed(const char* call) {
    perror(call);
    return 1;
}

int main(int argc, char** argv) {
    struct sockaddr_ib address = {.sib_family = AF_IB,
                                  .sib_pkey = htobe16(0xffff),
                                  .sib_sid = htobe64(RDMA_IB_IP_PS_TCP),
                                  .sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK)};
    if (argc != 2 || inet_pton(AF_INET6, argv[1], &address.sib_addr) != 1) return 2;
    struct rdma_cm_id* id;
    if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) != 0) return failed("rdma_create_id");
    if (rdma_bind_addr(id, (struct sockaddr*)&address) != 0) return failed("rdma_bind_addr");
    struct ibv_qp_init_attr attr = {.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    if (rdma_create_qp(id, NULL, &attr) != 0) return failed("rdma_create_qp");
    printf("made a QP on %s\n", id->verbs->device->name);
    rdma_destroy_qp(id);
    return rdma_destroy_id(id);
}
