#include "sim/daemon/daemon.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>

#include "base/unix_socket.h"
#include "sim/control.h"

namespace verbshare::sim {
namespace {

using namespace std::chrono_literals;

// Neither a doorbell nor an munmap makes a sound, so the daemon looks for them: often while
// things happen, and less as the quiet lasts.
Clock::duration pause_after(Clock::duration quiet) {
    return std::clamp<Clock::duration>(quiet / 8, 20us, 10ms);
}

void overwrite(const Fd& file, const std::string& text) {
    if (file && pwrite(file.get(), text.data(), text.size(), 0) < 0) {
        expect(Result<>(fail_errno("cannot write the firmware's counts")));
    }
}

}  // namespace

Daemon::Daemon(EventLoop& loop, Directory directory, const std::vector<DeviceSpec>& devices,
               bool exclusive_netns)
    : loop_(loop),
      directory_(std::move(directory)),
      sysfs_(directory_.sys(), devices, exclusive_netns),
      hang_ups_(epoll_create1(EPOLL_CLOEXEC)),
      timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
    for (const DeviceSpec& spec : devices) {
        Slot& slot = *slots_.emplace_back(std::make_unique<Slot>(spec));
        fabric_.push_back(&slot.driver.device.nic);
        if (spec.is_mlx5()) {
            const auto create = [&](const char* name) {
                const Path path = sysfs_.directory_of(spec) / name;
                return expect(open_file(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0444));
            };
            slot.books_file = create("firmware_books");
            slot.commands_file = create("firmware_commands");
            slot.traffic_file = create("firmware_traffic");
        }
        if (spec.bound) bind(slot);
        publish(slot);
        publish_traffic(slot);
    }
    const Path control = directory_.root() / kControlSocket;
    control_ = expect(listen_unix(control.c_str(), SOCK_SEQPACKET | SOCK_NONBLOCK, 0600));
    watches_ = {expect(loop_.when_readable(control_.get(),
                                           [this] { accept_from(control_.get(), nullptr); })),
                expect(loop_.when_readable(timer_.get(), [this] { tick(); }))};
}

Daemon::~Daemon() {
    directory_.clear();
    for (const auto& slot : slots_) {
        slot->driver.disassociate();
    }
}

void Daemon::accept_from(int listener, Slot* slot) {
    Fd socket(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket && errno == EMFILE) {
        expect(Result<>(
            fail(EMFILE, "out of fds").with_fix("raise the hard limit that ulimit -Hn shows")));
    }
    if (!socket) return;
    const int id = socket.get();
    Connection& connection = connections_[id] = {.slot = slot, .socket = std::move(socket)};
    connection.reading = expect(loop_.when_readable(
        id, [this, id, slot] { slot != nullptr ? read_call(id) : read_control(id); }));
    if (slot == nullptr) return;
    connection.context = std::make_unique<Context>(slot->driver);
    epoll_event event{.events = EPOLLRDHUP, .data = {.fd = id}};
    epoll_ctl(hang_ups_.get(), EPOLL_CTL_ADD, id, &event);
}

void Daemon::read_call(int connection) {
    Waiting call{connection};
    auto message = receive_message(connection, writable_bytes_of(call.request));
    // Whatever the caller closed or unmapped before this call must be free by now. If this very
    // connection has ended, that is noticed here too.
    reap();
    // A card is far quicker with a doorbell than with a command, and programs count on that.
    run_queues();
    const auto found = connections_.find(connection);
    if (found != connections_.end() && message && message->size == sizeof call.request &&
        !message->truncated && message->fd_count == 2) {
        call.reply = std::move(message->fds[0]);
        call.memory = std::move(message->fds[1]);
        Slot& slot = *found->second.slot;
        if (slot.hung && call.request.syscall == Syscall::kIoctl &&
            !found->second.context->ended()) {
            slot.stalled.push_back(std::move(call));
        } else {
            serve(slot, std::move(call));
        }
    }
    last_activity_ = Clock::now();
    schedule_tick();
}

void Daemon::serve(Slot& slot, Waiting call) {
    Answer answer = dispatch(*connections_.at(call.connection).context, slot.calls, call.request,
                             std::move(call.memory));
    publish(slot);
    const std::array fds{answer.fd.get()};
    fcntl(call.reply.get(), F_SETFL, O_NONBLOCK);
    // A caller that has died needs no answer.
    static_cast<void>(send_message(call.reply.get(), bytes_of(answer.reply),
                                   std::span(fds).first(answer.fd ? 1 : 0)));
}

void Daemon::hang_up(int connection) {
    auto ended = connections_.extract(connection);
    Slot& slot = *ended.mapped().slot;
    epoll_ctl(hang_ups_.get(), EPOLL_CTL_DEL, connection, nullptr);
    std::erase_if(slot.stalled, [&](const Waiting& call) { return call.connection == connection; });
    slot.driver.closed.push_back(std::move(ended.mapped().context));
}

void Daemon::reap() {
    for (epoll_event event{}; epoll_wait(hang_ups_.get(), &event, 1, 0) == 1;) {
        hang_up(event.data.fd);
    }
    for (const auto& slot : slots_) {
        if (slot->driver.waits_for_unmap() && slot->driver.reap()) publish(*slot);
    }
}

// In place, because the texts keep their lengths and columns, and renames would be slow.
void Daemon::publish(const Slot& slot) const {
    overwrite(slot.books_file, slot.driver.device.firmware.books());
    overwrite(slot.commands_file, slot.driver.device.firmware.commands());
}

// The number only grows, so each text covers the last.
void Daemon::publish_traffic(Slot& slot) {
    const uint64_t bytes = slot.driver.device.nic.bytes_served;
    if (std::exchange(slot.traffic_shown, bytes) == bytes) return;
    overwrite(slot.traffic_file, "bytes " + std::to_string(bytes) + "\n");
}

void Daemon::run_queues() {
    if (!std::ranges::any_of(fabric_, &model::Nic::is_active) || !model::run_queues(fabric_))
        return;
    last_activity_ = Clock::now();
    for (const auto& slot : slots_) {
        publish_traffic(*slot);
    }
}

void Daemon::tick() {
    reap();
    run_queues();
    timer_running_ = false;
    schedule_tick();
}

void Daemon::schedule_tick() {
    const bool needed = std::ranges::any_of(fabric_, &model::Nic::is_active) ||
                        std::ranges::any_of(slots_, [](const auto& slot) {
                            return slot->driver.waits_for_unmap();
                        });
    const auto now = Clock::now();
    const auto pause = pause_after(now - last_activity_);
    // A stream of calls must not keep putting off a tick that is due.
    if (needed && timer_running_ && next_tick_ <= now + pause) return;
    timer_running_ = needed;
    next_tick_ = now + pause;
    const itimerspec when{.it_value = {0, needed ? pause / 1ns : 0}};
    timerfd_settime(timer_.get(), 0, &when, nullptr);
}

}  // namespace verbshare::sim
