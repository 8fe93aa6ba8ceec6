#include "agent/devices/device.h"

#include <rdma/ib_user_verbs.h>

#include <algorithm>

#include "base/host/log.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kFirstRetry = 50ms;
constexpr Clock::duration kLastRetry = 5s;
constexpr Clock::duration kFirstUpkeep = 5ms;
constexpr Clock::duration kLastUpkeep = 1s;
constexpr Clock::duration kAuditPeriod = 5s;

// The kernel's enum ib_event_type, which its user-space headers lack.
enum : uint32_t { kDeviceFatal = 8, kPortActive = 9, kPortError = 10 };

DeviceLabel label_of(const DeviceInfo& info) {
    return {info.address, info.name, info.node, info.numa_node};
}

}  // namespace

Device::Device(const Surroundings& surroundings, const std::string& address)
    : around_(surroundings),
      address_(address),
      thread_(surroundings.loop, address,
              {.reported = [this](LeaseReport report) { take_report(std::move(report)); },
               .hung_changed = surroundings.changed}) {
    assignment_.info.address = address;
}

void Device::remember(Capacity capacity, pb::Fault fault) {
    capacity_ = std::move(capacity);
    fault_ = std::move(fault);
}

void Device::assign(Assignment assignment) {
    const bool moved = !assignment.present || assignment.info.node != assignment_.info.node;
    if (moved && assignment_.present) {
        // A scan can be out of date. While the device is open, only its own events say that it
        // went.
        read_events();
        if (events_) {
            assignment.present = true;
            assignment.info = assignment_.info;
            assignment.pool = assignment_.pool;
        } else {
            lose();
        }
    }
    const bool arrived = assignment.present && (moved || !assignment_.present);
    const bool relabelled = assignment.info != assignment_.info || arrived;
    assignment_ = std::move(assignment);
    if (relabelled && assignment_.present && assignment_.info.mlx5) {
        thread_.submit([label = label_of(assignment_.info),
                        node = around_.device_dir / assignment_.info.node](DeviceState& state) {
            state.nic.set_node(node);
            state.book.relabel(label);
        });
    }
    if (arrived) retry_delay_ = {};
    if (arrived && phase_ == Phase::kWaitingToRetry) phase_ = Phase::kClosed;
    reconcile();
}

void Device::honour(const UnitSet& in_use) {
    if (in_use == in_use_) return;
    in_use_ = in_use;
    reconcile();
}

bool Device::starting() const {
    return (phase_ == Phase::kOpening || phase_ == Phase::kFilling) && !open_error_ &&
           !thread_.hung();
}

bool Device::should_be_open() const {
    const Assignment& given = assignment_;
    return given.present && given.info.mlx5 && !given.paused && !given.exclusive_netns &&
           (given.pool != nullptr || given.named_by_grants);
}

void Device::reconcile() {
    if (assignment_.pool == nullptr || assignment_.exclusive_netns) {
        capacity_ = {};
    } else if (limits_) {
        capacity_ = plan_capacity(*limits_, *assignment_.pool, assignment_.max_units);
    }
    if (phase_ == Phase::kOpening) return;

    if (!should_be_open()) {
        if (phase_ == Phase::kClosed) return;
        phase_ = Phase::kClosed;
        open_error_.reset();
        retry_.reset();
        events_watch_.reset();
        thread_.submit(
            [events = std::move(events_)](DeviceState& state) { state.book.close_stock(); });
    } else if (phase_ == Phase::kClosed) {
        open();
    } else if (phase_ != Phase::kWaitingToRetry) {
        reserve();
    }
}

void Device::open() {
    phase_ = Phase::kOpening;
    retry_.reset();
    const DeviceInfo& info = assignment_.info;
    const Path parent =
        assignment_.parent_node.empty() ? Path() : around_.device_dir / assignment_.parent_node;
    thread_.ask(
        [info, parent, sysfs = around_.sysfs](DeviceState& state) -> Result<Opened> {
            if (info.function == "sf" && parent.empty()) {
                return fail(ENODEV, "its parent ", info.parent_address,
                            " has no RDMA device to ask "
                            "for the size of its BAR")
                    .with_fix("enable RDMA on the parent");
            }
            auto survey = state.nic.survey(info.bar_bytes, parent);
            if (!survey) return survey.error();
            state.book.open_stock(survey->context, survey->limits);
            // Read after the events were opened, so that no change is missed.
            return Opened{survey->limits, std::make_shared<Fd>(std::move(survey->events)),
                          read_port_active(sysfs, info)};
        },
        [this](Result<Opened> result) { opened(std::move(result)); });
}

void Device::opened(Result<Opened> result) {
    auto watch = result
                     ? around_.loop.when_readable(result->events->get(), [this] { read_events(); })
                     : result.error();
    if (watch) {
        phase_ = Phase::kFilling;
        open_error_.reset();
        reserved_.reset();
        limits_ = result->limits;
        port_active_ = result->port_active;
        events_watch_ = std::move(*watch);
        events_ = result->events;
    } else {
        open_error_ = watch.error();
        retry_later();
    }
    reconcile();
    around_.changed();
}

void Device::retry_later() {
    phase_ = Phase::kWaitingToRetry;
    retry_delay_ = std::clamp(retry_delay_ * 2, kFirstRetry, kLastRetry);
    retry_ = around_.loop.after(retry_delay_, [this] {
        phase_ = Phase::kClosed;
        reconcile();
    });
}

void Device::reserve() {
    Reservation wanted{.capacity = capacity_};
    std::ranges::copy_if(in_use_, std::back_inserter(wanted.surplus),
                         [&](UnitKey unit) { return !wanted.advertises(unit); });
    if (reserved_ && reserved_->same_as(wanted)) return;
    reserved_ = wanted;
    thread_.submit([wanted](DeviceState& state) { state.book.reserve(wanted); },
                   [this] {
                       if (phase_ != Phase::kFilling) return;
                       phase_ = Phase::kServing;
                       retry_delay_ = {};
                       around_.changed();
                   });
}

void Device::read_events() {
    while (events_) {
        ib_uverbs_async_event_desc event{};
        const ssize_t size = read(events_->get(), &event, sizeof event);
        if (size < 0 && errno == EAGAIN) return;
        if (size != sizeof event || event.event_type == kDeviceFatal) {
            ++resets_;
            log::warn("device reset", {{"device", address_}});
            lose();
            around_.rescan();
        } else if (event.element == 1 &&
                   (event.event_type == kPortActive || event.event_type == kPortError)) {
            port_active_ = event.event_type == kPortActive;
        }
        around_.changed();
    }
}

void Device::lose() {
    events_watch_.reset();
    thread_.submit([events = std::move(events_)](DeviceState& state) { state.book.forget_all(); });
    if (phase_ != Phase::kOpening && phase_ != Phase::kClosed) retry_later();
}

void Device::take_report(LeaseReport report) {
    const LeaseReport before = std::exchange(report_, std::move(report));
    if (!report_.stocked && (phase_ == Phase::kFilling || phase_ == Phase::kServing)) {
        open_error_ = fail(EIO, "the driver refused a call").with_fix("see the kernel's log");
        retry_later();
    }
    around_.leases_changed(*this, before);
    schedule_upkeep();
    around_.changed();
}

void Device::settle_soon() {
    upkeep_delay_ = {};
    upkeep_.reset();
    thread_.submit([](DeviceState& state) { state.book.settle(); });
}

void Device::refresh(std::function<void()> done) {
    refreshing_.push_back(std::move(done));
    if (refreshing_.size() > 1) return;
    audited_ = Clock::now();
    thread_.submit(
        [](DeviceState& state) {
            state.book.settle();
            state.book.audit_open_leases();
        },
        [this] {
            for (const auto& waiter : std::exchange(refreshing_, {})) {
                if (waiter) waiter();
            }
        });
}

// Nothing announces that a lock was dropped, a page unmapped or a neighbour's page freed, so those
// are polled for, less and less often. A device with no open lease and a full stock is left alone.
void Device::schedule_upkeep() {
    bool any_open = false;
    bool in_motion = report_.held != report_.wanted;
    for (const Lease& lease : report_.leases) {
        const bool is_open = lease.state == LeaseState::kOpen;
        any_open = any_open || is_open;
        in_motion = in_motion || lease.state == LeaseState::kDraining ||
                    (is_open && !around_.attended(lease));
    }
    if (!in_motion) upkeep_delay_ = {};
    if (!in_motion && !any_open) return upkeep_.reset();

    const Clock::duration delay = in_motion
                                      ? std::clamp(upkeep_delay_ * 2, kFirstUpkeep, kLastUpkeep)
                                      : audited_ + kAuditPeriod - Clock::now();
    if (upkeep_ && upkeep_due_ <= Clock::now() + delay) return;
    upkeep_due_ = Clock::now() + delay;
    upkeep_ = around_.loop.after(delay, [this, delay, in_motion] {
        upkeep_.reset();
        if (in_motion) upkeep_delay_ = delay;
        if (Clock::now() >= audited_ + kAuditPeriod) return refresh({});
        thread_.submit([](DeviceState& state) { state.book.settle(); });
    });
}

}  // namespace verbshare
