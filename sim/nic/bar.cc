#include "sim/nic/bar.h"

#include <sys/mman.h>

#include "sim/machine/topology.h"
#include "sim/nic/refusal.h"

namespace verbshare::sim {
namespace {

struct flock lock_on(short type, uint64_t first, uint64_t count) {
    return {.l_type = type,
            .l_whence = SEEK_SET,
            .l_start = static_cast<off_t>(first),
            .l_len = static_cast<off_t>(count)};
}

}  // namespace

Bar::Bar(size_t size) : memory_(memfd_create("verbshare-sim-bar", MFD_CLOEXEC)), size_(size) {
    require(memory_ && ftruncate(memory_.get(), static_cast<off_t>(size)) == 0, ENOMEM);
    void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get(), 0);
    require(mapping != MAP_FAILED, ENOMEM);
    bytes_ = static_cast<uint8_t*>(mapping);
}

// Mappings that outlive their device read as zeros.
Bar::~Bar() {
    madvise(bytes_, size_, MADV_REMOVE);
    munmap(bytes_, size_);
}

Fd Bar::lend(uint64_t tag) const {
    Fd description = reopen(memory_.get(), O_RDWR);
    const struct flock lock = lock_on(F_RDLCK, tag, 1);
    require(description && fcntl(description.get(), F_OFD_SETLK, &lock) == 0, ENOMEM);
    return description;
}

bool Bar::is_mapped(uint64_t first_tag, uint64_t count) const {
    struct flock lock = lock_on(F_WRLCK, first_tag, count);
    return fcntl(memory_.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

uint8_t* Bar::page(uint32_t number) const {
    return bytes_ + size_t{number} * kAdapterPage;
}

Fd reopen(int fd, int flags) {
    return Fd(open(Text<32>("/proc/self/fd/", fd).c_str(), flags | O_CLOEXEC));
}

}  // namespace verbshare::sim
