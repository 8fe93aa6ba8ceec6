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

class Pinned : public model::Memory {
public:
    Pinned(std::shared_ptr<const sim::Memory> memory, uint64_t pages)
        : memory_(std::move(memory)), pages_(pages) {
        pinned_pages[memory_->caller().address_space] += pages_;
    }
    Pinned(const Pinned&) = delete;
    ~Pinned() override {
        const auto charged = pinned_pages.find(memory_->caller().address_space);
        charged->second -= pages_;
        if (charged->second == 0) pinned_pages.erase(charged);
    }

    bool read(uint64_t address, std::span<uint8_t> data) const override {
        return memory_->read(address, data.data(), data.size());
    }
    void write(uint64_t address, View data) const override {
        memory_->write(address, data.data(), data.size());
    }

private:
    std::shared_ptr<const sim::Memory> memory_;
    uint64_t pages_;
};

}  // namespace

bool Memory::read(uint64_t address, void* data, size_t size) const {
    return transfer_all(pread, fd_.get(), address, static_cast<char*>(data), size);
}

bool Memory::write(uint64_t address, const void* data, size_t size) const {
    return transfer_all(pwrite, fd_.get(), address, static_cast<const char*>(data), size);
}

model::Window pin(std::shared_ptr<const Memory> memory, uint64_t address, uint64_t length) {
    const Caller& caller = memory->caller();
    const bool unlimited = memory->capable(CAP_IPC_LOCK);
    const uint64_t end = address + length;
    require(end >= address && end <= UINT64_MAX - kPage + 1, EINVAL);
    require(unlimited || caller.memlock_limit != 0, EPERM);
    const uint64_t first = address / kPage;
    const uint64_t pages = (end + kPage - 1) / kPage - first;
    require(pages != 0 && pages <= UINT32_MAX, EINVAL);

    const auto charged = pinned_pages.find(caller.address_space);
    const uint64_t total = pages + (charged == pinned_pages.end() ? 0 : charged->second);
    require(unlimited || total <= caller.memlock_limit / kPage, ENOMEM);
    for (uint64_t page = first; page < first + pages; ++page) {
        char byte = 0;
        require(memory->read(page * kPage, &byte, 1), EFAULT);
    }
    return {std::make_shared<Pinned>(std::move(memory), pages), address,
            (first + pages) * kPage - address};
}

}  // namespace verbshare::sim
