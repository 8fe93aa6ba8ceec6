#include "agent/devices/device_thread.h"

namespace verbshare {

DeviceThread::DeviceThread(EventLoop& loop, const std::string& address, Observer observer)
    : loop_(loop), observer_(std::move(observer)), state_(std::make_shared<DeviceState>(address)) {}

void DeviceThread::submit(std::function<void(DeviceState&)> job, std::function<void()> done) {
    if (idle()) watch(state_->nic.progress(), 0);
    waiting_.push_back(std::move(done));
    strand_.post([this, &loop = loop_, state = state_, job = std::move(job)]() mutable {
        job(*state);
        job = nullptr;  // what it holds of a pod's is let go of before anyone is answered
        loop.post([this, report = std::make_shared<LeaseReport>(state->book.report())] {
            finish(std::move(*report));
        });
    });
}

void DeviceThread::finish(LeaseReport report) {
    const std::function<void()> done = std::move(waiting_.front());
    waiting_.pop_front();
    if (idle()) {
        watchdog_.reset();
    } else {
        watch(state_->nic.progress(), 0);
    }
    set_hung(false);
    observer_.reported(std::move(report));
    if (done) done();
}

void DeviceThread::watch(uint64_t progress, int stalled_seconds) {
    watchdog_ = loop_.after(std::chrono::seconds(1), [this, progress, stalled_seconds] {
        strand_.revive();
        const uint64_t now = state_->nic.progress();
        const int stalled = now == progress ? std::min(stalled_seconds + 1, kHungAfterSeconds) : 0;
        watch(now, stalled);
        set_hung(stalled == kHungAfterSeconds);
    });
}

void DeviceThread::set_hung(bool hung) {
    if (std::exchange(hung_, hung) != hung) observer_.hung_changed();
}

}  // namespace verbshare
