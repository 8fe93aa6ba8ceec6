/* libverbshare: opens the container's lease on mlx5 devices. libverbshare(7) is the reference.
 *
 * A call returns 0 or a negative errno. A failure changes nothing, and leaves a sentence with the
 * cause and the fix in verbshare_last_error(). Every call is safe from any thread, but nothing may
 * use an object while it is being released.
 *
 * The library owns the structures that it returns. They only grow at the end, so never copy or
 * allocate one. Structures that the caller fills carry their size.
 */
#ifndef VERBSHARE_H
#define VERBSHARE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_context;
struct ibv_mr;
struct ibv_pd;
struct ibv_td;

/* Even in a project that hides symbols by default. */
#pragma GCC visibility push(default)

/* This thread's last failure, or "". It is valid until the thread's next failure. */
const char* verbshare_last_error(void);
/* The end of that sentence which says what to do, or "". */
const char* verbshare_last_fix(void);
/* The library's release, such as "1.2.3". */
const char* verbshare_version(void);

/* The lease */

struct verbshare_lease;

enum verbshare_open_flags {
    /* The kernel has MLX5_IB_METHOD_VAR_OBJ_QUERY: see verbshare_map_var_handle(). */
    VERBSHARE_OPEN_VAR_QUERY = 1 << 0
};

struct verbshare_open_attr {
    uint32_t size;          /* sizeof(struct verbshare_open_attr) */
    uint32_t flags;         /* enum verbshare_open_flags */
    const char* grants_dir; /* NULL: $VERBSHARE_GRANTS, or /run/verbshare/grants */
    uint32_t timeout_ms;    /* 0: $VERBSHARE_TIMEOUT_MS, or 30 seconds */
    uint32_t reserved;      /* 0 */
};

/* `attr` may be NULL. ENOENT: no grant. ETIMEDOUT: no agent. */
int verbshare_open(const struct verbshare_open_attr* attr, struct verbshare_lease** lease);
/* EBUSY while a TD, parent domain, CQ, QP, VAR, buffer or import of it is in use. */
int verbshare_close(struct verbshare_lease* lease);

/* Devices */

struct verbshare_device {
    struct ibv_context* context; /* with DEVX; never close it */
    struct ibv_pd* pd;           /* shared by the container's processes; never free it */
    const char* name;            /* mlx5_0 */
    const char* address;         /* 0000:3b:00.0 */
    int32_t numa_node;           /* or -1 */
    uint32_t pd_number;          /* for DEVX commands */
    uint32_t td_units;           /* the container's quota on this device */
    uint32_t var_units;
    uint32_t pages; /* doorbell pages: one for each unit, or none without BlueFlame */
    /* For other languages' bindings. The library of release 0.1.0 lacks these. */
    int fd;             /* context->cmd_fd; give ibv_import_device a copy */
    uint32_t pd_handle; /* pd->handle, for ibv_import_pd */
};

/* A lease has at least one device. They are in order of address. */
int verbshare_count_devices(const struct verbshare_lease* lease, uint32_t* count);
/* The device is valid until the lease is closed. ENODEV past the last. */
int verbshare_get_device(struct verbshare_lease* lease, uint32_t index,
                         const struct verbshare_device** device);
/* EIO once the device has been reset or removed. Everything on it can still be released. */
int verbshare_check(const struct verbshare_device* device);

/* The lease's PD on another ibv_context of the lease. ESTALE for any other context. */
int verbshare_import_pd(struct verbshare_lease* lease, struct ibv_context* context,
                        struct ibv_pd** pd);
int verbshare_unimport_pd(struct verbshare_lease* lease, struct ibv_pd* pd);

/* Thread domains */

struct verbshare_td {
    struct ibv_pd* pd; /* the parent domain: a QP is in the TD only if it is made on this */
    struct ibv_td* td;
};

/* EDQUOT past the quota. EOPNOTSUPP without BlueFlame. */
int verbshare_alloc_td(const struct verbshare_device* device, struct verbshare_td** td);
/* EBUSY while a QP is in it. */
int verbshare_free_td(struct verbshare_td* td);

/* VARs */

#define VERBSHARE_NO_INDEX UINT32_MAX

struct verbshare_var {
    void* doorbell;       /* device memory: use volatile stores, after a barrier */
    uint64_t mmap_offset; /* with `length`, maps the page from the context's cmd_fd */
    uint32_t length;
    uint32_t page_id;
    uint32_t handle;
    uint32_t index; /* among the lease's VARs, or VERBSHARE_NO_INDEX */
    const struct verbshare_device* device;
};

/* The same page in every process of the container. EDQUOT unless index < var_units. */
int verbshare_map_var(const struct verbshare_device* device, uint32_t index,
                      struct verbshare_var** var);
/* Asks the kernel about any VAR handle. EOPNOTSUPP without VERBSHARE_OPEN_VAR_QUERY. */
int verbshare_map_var_handle(const struct verbshare_device* device, uint32_t handle,
                             struct verbshare_var** var);
int verbshare_unmap_var(struct verbshare_var* var);

/* DEVX buffers */

enum verbshare_buffer_flags {
    VERBSHARE_BUFFER_REMOTE_READ = 1 << 0,
    VERBSHARE_BUFFER_REMOTE_WRITE = 1 << 1
};

struct verbshare_buffer {
    void* addr;    /* in this process; page-aligned */
    size_t length; /* as it was asked for */
    uint64_t iova; /* the address of the first byte in a work request, in any process */
    uint32_t lkey;
    uint32_t rkey;
    uint32_t umem_id;
    uint32_t flags; /* enum verbshare_buffer_flags */
    int fd;         /* the memfd behind it; never close it */
    const struct verbshare_device* device;
};

/* Zeroed memory with a DEVX umem and an mkey on the lease's PD. */
int verbshare_alloc_buffer(const struct verbshare_device* device, size_t length, uint32_t flags,
                           struct verbshare_buffer** buffer);
/* EBUSY while another DEVX object uses the umem. */
int verbshare_free_buffer(struct verbshare_buffer* buffer);

/* Sharing between the processes of a container */

/* Plain bytes, to be sent in any way. Import gives ESTALE for a token of another lease or of an
 * object that has gone. */
struct verbshare_token {
    uint8_t bytes[96];
};

/* The token is good until ibv_dereg_mr or ibv_rereg_mr, or until this process closes the lease. */
int verbshare_export_mr(struct verbshare_lease* lease, struct ibv_mr* mr,
                        struct verbshare_token* token);
/* The MR's `addr` is its iova: it is for work requests, not a pointer in this process. */
int verbshare_import_mr(struct verbshare_lease* lease, const struct verbshare_token* token,
                        struct ibv_mr** mr);
int verbshare_unimport_mr(struct verbshare_lease* lease, struct ibv_mr* mr);

/* The token is good until the process that allocated the buffer frees it or ends. */
int verbshare_export_buffer(struct verbshare_buffer* buffer, struct verbshare_token* token);
/* `fd` is -1, or a copy of the buffer's fd where this process may not read the owner's /proc. */
int verbshare_import_buffer(struct verbshare_lease* lease, const struct verbshare_token* token,
                            int fd, struct verbshare_buffer** buffer);
int verbshare_unimport_buffer(struct verbshare_buffer* buffer);

/* The token is good for as long as the lease. Release an import with verbshare_unmap_var(). */
int verbshare_export_var(const struct verbshare_var* var, struct verbshare_token* token);
int verbshare_import_var(struct verbshare_lease* lease, const struct verbshare_token* token,
                         struct verbshare_var** var);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
