#include <infiniband/verbs.h>
#include <stdio.h>
#include <verbshare.h>

int main(void) {
    struct verbshare_lease* lease;
    const struct verbshare_device* device;
    struct verbshare_td* td;
    if (verbshare_open(NULL, &lease) != 0 || verbshare_get_device(lease, 0, &device) != 0 ||
        verbshare_alloc_td(device, &td) != 0) {
        fprintf(stderr, "%s\n", verbshare_last_error());
        return 1;
    }
    printf("a TD on %s\n", ibv_get_device_name(td->pd->context->device));
    return verbshare_free_td(td) != 0 || verbshare_close(lease) != 0;
}
