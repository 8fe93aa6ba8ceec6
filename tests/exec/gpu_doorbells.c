/* gpu-doorbells nvshmem|gin COUNT [wait]: makes COUNT DEVX QPs, asking for their doorbells as
 * NVSHMEM's IBGDA transport or NCCL's GIN does, and rings each for an RDMA write as a GPU would.
 *
 * Both first ask for a dedicated non-cached doorbell for each QP. NVSHMEM then falls back to
 * BlueFlame, and gives its CQs the shared page. GIN falls back to the shared page, and gives a CQ
 * its QP's doorbell. Last comes a plain QP on the same context, as for a host's own messages. With
 * `wait` it rings again after a line of input. The port must be InfiniBand. */
#include <err.h>
#include <infiniband/mlx5dv.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED, of rdma-core 45. */
#define DEDICATED (1U << 31)

enum { MOST_QPS = 1024, LOG_DEPTH = 6, RING_BYTES = 64 << LOG_DEPTH };
/* From the kernel's mlx5_ifc.h: opcodes, and the bit at which a command has the object's context.
 */
enum { CREATE_CQ = 0x400, CREATE_QP = 0x500, RST2INIT = 0x502, INIT2RTR = 0x503, RTR2RTS = 0x504 };
enum { CQC = 0x80, QPC = 0xc0, PATH = QPC + 0xc0 };

struct command {
    uint8_t bytes[0x110];
};

struct queue {
    uint8_t work_requests[RING_BYTES];
    uint8_t completions[RING_BYTES];
    _Alignas(64) volatile __be32 qp_record[2];
    _Alignas(64) __be32 cq_record[2];
    uint64_t source;
    volatile uint64_t target;
    struct mlx5dv_devx_uar* doorbell;
    uint32_t number;
    struct ibv_mr* mr;
};

static struct ibv_context* context;
static struct ibv_pd* pd;

static void* must(void* made, const char* call) {
    if (!made) err(1, "%s", call);
    return made;
}

static void set(struct command* command, unsigned offset, unsigned width, uint64_t value) {
    for (unsigned bit = offset + width; bit-- > offset; value >>= 1) {
        command->bytes[bit / 8] |= (value & 1) << (7 - bit % 8);
    }
}

static struct mlx5dv_devx_obj* create(struct command* in, unsigned opcode, uint32_t* number) {
    __be32 out[4] = {0};
    set(in, 0, 16, opcode);
    struct mlx5dv_devx_obj* object =
        mlx5dv_devx_obj_create(context, in, sizeof *in, out, sizeof out);
    *number = be32toh(out[2]) & 0xffffff;
    return must(object, opcode == CREATE_CQ ? "CREATE_CQ" : "CREATE_QP");
}

static uint32_t create_cq(uint32_t umem, const struct mlx5dv_devx_uar* doorbell) {
    uint32_t eq;
    if (mlx5dv_devx_query_eqn(context, 0, &eq) != 0) errx(1, "no EQ");
    struct command in = {0};
    set(&in, CQC + 0x06, 1, 1);                                   /* dbr_umem_valid */
    set(&in, CQC + 0x20, 32, umem);                               /* dbr_umem_id */
    set(&in, CQC + 0x63, 5, LOG_DEPTH);                           /* log_cq_size */
    set(&in, CQC + 0x68, 24, doorbell->page_id);                  /* uar_page */
    set(&in, CQC + 0xa0, 32, eq);                                 /* c_eqn */
    set(&in, CQC + 0x1c0, 64, offsetof(struct queue, cq_record)); /* dbr_addr */
    set(&in, 0x280, 64, offsetof(struct queue, completions));     /* cq_umem_offset */
    set(&in, 0x2c0, 32, umem);                                    /* cq_umem_id */
    set(&in, 0x2e0, 1, 1);                                        /* cq_umem_valid */
    uint32_t number;
    create(&in, CREATE_CQ, &number);
    return number;
}

static void connect_to_itself(struct mlx5dv_devx_obj* qp, uint32_t number) {
    struct ibv_port_attr port;
    if (ibv_query_port(context, 1, &port) != 0) errx(1, "no port");
    for (unsigned opcode = RST2INIT; opcode <= RTR2RTS; opcode++) {
        struct command in = {0};
        uint8_t out[16];
        set(&in, 0, 16, opcode);
        set(&in, 0x48, 24, number);
        set(&in, QPC + 0x13, 2, 3);            /* pm_state: migrated */
        set(&in, QPC + 0x40, 3, IBV_MTU_1024); /* mtu */
        set(&in, QPC + 0x43, 5, 30);           /* log_msg_max */
        set(&in, QPC + 0xa8, 24, number);      /* remote_qpn */
        set(&in, QPC + 0x38d, 3, 7);           /* retry_count */
        set(&in, QPC + 0x491, 1, 1);           /* rwe */
        set(&in, PATH + 0x30, 16, port.lid);   /* rlid */
        set(&in, PATH + 0x40, 5, 16);          /* ack_timeout */
        set(&in, PATH + 0x128, 8, 1);          /* vhca_port_num */
        if (mlx5dv_devx_obj_modify(qp, &in, sizeof in, out, sizeof out) != 0) {
            err(1, "command %#x", opcode);
        }
    }
}

static struct queue* create_queue(struct mlx5dv_devx_uar* doorbell,
                                  const struct mlx5dv_devx_uar* cqs_doorbell) {
    struct queue* queue;
    if (posix_memalign((void**)&queue, getpagesize(), sizeof *queue) != 0) errx(1, "no memory");
    memset(queue, 0, sizeof *queue);
    queue->doorbell = doorbell;
    queue->mr =
        must(ibv_reg_mr(pd, queue, sizeof *queue, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
             "ibv_reg_mr");
    const struct mlx5dv_devx_umem* umem =
        must(mlx5dv_devx_umem_reg(context, queue, sizeof *queue, IBV_ACCESS_LOCAL_WRITE),
             "mlx5dv_devx_umem_reg");
    const uint32_t cq = create_cq(umem->umem_id, cqs_doorbell);
    struct mlx5dv_pd domain = {0};
    mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {pd, &domain}}, MLX5DV_OBJ_PD);

    struct command in = {0};
    set(&in, QPC + 0x13, 2, 3);                                   /* pm_state */
    set(&in, QPC + 0x28, 24, domain.pdn);                         /* pd */
    set(&in, QPC + 0x51, 4, LOG_DEPTH);                           /* log_sq_size */
    set(&in, QPC + 0x68, 24, doorbell->page_id);                  /* uar_page */
    set(&in, QPC + 0x3e8, 24, cq);                                /* cqn_snd */
    set(&in, QPC + 0x4e8, 24, cq);                                /* cqn_rcv */
    set(&in, QPC + 0x500, 64, offsetof(struct queue, qp_record)); /* dbr_addr */
    set(&in, QPC + 0x565, 3, 3);                                  /* rq_type: none */
    set(&in, QPC + 0x683, 1, 1);                                  /* dbr_umem_valid */
    set(&in, QPC + 0x720, 32, umem->umem_id);                     /* dbr_umem_id */
    set(&in, 0x840, 32, umem->umem_id);                           /* wq_umem_id */
    set(&in, 0x860, 1, 1);                                        /* wq_umem_valid */
    struct mlx5dv_devx_obj* qp = create(&in, CREATE_QP, &queue->number);
    connect_to_itself(qp, queue->number);
    return queue;
}

/* The QP's work request number `index`. The test's time limit ends a write that never arrives. */
static void ring(struct queue* queue, uint16_t index) {
    struct {
        struct mlx5_wqe_ctrl_seg control;
        struct mlx5_wqe_raddr_seg remote;
        struct mlx5_wqe_data_seg local;
    }* request = (void*)(queue->work_requests + 64 * index);
    queue->source = index + 1;
    mlx5dv_set_ctrl_seg(&request->control, index, MLX5_OPCODE_RDMA_WRITE, 0, queue->number, 0, 3, 0,
                        0);
    request->remote = (struct mlx5_wqe_raddr_seg){htobe64((uintptr_t)&queue->target),
                                                  htobe32(queue->mr->rkey), 0};
    mlx5dv_set_data_seg(&request->local, sizeof queue->source, queue->mr->lkey,
                        (uintptr_t)&queue->source);
    uint64_t first_word;
    memcpy(&first_word, request, sizeof first_word);
    atomic_thread_fence(memory_order_seq_cst);
    queue->qp_record[MLX5_SND_DBR] = htobe32(index + 1);
    atomic_thread_fence(memory_order_seq_cst);
    *(volatile uint64_t*)queue->doorbell->reg_addr = first_word;
    atomic_thread_fence(memory_order_seq_cst);
    while (queue->target != queue->source) {
        usleep(100);
    }
}

int main(int argc, char** argv) {
    const int count = argc > 2 ? atoi(argv[2]) : 0;
    if (count < 1 || count > MOST_QPS) errx(2, "usage: gpu-doorbells nvshmem|gin COUNT [wait]");
    const int gin = strcmp(argv[1], "gin") == 0;
    struct ibv_device** devices = must(ibv_get_device_list(NULL), "ibv_get_device_list");
    context = must(ibv_open_device(must(*devices, "no device")), "ibv_open_device");
    pd = must(ibv_alloc_pd(context), "ibv_alloc_pd");
    struct mlx5dv_devx_uar* shared =
        must(mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_NC), "the shared page");

    static struct queue* queues[MOST_QPS];
    int dedicated = 0;
    printf("pages:");
    for (int index = 0; index < count; index++) {
        struct mlx5dv_devx_uar* doorbell = mlx5dv_devx_alloc_uar(context, DEDICATED);
        if (doorbell) {
            dedicated++;
            if (index == 0 || doorbell->base_addr != queues[index - 1]->doorbell->base_addr)
                printf(" %u", doorbell->page_id);
        } else {
            doorbell = gin ? shared
                           : must(mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF),
                                  "a BlueFlame doorbell");
        }
        queues[index] = create_queue(doorbell, gin ? doorbell : shared);
    }
    struct ibv_cq* cq = must(ibv_create_cq(context, 1, NULL, NULL, 0), "ibv_create_cq");
    struct ibv_qp_init_attr plain = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    must(ibv_create_qp(pd, &plain), "a plain QP");
    for (int round = 0; round < (argc > 3 ? 2 : 1); round++) {
        if (round > 0) getchar();
        for (int index = 0; index < count; index++) {
            ring(queues[index], round);
        }
        printf("\nround %d: %d writes arrived, %d by dedicated doorbells\n", round, count,
               dedicated);
        fflush(stdout);
    }
    _exit(0); /* it frees nothing, which a leak check at exit would report */
}
