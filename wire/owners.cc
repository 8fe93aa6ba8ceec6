#include "wire/owners.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "wire/byte_locks.h"

namespace verbshare::wire {
namespace {

constexpr int kFixedSize = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW;

}  // namespace

void raise_past(std::atomic<uint32_t>& used, uint32_t index) {
    uint32_t seen = used;
    for (int tries = 0; seen <= index && tries < 1000; ++tries) {
        if (used.compare_exchange_strong(seen, index + 1)) return;
    }
}

Result<Fd> create_owners() {
    Fd fd(memfd_create("verbshare-owners", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!fd || ftruncate(fd.get(), kOwnersFileSize) != 0 ||
        fcntl(fd.get(), F_ADD_SEALS, kFixedSize) != 0) {
        return fail_errno("cannot make the lease's owners file");
    }
    return fd;
}

Result<> check_owners(int fd) {
    // Seals come first: only a memfd has them, and asking never waits for a file system. A memfd of
    // huge pages raises SIGBUS when the node has none left.
    const int seals = fcntl(fd, F_GET_SEALS);
    struct stat status {};
    struct statfs file_system {};
    if (seals < 0 || (seals & (kFixedSize | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != kFixedSize ||
        fstat(fd, &status) != 0 || status.st_size != kOwnersFileSize ||
        fstatfs(fd, &file_system) != 0 || file_system.f_type != TMPFS_MAGIC) {
        return fail(EPROTO, "the lease's owners file is not a writable memfd that is sealed at ",
                    kOwnersFileSize, " bytes");
    }
    return {};
}

Result<Fd> reopen_owners(int fd) {
    // O_NONBLOCK, because a holder's file lease would make the open wait.
    return reopen(fd, O_RDWR | O_NONBLOCK);
}

void Unmap::operator()(Owners* owners) const {
    munmap(owners, size);
}

Result<OwnersMap> map_owners(int fd, size_t size) {
    void* start = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED) return fail_errno("cannot map the lease's owners file");
    OwnersMap first_page(static_cast<Owners*>(start), Unmap{1});
    madvise(start, 1, MADV_DONTDUMP);
    // After mlockall, a new mapping is filled and counts as locked memory. One that grows does not.
    munlock(start, 1);
    start = mremap(start, 1, size, MREMAP_MAYMOVE);
    if (start == MAP_FAILED) return fail_errno("cannot map the lease's owners file");
    static_cast<void>(first_page.release());
    return OwnersMap(static_cast<Owners*>(start), Unmap{size});
}

bool lock_slot(int description, uint32_t slot) {
    return set_lock(description, F_WRLCK, slot);
}

void unlock_slot(int description, uint32_t slot) {
    set_lock(description, F_UNLCK, slot);
}

bool is_slot_locked(int fd, uint32_t slot) {
    return is_locked(fd, slot).value_or(true);
}

Result<> note_unrecorded_holder(int fd) {
    const auto owners = map_owners(fd, sizeof(Owners::unrecorded_holder));
    if (!owners) return owners.error();
    (*owners)->unrecorded_holder = 1;
    return {};
}

bool has_unrecorded_holder(int fd) {
    uint32_t flag = 0;
    return pread(fd, &flag, sizeof flag, offsetof(Owners, unrecorded_holder)) < 0 || flag != 0;
}

}  // namespace verbshare::wire
