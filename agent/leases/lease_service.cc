#include "agent/leases/lease_service.h"

#include <algorithm>
#include <cstring>

#include "agent/leases/page_change.h"

namespace verbshare {
namespace {

bool any_is_over(const Grants& grants) {
    return std::ranges::any_of(grants, [](const GrantPtr& grant) { return grant->over.load(); });
}

Error grant_is_over() {
    return fail(ESTALE, "this container's units have gone to a later pod, or its run has ended")
        .with_fix("recreate the pod");
}

}  // namespace

// Prepare

LeaseService::Pending LeaseService::prepare(const Grants& grants, Clock::duration timeout,
                                            Answer answer) {
    const auto work = [](DeviceState& device, const LeaseRequest& request) {
        return prepare_lease(device.book, request);
    };
    return begin(addresses_of(grants), grants, timeout, work, std::move(answer));
}

Outcome prepare_lease(LeaseBook& book, const LeaseRequest& request) {
    if (any_is_over(request.grants)) return grant_is_over();
    if (Outcome drained = book.drain_abandoned(request.units); !is_done(drained)) return drained;
    // A container may be started once for each of its grants, and only once with them all.
    if (book.covers(request)) return Done{};
    return book.make_ready(request);
}

// Open

LeaseService::Pending LeaseService::open(const PodRequest& request, Answer answer) {
    const Grants grants = grants_of(request.credentials);
    const auto work = [request](DeviceState& device, const LeaseRequest& on_device) {
        return open_lease(device.book, on_device, request.credentials, *request.budget,
                          request.keeps_records);
    };
    return begin(addresses_of(grants), grants, request.timeout, work,
                 [this, answer = std::move(answer), began = Clock::now()](const auto& leases) {
                     count_open(statistics_, leases.code(), Clock::now() - began);
                     answer(leases);
                 });
}

Outcome open_lease(LeaseBook& book, const LeaseRequest& request,
                   const std::vector<Credential>& credentials, LeaseBudget& budget,
                   bool keeps_records) {
    // An opener has no lease through these fds. An agent that died before it answered left a hold.
    give_up_holds(credentials, book.address());
    if (Outcome drained = book.drain_abandoned(request.units, request.grants); !is_done(drained))
        return drained;

    auto found = book.find_open(request);
    if (!found) return found.error();
    std::optional<OpenedLease>& lease = *found;
    if (!lease) {
        if (any_is_over(request.grants)) return grant_is_over();
        if (const Clock::duration wait = budget.wait(); wait > Clock::duration::zero()) {
            return MustWait{fail(EBUSY, "this container opens and closes its lease too often")
                                .with_fix("keep it open"),
                            Clock::now() + wait};
        }
        Outcome made = book.make_ready(request);
        if (!std::holds_alternative<MustWait>(made)) budget.pay_for_lease(request.units.size());
        if (!is_done(made)) return made;
        auto fresh = book.hand_out(request);
        if (!fresh) return fresh.error();
        lease = std::move(*fresh);
    }
    LeaseOwners& owners = book.owners_of(request);
    if (auto admitted = owners.admit(keeps_records); !admitted) return admitted.error();
    if (keeps_records) lease->owners = owners.file();
    if (auto held = place_holds(credentials, book.address(), lease->id); !held) return held.error();
    return Done{std::move(lease)};
}

// Hand back

Result<LeaseService::Pending> LeaseService::hand_back(const PodRequest& request, Answer answer) {
    struct Handed {
        int context_fd;
        int table_fd;
        int owners_fd;
        wire::Table table;
    };
    const Grants grants = grants_of(request.credentials);
    std::vector<std::string> left_out = addresses_of(grants);
    size_t max_entries = 0;  // a VAR unit has a VAR and a page
    for (const std::string& address : left_out) {
        max_entries = std::max(max_entries, 2 * request_on(address, grants).units.size());
    }
    std::vector<std::string> addresses;
    const auto handed = std::make_shared<std::map<std::string, Handed>>();
    for (const auto& [context_fd, table_fd, owners_fd] : request.devices) {
        auto table = wire::Table::read(table_fd, max_entries);
        if (!table) return table.error();
        const Result<> sound = request.keeps_records ? wire::check_owners(owners_fd) : Result<>();
        if (!sound) return sound.error();
        const std::string& address = addresses.emplace_back(table->header().address.data());
        if (std::erase(left_out, address) == 0)
            return fail(EINVAL, "a table is repeated, or is of a device that these grants lack");
        handed->emplace(address, Handed{context_fd, table_fd, owners_fd, std::move(*table)});
    }
    for (const std::string& address : left_out) {
        mark_holds_as_reset(request.credentials, address);
    }

    const auto work = [request, handed](DeviceState& device, const LeaseRequest& on_device) {
        const Handed& own = handed->at(device.book.address());
        return hand_back_lease(device.book, on_device, request.credentials,
                               device.nic.adopt(own.context_fd), own.table, own.table_fd,
                               own.owners_fd);
    };
    // The agent may have only just started, and not have found its devices yet.
    const auto timeout = std::max<Clock::duration>(request.timeout, std::chrono::seconds(5));
    return begin(addresses, grants, timeout, work, std::move(answer),
                 PendingRequest::Needs::kEveryDevice);
}

Outcome hand_back_lease(LeaseBook& book, const LeaseRequest& request,
                        const std::vector<Credential>& credentials,
                        const Result<ContextPtr>& context, const wire::Table& table, int table_fd,
                        int owners_fd) {
    // A holder can forge a table, but only its own container is ever given it.
    const wire::TableHeader& header = table.header();
    Contents contents{.context = context ? *context : nullptr,
                      .pd = {header.pd_handle, header.pd_number},
                      .shared_page = header.shared_page,
                      .pages = {table.pages().begin(), table.pages().end()},
                      .vars = {table.vars().begin(), table.vars().end()}};
    Result<> taken = context ? Result<>() : context.error();
    if (taken && owners_fd >= 0) taken = read_page_changes(owners_fd, contents.pages);
    if (taken) taken = book.take_back(request, header.lease_id, std::move(contents), table_fd);
    if (taken) taken = book.owners_of(request).take_back(owners_fd);
    if (!taken && taken.code() != EIO) return taken.error();
    // A reset that the holder had not yet noticed.
    if (!taken) mark_holds_as_reset(credentials, book.address());
    return Done{};
}

// Change a page

Result<LeaseService::Pending> LeaseService::change_page(const PodRequest& request, Answer answer) {
    const Grants grants = grants_of(request.credentials);
    const std::vector<std::string> addresses = addresses_of(grants);
    const wire::PageToChange page = request.page;
    const std::string address(page.address.data(),
                              strnlen(page.address.data(), page.address.size()));
    if (std::ranges::count(addresses, address) == 0)
        return fail(EINVAL, "the lease has no such device");
    const auto work = [page](DeviceState& device, const LeaseRequest& on_device) {
        return device.book.change_page(on_device, page.index);
    };
    return begin({address}, grants, request.timeout, work, std::move(answer));
}

// Drain

LeaseService::Pending LeaseService::drain(const Grants& grants, Clock::duration timeout,
                                          Answer answer) {
    const auto work = [](DeviceState& device, const LeaseRequest& request) {
        return device.book.drain_abandoned(request.units);
    };
    return begin(addresses_of(grants), grants, timeout, work, std::move(answer));
}

void LeaseService::settle(const Grants& grants) {
    for (const std::string& address : addresses_of(grants)) {
        if (Device* device = devices_.find(address)) device->settle();
    }
}

// What they share

LeaseService::Pending LeaseService::begin(const std::vector<std::string>& addresses,
                                          const Grants& grants, Clock::duration timeout,
                                          PendingRequest::Work work, Answer answer,
                                          PendingRequest::Needs needs) {
    auto request = std::make_shared<PendingRequest>(loop_, devices_, addresses, grants, timeout,
                                                    std::move(work), std::move(answer), needs);
    std::erase_if(pending_, [](const auto& earlier) { return earlier.expired(); });
    pending_.push_back(request);
    request->advance();
    return request;
}

void LeaseService::devices_changed() {
    for (const auto& pending : pending_) {
        if (const Pending request = pending.lock()) request->advance();
    }
}

}  // namespace verbshare
