/* A program of release 0.1.0. It makes every call, and reads every structure by that release's
 * header. Its lease has one device, with a TD unit and a VAR unit at least. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "verbshare.h"

/* As in a binary that was linked then, whichever versions are the default now. */
#define FROZEN(call) __asm__(".symver verbshare_" #call ", verbshare_" #call "@VERBSHARE_1.0")
FROZEN(alloc_buffer);
FROZEN(alloc_td);
FROZEN(check);
FROZEN(close);
FROZEN(count_devices);
FROZEN(export_buffer);
FROZEN(export_mr);
FROZEN(export_var);
FROZEN(free_buffer);
FROZEN(free_td);
FROZEN(get_device);
FROZEN(import_buffer);
FROZEN(import_mr);
FROZEN(import_pd);
FROZEN(import_var);
FROZEN(last_error);
FROZEN(map_var);
FROZEN(map_var_handle);
FROZEN(open);
FROZEN(unimport_buffer);
FROZEN(unimport_mr);
FROZEN(unimport_pd);
FROZEN(unmap_var);
FROZEN(version);

#define NEED(condition) need(condition, #condition)

static void need(int holds, const char* what) {
    if (holds) return;
    printf("failed: %s (%s)\n", what, verbshare_last_error());
    exit(1);
}

static void use_td(struct verbshare_lease* lease, const struct verbshare_device* device) {
    struct verbshare_td* td = NULL;
    NEED(verbshare_alloc_td(device, &td) == 0);
    NEED(td->pd != device->pd && td->pd->context == device->context);
    NEED(td->td->context == device->context);
    NEED(verbshare_close(lease) == -EBUSY);
    NEED(verbshare_free_td(td) == 0);
}

static void use_var(struct verbshare_lease* lease, const struct verbshare_device* device) {
    struct verbshare_var* var = NULL;
    struct verbshare_var* again = NULL;
    struct verbshare_token token;
    NEED(verbshare_map_var(device, device->var_units, &var) == -EDQUOT);
    NEED(verbshare_map_var(device, 0, &var) == 0);
    NEED(var->doorbell != NULL && var->index == 0 && var->length == (uint32_t)getpagesize());
    NEED(var->mmap_offset != 0 && var->mmap_offset % var->length == 0);
    NEED(verbshare_map_var_handle(device, var->handle, &again) == -EOPNOTSUPP);
    NEED(verbshare_export_var(var, &token) == 0 &&
         verbshare_import_var(lease, &token, &again) == 0);
    NEED(again->page_id == var->page_id && again->handle == var->handle);
    NEED(var->device == device && again->device == device);
    NEED(verbshare_unmap_var(again) == 0 && verbshare_unmap_var(var) == 0);
}

static void use_buffer(struct verbshare_lease* lease, const struct verbshare_device* device) {
    struct verbshare_buffer* buffer = NULL;
    struct verbshare_buffer* again = NULL;
    struct verbshare_token token;
    NEED(verbshare_alloc_buffer(device, 100, VERBSHARE_BUFFER_REMOTE_WRITE, &buffer) == 0);
    NEED(buffer->length == 100 && buffer->flags == VERBSHARE_BUFFER_REMOTE_WRITE);
    NEED(verbshare_export_buffer(buffer, &token) == 0);
    NEED(verbshare_import_buffer(lease, &token, buffer->fd, &again) == 0);
    memcpy(buffer->addr, "shared", 7);
    NEED(memcmp(again->addr, "shared", 7) == 0 && again->iova == buffer->iova);
    NEED(again->lkey == buffer->lkey && again->rkey == buffer->rkey);
    NEED(again->umem_id == buffer->umem_id);
    NEED(buffer->device == device && again->device == device);
    NEED(verbshare_unimport_buffer(again) == 0 && verbshare_free_buffer(buffer) == 0);
}

static void use_mr(struct verbshare_lease* lease, const struct verbshare_device* device) {
    static char memory[64];
    struct ibv_pd* pd = NULL;
    struct ibv_mr* again = NULL;
    struct verbshare_token token;
    NEED(verbshare_import_pd(lease, device->context, &pd) == 0 && pd->handle == device->pd->handle);
    NEED(verbshare_unimport_pd(lease, pd) == 0);
    struct ibv_mr* mr = ibv_reg_mr(device->pd, memory, sizeof memory, 0);
    NEED(mr != NULL && verbshare_export_mr(lease, mr, &token) == 0);
    NEED(verbshare_import_mr(lease, &token, &again) == 0 && again->lkey == mr->lkey);
    NEED(verbshare_unimport_mr(lease, again) == 0 && ibv_dereg_mr(mr) == 0);
}

int main(void) {
    const struct verbshare_open_attr attr = {.size = sizeof attr, .timeout_ms = 60000};
    struct verbshare_lease* lease = NULL;
    const struct verbshare_device* device = NULL;
    uint32_t count = 0;
    NEED(verbshare_version()[0] != '\0');
    NEED(verbshare_open(&attr, &lease) == 0);
    NEED(verbshare_count_devices(lease, &count) == 0 && count == 1);
    NEED(verbshare_get_device(lease, 0, &device) == 0 && verbshare_check(device) == 0);
    use_td(lease, device);
    use_var(lease, device);
    use_buffer(lease, device);
    use_mr(lease, device);
    printf("%s %s: %u TD units, %u pages, %u VARs\n", device->address, device->name,
           device->td_units, device->pages, device->var_units);
    NEED(verbshare_close(lease) == 0);
    return 0;
}
