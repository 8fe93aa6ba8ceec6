#pragma once

#include <cstdint>
#include <memory>

#include "base/fd.h"
#include "sim/model/nic.h"

namespace verbshare::sim {

// The values are those of ibv_event_type.
enum class Event : uint32_t {
    kCqError = 0,
    kQpRequestError = 2,
    kQpAccessError = 3,
    kDeviceFatal = 8,
    kPortActive = 9,
    kPortError = 10,
    kSrqLimit = 15,
    kQpLastReceive = 16,
};

// For any of the NIC's events but a completion.
Event async_event_for(const model::Event& event);

// A file that events are read from: a pipe, whose reader sees a hang-up once this goes.
class EventQueue {
public:
    enum Type { kCompletions, kAsync, kDevx };

    // Gives the end for the client in `reader`. A DEVX channel can carry the NIC's own entries.
    EventQueue(Type type, bool with_entries, Fd& reader);

    Type type() const { return type_; }
    bool async() const { return type_ == kAsync; }
    uint64_t inode() const { return inode_; }
    bool has_reader() const;

    // `element` is the program's own name for the object. False if nobody can get the event.
    bool post(uint64_t element, Event event = {}) const;
    // On a DEVX channel.
    void post(uint64_t cookie, const model::Event& event) const;
    // Takes back an object's unread events, and returns their number.
    uint32_t withdraw(uint64_t element) const;

private:
    size_t event_size() const;

    Type type_;
    bool with_entries_;
    Fd writer_;
    uint64_t inode_;
};

// One object's events on a queue.
struct EventSource {
    void post(Event event = {});
    void post(const model::Event& event) const;
    // The number that the program has read: rdma-core waits until as many were acknowledged.
    uint32_t finish();

    std::weak_ptr<EventQueue> queue;
    uint64_t element = 0;
    uint32_t posted = 0;
};

}  // namespace verbshare::sim
