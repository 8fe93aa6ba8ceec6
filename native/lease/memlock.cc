#include "native/lease/memlock.h"

#include <rdma/ib_user_verbs.h>
#include <sys/resource.h>

#include "uverbs/object_codes.h"

namespace verbshare::lease {

using uverbs::is_method;

const char* pinning_verb(ib_uverbs_ioctl_hdr& command) {
    if (is_method(command, UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE)) return "ibv_create_cq";
    if (is_method(command, UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE)) return "ibv_create_qp";
    if (is_method(command, UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_CREATE)) return "ibv_create_srq";
    if (is_method(command, UVERBS_OBJECT_MR, uverbs::kRegisterMrMethod)) return "ibv_reg_mr";
    if (is_method(command, MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG)) {
        return "mlx5dv_devx_umem_reg";
    }
    if (!is_method(command, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE)) return nullptr;
    const ib_uverbs_attr* legacy = uverbs::find_attribute(command, UVERBS_ATTR_WRITE_CMD);
    return legacy != nullptr && legacy->data == IB_USER_VERBS_CMD_REG_MR ? "ibv_reg_mr" : nullptr;
}

Text<31> describe_size(uint64_t bytes) {
    if (bytes != 0 && bytes % (1 << 20) == 0) return Text<31>(bytes >> 20, " MiB");
    return Text<31>(bytes >> 10, " KiB");
}

Error explain_memlock(const Error& failure) {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return failure;
    if (failure.code != ENOMEM && (failure.code != EPERM || limit.rlim_cur != 0)) return failure;
    return fail(failure.code, failure.cause(), "; the memlock limit is ",
                describe_size(limit.rlim_cur),
                ", and queues and registered memory count against it unless the process has "
                "CAP_IPC_LOCK")
        .with_fix(kMemlockFix);
}

}  // namespace verbshare::lease
