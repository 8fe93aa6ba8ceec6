#include "sim/driver/event_queue.h"

#include <poll.h>
#include <rdma/ib_user_verbs.h>
#include <sys/stat.h>

#include <tuple>

#include "sim/nic/bar.h"
#include "sim/nic/refusal.h"

namespace verbshare::sim {

Event async_event_for(const model::Event& event) {
    switch (event.type) {
        case model::Event::kInvalidRequest:
            return Event::kQpRequestError;
        case model::Event::kAccessError:
            return Event::kQpAccessError;
        case model::Event::kLastReceive:
            return Event::kQpLastReceive;
        case model::Event::kRmpLimit:
            return Event::kSrqLimit;
        default:
            return Event::kCqError;
    }
}

// A reader of entries gives a buffer of any size, and gets one at a time. O_DIRECT does that.
EventQueue::EventQueue(Type type, bool with_entries, Fd& reader)
    : type_(type), with_entries_(with_entries) {
    std::array<int, 2> ends{};
    require(pipe2(ends.data(), O_CLOEXEC) == 0, ENFILE);
    reader.reset(ends[0]);
    writer_.reset(ends[1]);
    fcntl(writer_.get(), F_SETFL, O_NONBLOCK | (with_entries ? O_DIRECT : 0));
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
    return async() ? sizeof(ib_uverbs_async_event_desc) : sizeof(ib_uverbs_comp_event_desc);
}

bool EventQueue::post(uint64_t element, Event event) const {
    const ib_uverbs_async_event_desc description{element, static_cast<uint32_t>(event)};
    return write(writer_.get(), &description, event_size()) > 0;
}

void EventQueue::post(uint64_t cookie, const model::Event& event) const {
    const struct {
        uint64_t cookie;
        std::array<uint8_t, 64> entry;
    } description{cookie, event.encode()};
    // With no reader, or no room, the event is lost.
    std::ignore =
        write(writer_.get(), &description, with_entries_ ? sizeof description : sizeof cookie);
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

void EventSource::post(const model::Event& event) const {
    if (const auto target = queue.lock()) target->post(element, event);
}

uint32_t EventSource::finish() {
    const auto target = queue.lock();
    return posted - (target && posted > 0 ? target->withdraw(element) : 0);
}

}  // namespace verbshare::sim
