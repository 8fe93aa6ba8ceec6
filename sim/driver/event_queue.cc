#include "sim/driver/event_queue.h"

#include <poll.h>
#include <sys/stat.h>

#include "sim/nic/refusal.h"

namespace verbshare::sim {

EventQueue::EventQueue(bool async, Fd& reader) : async_(async) {
    std::array<int, 2> ends{};
    require(pipe2(ends.data(), O_CLOEXEC) == 0, ENFILE);
    reader.reset(ends[0]);
    writer_.reset(ends[1]);
    fcntl(writer_.get(), F_SETFL, O_NONBLOCK);
    struct stat status {};
    fstat(writer_.get(), &status);
    inode_ = status.st_ino;
}

bool EventQueue::has_reader() const {
    pollfd state{.fd = writer_.get()};
    return poll(&state, 1, 0) != 1;
}

// A completion event is the first field of an async one.
size_t EventQueue::event_size() const {
    return async_ ? sizeof(ib_uverbs_async_event_desc) : sizeof(ib_uverbs_comp_event_desc);
}

bool EventQueue::post(uint64_t element, Event event) const {
    const ib_uverbs_async_event_desc description{element, static_cast<uint32_t>(event)};
    return write(writer_.get(), &description, event_size()) > 0;
}

uint32_t EventQueue::withdraw(uint64_t element) const {
    const Fd reader = reopen(writer_.get(), O_RDONLY | O_NONBLOCK);
    std::vector<ib_uverbs_async_event_desc> unread;
    for (ib_uverbs_async_event_desc event{}; read(reader.get(), &event, event_size()) > 0;) {
        unread.push_back(event);
    }
    const size_t withdrawn =
        std::erase_if(unread, [element](const auto& event) { return event.element == element; });
    for (const ib_uverbs_async_event_desc& event : unread) {
        post(event.element, static_cast<Event>(event.event_type));
    }
    return withdrawn;
}

void EventSource::post(Event event) {
    const auto target = queue.lock();
    if (target && target->post(element, event)) ++posted;
}

uint32_t EventSource::finish() {
    const auto target = queue.lock();
    return posted - (target && posted > 0 ? target->withdraw(element) : 0);
}

}  // namespace verbshare::sim
