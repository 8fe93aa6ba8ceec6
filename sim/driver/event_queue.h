#pragma once

#include <cstdint>
#include <memory>

#include "base/fd.h"
#include "sim/nic/queues.h"

namespace verbshare::sim {

// A completion channel or an async event file: a pipe, whose reader sees a hang-up once this goes.
class EventQueue {
public:
    // Gives the end for the client in `reader`.
    EventQueue(bool async, Fd& reader);

    bool async() const { return async_; }
    uint64_t inode() const { return inode_; }
    bool has_reader() const;

    // `element` is the program's own name for the object. False if nobody can get the event.
    bool post(uint64_t element, Event event = {}) const;
    // Takes back an object's unread events, and returns their number.
    uint32_t withdraw(uint64_t element) const;

private:
    size_t event_size() const;

    bool async_;
    Fd writer_;
    uint64_t inode_;
};

// One object's events on a queue.
struct EventSource {
    void post(Event event = {});
    // The number that the program has read: rdma-core waits until as many were acknowledged.
    uint32_t finish();

    std::weak_ptr<EventQueue> queue;
    uint64_t element = 0;
    uint32_t posted = 0;
};

}  // namespace verbshare::sim
