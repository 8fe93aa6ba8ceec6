/* A container's process, for the rows about neighbours. It says "ready" when it has begun.
 *
 *   tenant loop       opens and closes its lease as fast as it can
 *   tenant queues N   makes N QPs, and waits to be killed
 *   tenant timed      for each line of input, opens and closes its lease and prints the open's time
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <verbshare.h>

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static struct verbshare_lease* open_lease(void) {
    struct verbshare_lease* lease;
    if (verbshare_open(NULL, &lease) != 0) errx(1, "%s", verbshare_last_error());
    return lease;
}

static void make_queues(long count) {
    const struct verbshare_device* device;
    if (verbshare_get_device(open_lease(), 0, &device) != 0) errx(1, "%s", verbshare_last_error());
    struct ibv_cq* cq = ibv_create_cq(device->context, 8, NULL, NULL, 0);
    for (; count > 0; --count) {
        struct ibv_qp_init_attr attr = {
            .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
        if (cq == NULL || ibv_create_qp(device->pd, &attr) == NULL) err(1, "cannot make a QP");
    }
}

int main(int argc, char** argv) {
    setlinebuf(stdout);
    if (argc == 3 && strcmp(argv[1], "queues") == 0) {
        make_queues(strtol(argv[2], NULL, 10));
        puts("ready");
        return pause();
    }
    if (argc != 2) errx(2, "usage: tenant loop | queues N | timed");
    verbshare_close(open_lease()); /* the first also loads the provider */
    puts("ready");
    const int timed = strcmp(argv[1], "timed") == 0;
    for (int round = 0; !timed || getchar() == '\n'; ++round) {
        const double began = microseconds();
        struct verbshare_lease* lease = open_lease();
        const double took = microseconds() - began;
        verbshare_close(lease);
        if (timed) printf("open %d: %f us\n", round, took);
    }
    return 0;
}
