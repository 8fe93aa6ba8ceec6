#include "agent/leases/pending_request.h"

#include <algorithm>

#include "agent/devices/culprits.h"
#include "agent/devices/health.h"

namespace verbshare {
namespace {

// The timeout is for waiting on others. The agent's own work gets long enough to be found hung.
constexpr std::chrono::seconds kOvertime{DeviceWorker::kHungAfterSeconds + 2};

}  // namespace

PendingRequest::PendingRequest(EventLoop& loop, DeviceSet& devices,
                               const std::vector<std::string>& addresses, const Grants& grants,
                               Clock::duration timeout, Work work, Answer answer, Needs needs)
    : loop_(loop),
      devices_(devices),
      deadline_(Clock::now() + timeout),
      work_(std::move(work)),
      answer_(std::move(answer)),
      may_leave_out_(needs == Needs::kEveryDevice || addresses.empty() ? 0 : addresses.size() - 1) {
    for (const std::string& address : addresses) {
        parts_.push_back({address, request_on(address, grants),
                          MustWait{fail(EBUSY, "the agent is still starting"), {}}});
    }
}

void PendingRequest::advance() {
    if (!answer_) return;
    std::optional<Clock::time_point> next;
    std::vector<OpenedLease> leases;
    for (Part& part : parts_) {
        if (const Done* done = std::get_if<Done>(&part.outcome)) {
            if (done->lease) leases.push_back(*done->lease);
            continue;
        }
        const auto due = advance(part);
        if (!due && leave_out(part)) continue;
        if (!due) return finish(due.error());
        next = std::min(next.value_or(*due), *due);
    }
    if (!next) return finish(std::move(leases));
    if (std::exchange(due_, *next) == *next) return;
    timer_ = loop_.after(*next - Clock::now(), [this] {
        due_ = {};
        advance();
    });
}

Result<Clock::time_point> PendingRequest::advance(Part& part) {
    if (const Error* error = std::get_if<Error>(&part.outcome)) return *error;
    const MustWait& wait = std::get<MustWait>(part.outcome);
    const Clock::time_point now = Clock::now();
    if (!devices_.scanned()) {
        if (now >= deadline_) return wait.why;
        return deadline_;
    }
    Device* device = devices_.find(part.address);
    if (device == nullptr) {
        return fail(ENODEV, "there is no device ", part.address)
            .with_fix("see verbsharectl devices, or recreate the pod");
    }

    const bool may_run = now >= wait.retry_at || device->releases() != part.releases_seen;
    if (!part.job && may_run && !device->worker().hung()) run(part, *device);
    if (!part.job || device->worker().hung()) {
        if (auto usable = check_usable(*device); !usable) return usable.error();
    }
    if (part.job || wait.for_agent) {
        if (now < deadline_ + kOvertime) return deadline_ + kOvertime;
        return fail(ETIMEDOUT, "the device is still at work on the lease")
            .with_fix("see verbsharectl doctor");
    }
    if (now >= deadline_)
        return wait.for_pages ? with_culprits(wait.why, device->report()) : wait.why;
    return std::min(deadline_, wait.retry_at);
}

bool PendingRequest::leave_out(Part& part) {
    const Device* device = devices_.find(part.address);
    if (may_leave_out_ == 0 || !devices_.scanned() ||
        (device != nullptr && check_usable(*device)) ||
        !std::ranges::all_of(part.request.units, is_of_bundle)) {
        return false;
    }
    --may_leave_out_;
    part.job.reset();
    part.outcome = Done{};
    return true;
}

void PendingRequest::run(Part& part, Device& device) {
    part.job = device.worker().submit(
        [work = work_, request = part.request](DeviceState& state) { return work(state, request); },
        [this, &part, &device](Outcome outcome) {
            part.outcome = std::move(outcome);
            if (Error* error = std::get_if<Error>(&part.outcome);
                error != nullptr && error->code == ENOSPC)
                *error = with_culprits(*error, device.report());
            part.releases_seen = device.releases();
            part.job.reset();
            advance();
        },
        part.request.grants.front());
}

void PendingRequest::finish(Result<std::vector<OpenedLease>> result) {
    parts_.clear();
    work_ = nullptr;
    timer_ = loop_.after({}, [answer = std::exchange(answer_, nullptr),
                              result = std::move(result)] { answer(result); });
}

}  // namespace verbshare
