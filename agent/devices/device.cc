#include "agent/devices/device.h"

#include <rdma/ib_user_verbs.h>

#include <algorithm>
#include <ctime>

#include "agent/reports/log_lines.h"
#include "base/host/log.h"

namespace verbshare {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kFirstRetry = 50ms;
constexpr Clock::duration kLastRetry = 5s;
constexpr Clock::duration kFirstUpkeep = 5ms;
constexpr Clock::duration kLastUpkeep = 1s;
// How many more containers always have a shared page waiting, beside those that have their units.
constexpr size_t kSpareSharedPages = 64;

// The kernel's enum ib_event_type, which its user-space headers lack.
enum : uint32_t { kDeviceFatal = 8, kPortActive = 9, kPortError = 10 };

DeviceLabel label_of(const DeviceInfo& info) {
    return {info.address, info.name, info.node, info.numa_node};
}

// Whether a request that had to wait could now get further.
bool has_released(const LeaseReport& before, const LeaseReport& now) {
    const Amount was_missing = before.wanted.beyond(before.held);
    if (before.stocked != now.stocked ||
        was_missing.beyond(now.wanted.beyond(now.held)) != Amount{})
        return true;
    // Leases keep their order, and new ones come last.
    return !std::ranges::equal(
        before.leases,
        std::span(now.leases).first(std::min(before.leases.size(), now.leases.size())),
        [](const Lease& was, const Lease& is) {
            return was.id == is.id && was.has_units() == is.has_units() &&
                   was.has_finding(kAwaitingHandBack) == is.has_finding(kAwaitingHandBack);
        });
}

}  // namespace

Device::Device(const Surroundings& surroundings, const std::string& address)
    : surroundings_(surroundings),
      address_(address),
      worker_(surroundings.loop, address,
              {.reported = [this](LeaseReport report) { take_report(std::move(report)); },
               .hung_changed = surroundings.changed}) {
    assignment_.info.address = address;
}

void Device::remember(Capacity capacity, const pb::Offer& offer) {
    capacity_ = std::move(capacity);
    fault_ = offer.fault();
    // Between two agents only the wall clock runs. 0.1.0 kept the time in the fault alone.
    const int64_t left = fault_.reason() == "absent" ? fault_.since_unix_seconds()
                                                     : offer.absent_since_unix_seconds();
    if (left > 0)
        left_at_ =
            Clock::now() - std::chrono::seconds(std::max<int64_t>(0, std::time(nullptr) - left));
}

void Device::inherit(std::shared_ptr<ReceivedBook> book, const Grants& grants) {
    phase_ = Phase::kInherited;
    recovering_.push_back(worker_.submit([book = std::move(book), grants](DeviceState& state) {
        state.book.inherit(*book, state.nic, grants);
    }));
}

void Device::recover(const Grants& grants) {
    recovering_.push_back(
        worker_.submit([grants](DeviceState& state) { state.book.recover(grants); }));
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
            forget_contexts();
        }
    }
    if (assignment_.present) left_at_ = Clock::now();
    const bool arrived = assignment.present && (moved || !assignment_.present);
    const bool relabelled = assignment.info != assignment_.info || arrived;
    if (assignment.left_out_of_bundles && !assignment_.left_out_of_bundles)
        log::warn("device left out of new bundles", {{"device", address_}});
    assignment_ = std::move(assignment);
    if (relabelled && assignment_.present && assignment_.info.mlx5) {
        relabelling_ = worker_.submit(
            [label = label_of(assignment_.info),
             node = surroundings_.device_dir / assignment_.info.node](DeviceState& state) {
                state.nic.set_node(node);
                state.book.relabel(label);
            });
    }
    if (arrived) retry_delay_ = {};
    if (arrived && phase_ == Phase::kWaitingToRetry) phase_ = Phase::kClosed;
    follow_assignment();
}

void Device::honour(const LeaseRequest& in_use) {
    if (in_use.units == in_use_ && in_use.grants.size() == grants_in_use_) return;
    in_use_ = in_use.units;
    grants_in_use_ = in_use.grants.size();
    follow_assignment();
}

// A pool plans for kMaxSharedPages leases, and may have more units than that.
uint32_t Device::extra_shared_pages() const {
    const size_t units = capacity_.td_units + capacity_.var_units;
    const size_t in_use = std::ranges::count_if(in_use_, std::not_fn(is_of_bundle));
    const size_t free = units - std::min(units, in_use);
    const size_t wanted = std::min(units, grants_in_use_ + std::min(free, kSpareSharedPages));
    return wanted - std::min<size_t>(wanted, capacity_.shared_pages);
}

bool Device::port_active() const {
    if (!events_) return assignment_.port_active;
    return std::ranges::any_of(
        active_ports_, [this](uint32_t port) { return assignment_.info.leads_outside(port); });
}

bool Device::starting() const {
    return (phase_ == Phase::kOpening || phase_ == Phase::kFilling) && !open_error_ &&
           !worker_.hung();
}

bool Device::should_be_open() const {
    const Assignment& given = assignment_;
    return given.present && given.info.mlx5 && !given.paused && !given.exclusive_netns &&
           (given.pool != nullptr || given.named_by_grants);
}

void Device::follow_assignment() {
    if (assignment_.pool == nullptr || assignment_.exclusive_netns) {
        capacity_ = {};
    } else if (limits_) {
        capacity_ = plan_capacity(*limits_, *assignment_.pool, assignment_.max_units,
                                  assignment_.max_bundles);
    }
    capacity_.bundles.count = std::min(capacity_.bundles.count, assignment_.max_bundles);
    if (phase_ == Phase::kOpening) return;

    if (!should_be_open()) {
        if (phase_ == Phase::kClosed) return;
        phase_ = Phase::kClosed;
        open_error_.reset();
        retry_.reset();
        events_watch_.reset();
        reserving_.reset();
        closing_ = worker_.submit(
            [events = std::move(events_)](DeviceState& state) { state.book.close_stock(); });
    } else if (phase_ == Phase::kClosed || phase_ == Phase::kInherited) {
        open();
    } else if (phase_ != Phase::kWaitingToRetry) {
        reserve();
    }
}

void Device::open() {
    phase_ = Phase::kOpening;
    retry_.reset();
    const DeviceInfo& info = assignment_.info;
    const Path parent = assignment_.parent_node.empty()
                            ? Path()
                            : surroundings_.device_dir / assignment_.parent_node;
    opening_ = worker_.submit(
        [info, parent, sysfs = surroundings_.sysfs](DeviceState& state) -> Result<Opened> {
            if (info.function == "sf" && parent.empty()) {
                return fail(ENODEV, "its parent ", info.parent_address,
                            " has no RDMA device to ask for the size of its BAR")
                    .with_fix("enable RDMA on the parent");
            }
            const Stock* kept = state.book.keep_stock();
            auto survey = state.nic.survey(info.bar_bytes, parent,
                                           kept != nullptr ? kept->context() : nullptr);
            if (!survey) return survey.error();
            if (kept == nullptr) state.book.open_stock(survey->context, survey->limits);
            // A stock has the lowest pages, so the survey could not get the first.
            if (kept != nullptr) survey->limits.first_page = kept->limits().first_page;
            // Read after the events were opened, so that no change is missed.
            return Opened{survey->limits, std::make_shared<Fd>(std::move(survey->events)),
                          read_active_ports(sysfs, info)};
        },
        [this](Result<Opened> result) { opened(std::move(result)); });
}

void Device::opened(Result<Opened> result) {
    auto watch =
        result ? surroundings_.loop.when_readable(result->events->get(), [this] { read_events(); })
               : result.error();
    if (watch) {
        phase_ = Phase::kFilling;
        open_error_.reset();
        reserved_.reset();
        limits_ = result->limits;
        // 0.1.0, whose faults have no problem, measured no margin and so may have offered too much.
        const bool offered_too_much = fault_.reason() == "stock_short" && !fault_.has_problem();
        if (assignment_.pool != nullptr && !offered_too_much)
            limits_->first_page = first_page_that_keeps(capacity_, *limits_, *assignment_.pool);
        active_ports_ = result->active_ports;
        events_watch_ = std::move(*watch);
        events_ = result->events;
        if (assignment_.pool != nullptr && assignment_.pool->bundle) surroundings_.limits_learned();
    } else {
        open_error_ = watch.error();
        retry_later();
    }
    follow_assignment();
    surroundings_.changed();
}

void Device::retry_later() {
    phase_ = Phase::kWaitingToRetry;
    retry_delay_ = std::clamp(retry_delay_ * 2, kFirstRetry, kLastRetry);
    retry_ = surroundings_.loop.after(retry_delay_, [this] {
        phase_ = Phase::kClosed;
        follow_assignment();
    });
}

void Device::reserve() {
    Reservation wanted{capacity_.td_units,
                       capacity_.var_units,
                       capacity_.shared_pages + extra_shared_pages(),
                       {},
                       capacity_.bundles};
    std::ranges::copy_if(in_use_, std::back_inserter(wanted.surplus),
                         [&](UnitKey unit) { return !wanted.advertises(unit); });
    if (std::exchange(reserved_, wanted) == wanted) return;
    reserving_ = worker_.submit(
        [wanted](DeviceState& state) {
            state.book.reserve(wanted);
            return Done{};
        },
        [this](const Done&) {
            if (phase_ != Phase::kFilling) return;
            phase_ = Phase::kServing;
            retry_delay_ = {};
            surroundings_.changed();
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
            forget_contexts();
            surroundings_.rescan();
        } else if (event.event_type == kPortActive) {
            active_ports_.insert(event.element);
        } else if (event.event_type == kPortError) {
            active_ports_.erase(event.element);
        }
        surroundings_.changed();
    }
}

void Device::forget_contexts() {
    events_watch_.reset();
    forgetting_ = worker_.submit(
        [events = std::move(events_)](DeviceState& state) { state.book.forget_all(); });
    if (phase_ != Phase::kOpening && phase_ != Phase::kClosed) retry_later();
}

void Device::take_report(LeaseReport report) {
    const LeaseReport before = std::exchange(report_, std::move(report));
    if (!report_.stocked && (phase_ == Phase::kFilling || phase_ == Phase::kServing)) {
        open_error_ = fail(EIO, "the driver refused a call").with_fix("see the kernel's log");
        retry_later();
    }
    if (has_released(before, report_)) ++releases_;
    log_lease_changes(address_, before, report_);
    schedule_upkeep();
    surroundings_.changed();
}

void Device::settle() {
    upkeep_delay_ = {};
    upkeep_.reset();
    worker_.request_upkeep();
}

// Nothing announces that a lock was dropped, a page unmapped or a neighbour's page freed, so those
// are polled for, less and less often. A device with no open lease and a full stock is left alone.
void Device::schedule_upkeep() {
    bool in_motion = report_.held != report_.wanted || report_.holds_unreadable ||
                     report_.shortage || !report_.reset_leases.empty();
    for (const Lease& lease : report_.leases) {
        if (lease.state == LeaseState::kEmptying) return settle();
        // The end of a holder's connection would be noticed.
        const bool unwatched =
            lease.state == LeaseState::kOpen && connections_of(lease.request.grants) == 0;
        in_motion = in_motion || unwatched || lease.state == LeaseState::kLingering;
    }
    const Clock::duration delay =
        in_motion ? std::clamp(upkeep_delay_ * 2, kFirstUpkeep, kLastUpkeep) : 0ms;
    const Clock::time_point due =
        in_motion ? std::min(Clock::now() + delay, report_.next_check) : report_.next_check;
    if (!in_motion) upkeep_delay_ = {};
    if (due == Clock::time_point::max()) return upkeep_.reset();
    if (upkeep_ && upkeep_due_ <= due) return;
    upkeep_due_ = due;
    upkeep_ = surroundings_.loop.after(due - Clock::now(), [this, delay] {
        upkeep_.reset();
        upkeep_delay_ = delay;
        worker_.request_upkeep();
    });
}

}  // namespace verbshare
