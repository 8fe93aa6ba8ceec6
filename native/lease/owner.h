#pragma once

#include "native/lease/holding.h"
#include "uverbs/effect.h"

namespace verbshare::lease {

using IoctlCall = int (*)(int fd, unsigned long request, void* argument);

// How an ibv_context came to be. On an imported one, as from verbshare_open, a program may count on
// its PDs and memory to outlive it, so those are kept.
enum class Opening : uint8_t { kOpened, kImported };

// Records the objects of one ibv_context in the lease's owners file (wire/owners.h), so that they
// end with it, as they do with a context of the kernel's. If it cannot, nothing fails: the objects
// last as long as the lease.
class Owner {
public:
    // Under the ProcessLock. The holding must outlive it.
    Owner(const Holding& holding, const HeldDevice& device, Opening opening);
    Owner(const Owner&) = delete;
    // Destroys the objects, unless a forked process still has the context. Not under the lock.
    ~Owner();

    // Whether this process can record a call. Under the ProcessLock, before each send().
    bool join();
    // Forwards the command, and records its effect. From any thread, and not under the lock.
    int send(int fd, ib_uverbs_ioctl_hdr& command, const uverbs::Effect& effect, IoctlCall forward);

    // Whether that object is this context's.
    bool owns(uverbs::Object type, uint32_t handle) const;

    // Zeros if it keeps no records.
    wire::PageUser page_user() const;

private:
    struct Slot {
        uint16_t number = 0;
        wire::OwnersMap lock;
    };

    // For a context, which passes to forked children, or else for calls on `context`.
    Slot take_slot(uint16_t context) const;
    void leave_caller_to_parent();
    void join_group(const uverbs::Effect& effect);
    void leave_group(const uverbs::Effect& effect);

    const Holding& holding_;
    const HeldDevice& device_;
    const Opening opening_;
    Slot context_;
    // Apart from the context's, so that a process's calls end with it though a child lives on.
    Slot caller_;
    Origin callers_origin_;
};

// Exempts an object that has been exported or imported: it lasts until it is destroyed.
void keep_object(const HeldDevice& device, uverbs::Object type, uint32_t handle);

// Destroys the objects of every context that has ended, or waits while another process does. It
// leaves the rest to the agent after 2 s with no progress. Not under the ProcessLock.
void sweep(const Holding& holding, const HeldDevice& device);

}  // namespace verbshare::lease
