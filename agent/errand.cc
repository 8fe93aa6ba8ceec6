#include "agent/errand.h"

#include "agent/devices/health.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

class Errand : public std::enable_shared_from_this<Errand> {
public:
    Errand(EventLoop& loop, DeviceSet& devices, std::vector<Step> steps, Answer answer)
        : loop_(loop), devices_(devices), answer_(std::move(answer)), unfinished_(steps.size()) {
        for (Step& step : steps) {
            parts_.push_back({.step = std::move(step)});
        }
    }

    void start(Clock::duration timeout) {
        // The timeout is for waiting on others. Work in progress gets long enough to be found hung.
        constexpr std::chrono::seconds kOvertime{DeviceThread::kHungAfterSeconds + 2};
        deadline_ = Clock::now() + timeout;
        timer_ = loop_.after(timeout + kOvertime, [this] {
            finish(fail(ETIMEDOUT, "the device is still at work on the lease")
                       .with_fix("see verbsharectl doctor"));
        });
        for (size_t index = 0; index < parts_.size(); ++index) {
            schedule(index, 0ms);
        }
    }

private:
    struct Part {
        Step step;
        Handout handout;
        Clock::duration delay{};
        EventLoop::Subscription timer;
    };

    void schedule(size_t index, Clock::duration delay) {
        parts_[index].delay = delay;
        parts_[index].timer = loop_.after(delay, [this, index] { attempt(index); });
    }

    void attempt(size_t index) {
        const std::string& address = parts_[index].step.address;
        if (!devices_.scanned()) return take(index, fail(EAGAIN, "the agent is still starting"));
        Device* device = devices_.find(address);
        if (device == nullptr) {
            return take(index, fail(ENODEV, "there is no device ", address)
                                   .with_fix("see verbsharectl devices, or recreate the pod"));
        }
        if (device->thread().hung()) return take(index, fail(EAGAIN, "the device is busy"));
        watch_for_hang(index);
        device->thread().ask(parts_[index].step.plan(),
                             [weak = weak_from_this(), index](auto result) {
                                 if (const auto self = weak.lock())
                                     self->take(index, std::move(result));
                             });
    }

    void watch_for_hang(size_t index) {
        parts_[index].timer = loop_.after(1s, [this, index] {
            const Device* device = devices_.find(parts_[index].step.address);
            if (device == nullptr || !device->thread().hung()) return watch_for_hang(index);
            take(index, fail(EAGAIN, "the device is busy"));
        });
    }

    void take(size_t index, Result<Handout> result) {
        if (!answer_) return;
        Part& part = parts_[index];
        part.timer.reset();
        if (result) {
            part.handout = std::move(*result);
            if (--unfinished_ == 0) finish(handouts());
            return;
        }
        if (result.code() != EAGAIN) return finish(result.error());
        if (const Device* device = devices_.find(part.step.address); device && devices_.scanned()) {
            if (auto usable = check_usable(*device); !usable) return finish(usable.error());
        }
        const Clock::duration left = deadline_ - Clock::now();
        if (left <= 0ms) return finish(Error{EBUSY, result.error().message});
        schedule(index, std::min(left, std::clamp<Clock::duration>(part.delay * 2, 10ms, 250ms)));
    }

    std::vector<Handout> handouts() {
        std::vector<Handout> all;
        for (Part& part : parts_) {
            if (part.handout.context) all.push_back(std::move(part.handout));
        }
        return all;
    }

    void finish(Result<std::vector<Handout>> result) {
        const auto kept_while_it_answers = shared_from_this();
        timer_.reset();
        parts_.clear();
        std::exchange(answer_, nullptr)(std::move(result));
    }

    EventLoop& loop_;
    DeviceSet& devices_;
    Answer answer_;
    std::vector<Part> parts_;
    size_t unfinished_;
    Clock::time_point deadline_;
    EventLoop::Subscription timer_;
};

}  // namespace

Ticket run_errand(EventLoop& loop, DeviceSet& devices, std::vector<Step> steps,
                  std::chrono::milliseconds timeout, Answer answer) {
    if (steps.empty())
        return loop.after(0ms, [answer = std::move(answer)] { answer(std::vector<Handout>{}); });
    auto errand = std::make_shared<Errand>(loop, devices, std::move(steps), std::move(answer));
    errand->start(timeout);
    return errand;
}

}  // namespace verbshare
