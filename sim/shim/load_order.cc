// The shim plays the kernel, so it must come after verbshare's first stage. But the loader takes
// LD_PRELOAD before /etc/ld.so.preload, and a container whose claim asks for the preload has the
// shim in the one and the first stage in the other. Such a program starts again, in the right
// order.
#include <link.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "base/text.h"

namespace verbshare::sim {
namespace {

struct LoadOrder {
    bool shim_seen = false;
    const char* late_first_stage = nullptr;
};

int note_library(dl_phdr_info* library, size_t, void* data) {
    LoadOrder& order = *static_cast<LoadOrder*>(data);
    const std::string_view path = library->dlpi_name;
    order.shim_seen |= path.ends_with("/libverbshare-sim.so");
    if (order.shim_seen && path.ends_with("/libverbshare-first-stage.so"))
        order.late_first_stage = library->dlpi_name;
    return 0;
}

[[gnu::constructor]] void come_after_the_first_stage(int, char** argv) {
    LoadOrder order;
    dl_iterate_phdr(note_library, &order);
    const char* listed = getenv("LD_PRELOAD");
    if (!order.late_first_stage || !listed || strstr(listed, order.late_first_stage)) return;
    char program[PATH_MAX]{};
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) return;
    setenv("LD_PRELOAD", Text<PATH_MAX>(order.late_first_stage, ":", listed).c_str(), 1);
    execv(program, argv);
}

}  // namespace
}  // namespace verbshare::sim
