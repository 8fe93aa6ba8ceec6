#include "native/preload/peak_usage.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <cstdlib>

#include "native/lease/holding.h"

namespace verbshare {
namespace {

// "<key>:<path>". It is a path and not an fd, because mpirun and others close the fds that they
// inherit. The key tells the memory from whatever has that path once the launcher has gone.
constexpr const char* kVariable = "VERBSHARE_PEAK_USAGE";
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

PeakUsage* map_usage(int fd) {
    void* memory = mmap(nullptr, sizeof(PeakUsage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory != MAP_FAILED ? static_cast<PeakUsage*>(memory) : nullptr;
}

PeakUsage* map_named_usage(const char* name) {
    char* path = nullptr;
    const uint64_t key = strtoull(name, &path, 10);
    struct stat status {};
    if (*path++ != ':' || stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size != sizeof(PeakUsage)) {
        return nullptr;
    }
    const auto fd = open_file(path, O_RDWR);
    uint64_t found = 0;
    if (!fd || pread(fd->get(), &found, sizeof found, 0) != sizeof found || found != key) {
        return nullptr;
    }
    return map_usage(fd->get());
}

void raise_to(Peak& peak, uint32_t used) {
    uint32_t before = peak.used;
    while (before < used && !peak.used.compare_exchange_weak(before, used)) {
    }
}

}  // namespace

Result<PeakUsage*> share_peak_usage() {
    Fd fd(memfd_create("verbshare-peak-usage", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    // getpid would be wrong where /proc is that of another pid namespace.
    std::array<char, 32> pid{};
    uint64_t key = 0;
    PeakUsage* usage = nullptr;
    if (!fd || ftruncate(fd.get(), sizeof(PeakUsage)) != 0 ||
        fcntl(fd.get(), F_ADD_SEALS, kSeals) != 0 || getrandom(&key, sizeof key, 0) < 0 ||
        readlink("/proc/self", pid.data(), pid.size() - 1) < 0 ||
        (usage = map_usage(fd.get())) == nullptr ||
        setenv(kVariable, Text<95>(key, ":/proc/", pid.data(), "/fd/", fd.get()).c_str(), 1) != 0) {
        return fail_errno("cannot set up --report");
    }
    fd.release();
    usage->key = key;
    return usage;
}

void note_peak_usage(int fd, lease::Kind kind, bool refused) {
    const char* name = secure_getenv(kVariable);
    if (name == nullptr) return;
    const lease::Uncancellable uncancellable;
    const lease::Holding::Match match = lease::Holding::find_context(fd);
    PeakUsage* usage = match.holding ? map_named_usage(name) : nullptr;
    if (usage == nullptr) return;
    for (DevicePeaks& device : usage->devices) {
        if (device.address != match.device->header().address) continue;
        const lease::Use use = lease::count_use(*match.device);
        raise_to(device.pages, use.pages);
        raise_to(device.vars, use.vars);
        if (refused) (kind == lease::Kind::kPage ? device.pages : device.vars).refused = true;
    }
    munmap(usage, sizeof(PeakUsage));
}

}  // namespace verbshare
