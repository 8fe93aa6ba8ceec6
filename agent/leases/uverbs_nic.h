#pragma once

#include <atomic>

#include "agent/discovery/capacity.h"
#include "agent/leases/nic.h"
#include "base/host/files.h"

namespace verbshare {

Result<Fd> open_device_node(const Path& node);

// A device as the kernel's driver presents it.
class UverbsNic : public Nic {
public:
    // What the agent needs of a device before it can stock it.
    struct Survey {
        ContextPtr context;
        DeviceLimits limits;
        Fd events;
    };

    void set_node(Path node) { node_ = std::move(node); }

    Result<ContextPtr> create_context() override;
    Context::Witness discard(ContextPtr context) override;
    // A subfunction's pages are a slice of its parent's BAR, whose size only the parent knows: give
    // the parent's node for one, and `bar_bytes` for any other function. It makes a context,
    // unless the stock has one already.
    Result<Survey> survey(uint64_t bar_bytes, const Path& parent_node, ContextPtr stocks = nullptr);
    // For an fd from the last agent.
    ContextPtr wrap(Fd context);
    // Duplicates an fd from a pod, if it is a live context of this device.
    Result<ContextPtr> adopt(int untrusted_fd);

    // Grows with every call that the driver has answered. Any thread may read it.
    uint64_t progress() const { return *progress_; }

private:
    Result<ContextPtr> create_context_at(const Path& node);

    Path node_;
    std::shared_ptr<std::atomic<uint64_t>> progress_ = std::make_shared<std::atomic<uint64_t>>();
};

}  // namespace verbshare
