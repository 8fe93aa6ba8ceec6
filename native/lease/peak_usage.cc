#include "native/lease/peak_usage.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <cstdlib>

#include "wire/byte_locks.h"

namespace verbshare::lease {
namespace {

// "<key>:<path>". It is a path and not an fd, because mpirun and others close the fds that they
// inherit. The key tells the memory from whatever has that path once the launcher has gone.
constexpr const char* kVariable = "VERBSHARE_PEAK_USAGE";
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

PeakUsage* map_usage(int fd) {
    void* memory = mmap(nullptr, sizeof(PeakUsage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory != MAP_FAILED ? static_cast<PeakUsage*>(memory) : nullptr;
}

Fd open_named_usage(const char* name) {
    char* path = nullptr;
    const uint64_t key = strtoull(name, &path, 10);
    struct stat status {};
    if (*path++ != ':' || stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_size != sizeof(PeakUsage)) {
        return {};
    }
    auto fd = open_file(path, O_RDWR);
    uint64_t found = 0;
    if (!fd || pread(fd->get(), &found, sizeof found, 0) != sizeof found || found != key) return {};
    return std::move(*fd);
}

void raise_to(Peak& peak, uint32_t used) {
    uint32_t before = peak.used;
    while (before < used && !peak.used.compare_exchange_weak(before, used)) {
    }
}

// This process's entry for each device.
std::array<std::optional<uint32_t>, wire::kMaxDevices> own_entries;
std::optional<Origin> origin_of_entries;

off_t byte_of(size_t device, uint32_t entry) {
    return device * DevicePeaks::kMaxProcesses + entry;
}

// A mapping holds the lock, because a program may close an fd, and a child would inherit it.
std::optional<uint32_t> take_entry(int fd, size_t device, DevicePeaks& peaks) {
    for (uint32_t tries = 0; tries < DevicePeaks::kMaxProcesses; ++tries) {
        const uint32_t entry = peaks.next_process++ % DevicePeaks::kMaxProcesses;
        if (!wire::set_lock(fd, F_WRLCK, byte_of(device, entry))) continue;
        void* anchor = mmap(nullptr, 1, PROT_NONE, MAP_SHARED, fd, 0);
        if (anchor == MAP_FAILED) break;
        madvise(anchor, 1, MADV_DONTFORK);
        peaks.pages_of_process[entry] = 0;
        return entry;
    }
    return std::nullopt;
}

void note_pages(int fd, size_t device, DevicePeaks& peaks, uint32_t pages) {
    if (!origin_of_entries || origin_of_entries->inherited()) {
        origin_of_entries.emplace();
        own_entries = {};
    }
    std::optional<uint32_t>& own = own_entries[device];
    if (!own) own = take_entry(fd, device, peaks);
    if (!own || pages <= peaks.pages_of_process[*own]) return;
    peaks.pages_of_process[*own] = pages;

    const uint32_t entries = std::min<uint32_t>(peaks.next_process, DevicePeaks::kMaxProcesses);
    for (uint32_t entry = 0; entry < entries; ++entry) {
        if (entry != *own && wire::is_locked(fd, byte_of(device, entry)).value_or(false)) {
            pages += peaks.pages_of_process[entry];
        }
    }
    raise_to(peaks.pages, pages);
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

bool peak_usage_is_wanted() {
    return secure_getenv(kVariable) != nullptr;
}

void note_peak_usage(const HeldDevice& device, Kind kind, uint32_t pages, bool refused) {
    const char* name = secure_getenv(kVariable);
    const Fd fd = name != nullptr ? open_named_usage(name) : Fd();
    PeakUsage* usage = fd ? map_usage(fd.get()) : nullptr;
    if (usage == nullptr) return;
    for (size_t index = 0; index < usage->devices.size(); ++index) {
        DevicePeaks& peaks = usage->devices[index];
        if (peaks.address[0] == '\0') break;
        if (peaks.address != device.header().address) continue;
        kind == Kind::kPage ? note_pages(fd.get(), index, peaks, pages)
                            : raise_to(peaks.vars, count_use(device).vars);
        if (refused) (kind == Kind::kPage ? peaks.pages : peaks.vars).refused = true;
    }
    munmap(usage, sizeof(PeakUsage));
}

}  // namespace verbshare::lease
