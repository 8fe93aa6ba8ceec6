/* A holder for the model test on real processes: model-holder NUMBER.
 *
 * It opens its lease, prints what it got, and keeps it until its input ends. It tells contexts
 * apart with no help from the agent: the first holder of a context leaves an MR in it whose length
 * is that holder's NUMBER, and every holder prints the length that it finds. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <verbshare.h>

enum { MOST_HANDLES = 48, MOST_DEVICES = 2, MOST_VARS = 8 };

static void need(int holds, const char* what) {
    if (holds) return;
    printf("cannot %s: %s\n", what, verbshare_last_error());
    exit(1);
}

static size_t mark_of(struct ibv_pd* pd, size_t own) {
    for (uint32_t handle = 0; handle < MOST_HANDLES; ++handle) {
        struct ibv_mr* found = ibv_import_mr(pd, handle);
        if (found == NULL) continue;
        const size_t length = found->length;
        ibv_unimport_mr(found);
        return length;
    }
    static char memory[1 << 16];
    need(own <= sizeof memory, "make so long a mark");
    struct ibv_mr* mark = ibv_reg_mr(pd, memory, own, 0);
    need(mark != NULL, "mark the context");
    ibv_unimport_mr(mark); /* which leaves it in the context */
    return own;
}

int main(int argc, char** argv) {
    need(argc == 2, "run without a number");
    struct verbshare_lease* lease = NULL;
    const int refusal = verbshare_open(NULL, &lease);
    if (refusal != 0) {
        printf("%s\n", verbshare_last_error());
        return 2;
    }

    struct verbshare_td* tds[MOST_DEVICES] = {0};
    struct verbshare_var* vars[MOST_DEVICES * MOST_VARS];
    size_t var_count = 0;
    const struct verbshare_device* device = NULL;
    for (uint32_t at = 0; at < MOST_DEVICES && verbshare_get_device(lease, at, &device) == 0;
         ++at) {
        /* Its siblings may have all the pages. */
        const int no_td = verbshare_alloc_td(device, &tds[at]);
        need(no_td == 0 || no_td == -EDQUOT, "make a TD");
        for (uint32_t index = 0; index < device->var_units && index < MOST_VARS; ++index) {
            need(verbshare_map_var(device, index, &vars[var_count++]) == 0, "map a VAR");
        }
        printf("%s %u %u %zu\n", device->address, device->td_units, device->var_units,
               mark_of(device->pd, strtoul(argv[1], NULL, 10)));
    }
    puts("holding");
    fflush(stdout);
    while (getchar() != EOF) {
    }

    /* Either may give EIO after a reset, and is released all the same. */
    for (size_t at = 0; at < MOST_DEVICES; ++at) {
        if (tds[at] != NULL) verbshare_free_td(tds[at]);
    }
    while (var_count > 0) {
        verbshare_unmap_var(vars[--var_count]);
    }
    need(verbshare_close(lease) == 0, "close the lease");
    return 0;
}
