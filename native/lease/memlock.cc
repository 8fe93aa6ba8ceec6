#include "native/lease/memlock.h"

#include <sys/resource.h>

namespace verbshare::lease {
namespace {

Text<31> describe_size(uint64_t bytes) {
    if (bytes != 0 && bytes % (1 << 20) == 0) return Text<31>(bytes >> 20, " MiB");
    return Text<31>(bytes >> 10, " KiB");
}

}  // namespace

Error explain_memlock(const Error& failure) {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return failure;
    if (failure.code != ENOMEM && (failure.code != EPERM || limit.rlim_cur != 0)) return failure;
    return fail(failure.code, failure.message, "; the memlock limit is ",
                describe_size(limit.rlim_cur),
                ", and queues and registered memory count against it unless the process has "
                "CAP_IPC_LOCK; set LimitMEMLOCK=infinity in containerd's or CRI-O's systemd unit "
                "(ulimit -l outside a container)");
}

}  // namespace verbshare::lease
