#include "native/library/exports.h"

#include <rdma/ib_user_verbs.h>
#include <sys/random.h>

#include "uverbs/command.h"

namespace verbshare::library {
namespace {

constexpr uint64_t kFirstSerial = uint64_t{1} << 61;

struct ExportedMr {
    Device* device;
    int fd;
    uint32_t handle;
    uint32_t lkey;
    uint64_t serial;
    ExportedMr* next;
};

// Both change under the ProcessLock. The flag spares that lock to a process with no exports.
std::atomic<bool> any_exported_mr = false;
ExportedMr* exported_mrs = nullptr;

// `unlock` is false for a forked child's copies, whose locks are the parent's too.
template <typename Matches>
void forget_mrs(bool unlock, Matches matches) {
    for (ExportedMr** link = &exported_mrs; *link != nullptr;) {
        if (!matches(**link)) {
            link = &(*link)->next;
            continue;
        }
        const lease::Owned<ExportedMr> gone(std::exchange(*link, (*link)->next));
        if (unlock) end_export(*gone->device, gone->serial);
    }
    any_exported_mr = exported_mrs != nullptr;
}

// The handle of the MR that a command deregisters or registers anew.
std::optional<uint64_t> mr_ended_by(ib_uverbs_ioctl_hdr& command) {
    using uverbs::find_attribute;
    if (uverbs::is_method(command, UVERBS_OBJECT_MR, UVERBS_METHOD_MR_DESTROY)) {
        const ib_uverbs_attr* handle = find_attribute(command, UVERBS_ATTR_DESTROY_MR_HANDLE);
        return handle != nullptr ? std::optional<uint64_t>(handle->data) : std::nullopt;
    }
    if (!uverbs::is_method(command, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE)) {
        return std::nullopt;
    }
    const ib_uverbs_attr* legacy = find_attribute(command, UVERBS_ATTR_WRITE_CMD);
    const ib_uverbs_attr* request = find_attribute(command, UVERBS_ATTR_CORE_IN);
    if (legacy == nullptr || legacy->data != IB_USER_VERBS_CMD_REREG_MR || request == nullptr ||
        request->len < sizeof(ib_uverbs_rereg_mr)) {
        return std::nullopt;
    }
    return reinterpret_cast<const ib_uverbs_rereg_mr*>(request->data)->mr_handle;
}

}  // namespace

Result<uint64_t> begin_export(Device& device) {
    if (!device.export_locks) {
        auto locks = lease::TableLocks::open(device.held);
        if (!locks) return locks.error();
        device.export_locks = std::move(*locks);
    }
    uint64_t random = 0;
    if (TEMP_FAILURE_RETRY(getrandom(&random, sizeof random, 0)) < 0) {
        return fail_errno("getrandom");
    }
    const uint64_t serial = kFirstSerial + random % kFirstSerial;
    if (auto locked = device.export_locks->lock_exclusive(serial); !locked) return locked.error();
    return serial;
}

void end_export(Device& device, uint64_t serial) {
    if (device.export_locks) device.export_locks->unlock(serial);
}

bool is_exported(const Device& device, uint64_t serial) {
    return serial >= kFirstSerial && lease::is_locked(device.held, serial);
}

Result<uint64_t> export_mr(Device& device, const ibv_mr& mr) {
    const lease::ProcessLock lock;
    for (const ExportedMr* known = exported_mrs; known != nullptr; known = known->next) {
        if (known->device == &device && known->handle == mr.handle && known->lkey == mr.lkey) {
            return known->serial;
        }
    }
    auto exported = lease::make_owned<ExportedMr>(&device, mr.context->cmd_fd, mr.handle, mr.lkey,
                                                  uint64_t{0}, exported_mrs);
    if (!exported) return lease::no_memory();
    auto serial = begin_export(device);
    if (!serial) return serial;
    exported->serial = *serial;
    exported_mrs = exported.release();
    any_exported_mr = true;
    return serial;
}

void revoke_if_ending_mr(int fd, unsigned long request, void* argument) {
    if (!any_exported_mr || request != RDMA_VERBS_IOCTL) return;
    const auto handle = mr_ended_by(*static_cast<ib_uverbs_ioctl_hdr*>(argument));
    if (!handle) return;
    const lease::ProcessLock lock;
    forget_mrs(true, [&](const ExportedMr& mr) { return mr.fd == fd && mr.handle == *handle; });
}

void revoke_all(Device& device) {
    const lease::ProcessLock lock;
    forget_mrs(!device.lease.origin.inherited(),
               [&](const ExportedMr& mr) { return mr.device == &device; });
}

}  // namespace verbshare::library
