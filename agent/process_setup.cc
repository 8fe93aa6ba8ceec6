#include "agent/process_setup.h"

#include <linux/capability.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace verbshare {

Result<> drop_capabilities() {
    // Emptying the bounding set takes a capability itself. Without it, no_new_privs does that job.
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; ++capability) {
    }
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        syscall(SYS_capset, &header, none.data()) != 0) {
        return fail_errno("cannot drop capabilities");
    }
    return {};
}

void adjust_limits() {
    rlimit files{};
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    mallopt(M_ARENA_MAX, 1);
    // Whatever is made gets its mode explicitly, so until then nobody else can reach it.
    umask(077);
    signal(SIGPIPE, SIG_IGN);
}

}  // namespace verbshare
