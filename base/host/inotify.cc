#include "base/host/inotify.h"

namespace verbshare {

Result<Inotify> Inotify::create() {
    Fd fd(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
    if (!fd) {
        return fail_errno("cannot watch files")
            .with_fix("raise fs.inotify.max_user_instances, or the limit on open files");
    }
    return Inotify(std::move(fd));
}

Result<int> Inotify::add(const Path& path, uint32_t mask) {
    const int watch = inotify_add_watch(fd_.get(), path.c_str(), mask);
    if (watch < 0) return fail_errno("cannot watch ", path);
    return watch;
}

std::vector<Inotify::Event> Inotify::take_events() {
    std::vector<Event> events;
    alignas(inotify_event) std::array<char, 4096> buffer;
    ssize_t size = 0;
    while ((size = read(fd_.get(), buffer.data(), buffer.size())) > 0) {
        for (ssize_t at = 0; at < size;) {
            const auto* event = reinterpret_cast<const inotify_event*>(buffer.data() + at);
            events.push_back({event->wd, event->mask, event->len > 0 ? event->name : ""});
            at += static_cast<ssize_t>(sizeof *event + event->len);
        }
    }
    return events;
}

}  // namespace verbshare
