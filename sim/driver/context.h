#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_cmds.h>

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "sim/driver/event_queue.h"
#include "sim/nic/device.h"
#include "sim/nic/memory.h"
#include "sim/nic/refusal.h"

// What the kernel keeps for each open uverbs file.
namespace verbshare::sim {

class Context;

// What a handle names. Whatever depends on it shares it, which makes it busy.
struct Object {
    explicit Object(uint16_t type) : type(type) {}
    Object(const Object&) = delete;
    virtual ~Object() {
        if (resource) resource->on_event = nullptr;
    }

    // Whether something other than an object keeps it from being destroyed.
    virtual bool busy() const { return false; }

    const uint16_t type;
    ResourcePtr resource;
};

struct Pd : Object {
    static constexpr uint16_t kType = UVERBS_OBJECT_PD;
    Pd() : Object(kType) {}
};

// A UAR or a VAR. It outlives its handle for as long as it is mapped.
struct Page : Object {
    Page(uint16_t type, Context& context);
    ~Page() override;

    bool is_mapped() const;
    uint64_t mmap_offset() const;

    Device& device;
    std::shared_ptr<IdPool> slots;
    uint32_t slot;
    uint64_t tag;
    std::optional<uint32_t> id;  // what the program is told: an adapter page, or a VAR's index
    uint64_t bar_offset = 0;
};

// The driver's state for one device.
struct Driver {
    explicit Driver(const DeviceSpec& spec) : device(spec) {}

    // Frees what was only waiting to be unmapped. Returns whether anything was.
    bool reap();
    bool waits_for_unmap() const { return !closed.empty() || !destroyed.empty(); }
    // Tells every context.
    void announce(Event event, uint32_t port) const;
    // Ends every context for good, as when the device is removed.
    void disassociate();

    Device device;
    std::set<Context*> contexts;
    // An async file gives no sign when its context ends, so the pipe stays open for its reader.
    std::vector<std::shared_ptr<EventQueue>> silent_queues;
    std::vector<std::shared_ptr<Page>> destroyed;  // but still mapped
    std::vector<std::unique_ptr<Context>> closed;  // but still mapped
};

class Context {
public:
    explicit Context(Driver& driver);
    Context(const Context&) = delete;
    ~Context();

    // Destroys everything. From then on, calls fail with EIO.
    void end();
    bool ended() const { return ended_; }
    bool is_mapped() const;

    uint32_t add(std::shared_ptr<Object> object);
    // Refuses with ENOENT if there is no such handle, and EINVAL if it has another type.
    std::shared_ptr<Object> find(uint64_t handle, std::optional<uint16_t> type = {}) const;
    template <typename T>
    std::shared_ptr<T> find(uint64_t handle) const {
        return std::static_pointer_cast<T>(find(handle, T::kType));
    }
    // Most write() commands do not tell a missing handle from a wrong one.
    template <typename T>
    std::shared_ptr<T> find_for_write(uint32_t handle) const {
        require(objects_.contains(handle), EINVAL);
        return find<T>(handle);
    }
    // Refuses if it is in use. The object ends when the result is dropped.
    std::shared_ptr<Object> remove(uint64_t handle, uint16_t type);
    // Newest first.
    std::vector<uint32_t> handles(uint16_t type) const;
    const Page* page_at(uint64_t mmap_offset) const;

    // Returns the client's end.
    Fd add_queue(EventQueue::Type type, bool with_entries = false);
    // Refuses with EBADF if that is not such a queue of this context.
    std::shared_ptr<EventQueue> find_queue(uint64_t inode, EventQueue::Type type) const;
    void announce(Event event, uint32_t port) const;

    // Queues of one process share the pages that hold their doorbell records.
    model::Window pin_record(const std::shared_ptr<const Memory>& memory, uint64_t address);
    // The UAR that holds an adapter page. Refuses with EINVAL if it is not this context's.
    ResourcePtr uar_of(uint32_t page) const;

    Driver& driver;
    Device& device;
    const uint64_t first_tag;
    const std::shared_ptr<IdPool> mmap_slots;
    // Set by GET_CONTEXT.
    ResourcePtr transport_domain;
    ResourcePtr uctx;  // null without DEVX
    uint8_t cqe_version = 0;

private:
    struct Entry {
        std::shared_ptr<Object> object;
        uint64_t age;
    };

    std::vector<uint32_t> newest_first() const;

    bool ended_ = false;
    IdPool handle_numbers_{0, INT32_MAX};
    uint64_t objects_made_ = 0;
    std::map<uint32_t, Entry> objects_;
    std::vector<std::shared_ptr<EventQueue>> queues_;
    std::map<std::pair<uint64_t, uint64_t>, std::weak_ptr<const model::Memory>> record_pages_;
};

}  // namespace verbshare::sim
