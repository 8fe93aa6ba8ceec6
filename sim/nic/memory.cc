#include "sim/nic/memory.h"

#include <linux/capability.h>

#include <map>

#include "sim/nic/refusal.h"

namespace verbshare::sim {
namespace {

constexpr uint64_t kPage = 4096;

// By address space, over all devices, like mm_struct's pinned_vm.
std::map<uint64_t, uint64_t> pinned_pages;

template <typename Byte, typename Transfer>
bool transfer_all(Transfer transfer, int fd, uint64_t address, Byte* data, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t count =
            transfer(fd, data + done, size - done, static_cast<off_t>(address + done));
        if (count <= 0) return false;
        done += count;
    }
    return true;
}

}  // namespace

bool Memory::read(uint64_t address, void* data, size_t size) const {
    return transfer_all(pread, fd_.get(), address, static_cast<char*>(data), size);
}

bool Memory::write(uint64_t address, const void* data, size_t size) const {
    return transfer_all(pwrite, fd_.get(), address, static_cast<const char*>(data), size);
}

Pinned::Pinned(std::shared_ptr<const Memory> memory, uint64_t address, uint64_t length)
    : memory_(std::move(memory)), address_(address), length_(length) {
    const Caller& caller = memory_->caller();
    const bool unlimited = memory_->capable(CAP_IPC_LOCK);
    const uint64_t end = address + length;
    require(end >= address && end <= UINT64_MAX - kPage + 1, EINVAL);
    require(unlimited || caller.memlock_limit != 0, EPERM);
    const uint64_t first = address / kPage;
    pages_ = (end + kPage - 1) / kPage - first;
    require(pages_ != 0 && pages_ <= UINT32_MAX, EINVAL);

    const auto charged = pinned_pages.find(caller.address_space);
    const uint64_t total = pages_ + (charged == pinned_pages.end() ? 0 : charged->second);
    require(unlimited || total <= caller.memlock_limit / kPage, ENOMEM);
    for (uint64_t page = first; page < first + pages_; ++page) {
        char byte = 0;
        require(memory_->read(page * kPage, &byte, 1), EFAULT);
    }
    pinned_pages[caller.address_space] = total;
}

Pinned::~Pinned() {
    const auto charged = pinned_pages.find(memory_->caller().address_space);
    charged->second -= pages_;
    if (charged->second == 0) pinned_pages.erase(charged);
}

bool Pinned::read(uint64_t offset, void* data, size_t size) const {
    return memory_->read(address_ + offset, data, size);
}

void Pinned::write(uint64_t offset, const void* data, size_t size) const {
    memory_->write(address_ + offset, data, size);
}

}  // namespace verbshare::sim
