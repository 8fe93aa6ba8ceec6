#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "base/host/event_loop.h"
#include "sim/daemon/directory.h"
#include "sim/driver/dispatch.h"

namespace verbshare::sim {

// Plays the kernel and the NICs for every process that has the shim. It has one thread, which
// sleeps unless a QP is connected or something waits to be unmapped.
class Daemon {
public:
    // Returns with the devices up. Failures are thrown as std::runtime_error.
    Daemon(EventLoop& loop, Directory directory, const std::vector<DeviceSpec>& devices,
           bool exclusive_netns);
    ~Daemon();

    const Directory& directory() const { return directory_; }

private:
    struct Waiting {
        int connection;
        Request request;
        Fd reply;
        Fd memory;
    };

    // A device, and how the daemon shows it.
    struct Slot {
        explicit Slot(const DeviceSpec& spec) : driver(spec) {}

        Driver driver;
        CallLog calls;
        bool hung = false;
        std::deque<Waiting> stalled;
        Fd books_file;
        Fd commands_file;
        Fd traffic_file;
        std::optional<uint64_t> traffic_shown;
        Fd listener;
        EventLoop::Subscription accepting;
    };

    // An open uverbs file, or a control connection, which has no slot.
    struct Connection {
        Slot* slot;
        std::unique_ptr<Context> context;
        Fd socket;
        EventLoop::Subscription reading;
    };

    // In daemon.cc: system calls and the data path.
    void accept_from(int listener, Slot* slot);
    void read_call(int connection);
    void serve(Slot& slot, Waiting call);
    void hang_up(int connection);
    void reap();
    void publish(const Slot& slot) const;
    static void publish_traffic(Slot& slot);
    void run_queues();
    void tick();
    void schedule_tick();

    // In controls.cc: what the control socket can ask for.
    void read_control(int connection);
    Result<std::string> run_control(const std::vector<std::string>& words);
    Result<Slot*> find(const std::string& device) const;
    Result<> fault(Slot& slot, const std::string& fault, const std::string& name,
                   const std::string& uverbs, const std::string& port);
    Result<Binding> choose_binding(const Slot& slot, const std::string& name,
                                   const std::string& uverbs) const;
    void bind(Slot& slot);
    void unbind(Slot& slot);
    void set_port(Slot& slot, uint32_t number, bool up);
    void unhang(Slot& slot);

    EventLoop& loop_;
    Directory directory_;
    Sysfs sysfs_;
    std::vector<std::unique_ptr<Slot>> slots_;
    std::vector<model::Nic*> fabric_;  // each can reach every other of its link type
    std::map<int, Connection> connections_;
    Fd hang_ups_;  // an epoll set of the open files
    Fd timer_;
    Fd control_;
    std::vector<EventLoop::Subscription> watches_;
    Clock::time_point last_activity_;
    Clock::time_point next_tick_;
    bool timer_running_ = false;
};

// For what the daemon cannot go on without.
template <typename T>
T expect(Result<T> result) {
    if (!result) throw std::runtime_error(result.error().message.c_str());
    if constexpr (!std::is_void_v<T>) return std::move(*result);
}

}  // namespace verbshare::sim
