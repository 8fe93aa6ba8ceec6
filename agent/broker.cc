#include "agent/broker.h"

#include <algorithm>

#include "agent/errand.h"

namespace verbshare {
namespace {

Result<Handout> open_within_budget(LeaseBook& book, const Claim& claim, const PodRequest& request,
                                   bool may_create) {
    const bool must_wait = may_create && request.budget->is_spent();
    auto handout = book.open(claim, request.credentials, may_create && !must_wait);
    if (handout.code() == ESTALE && must_wait) {
        return fail(EAGAIN, "this container opens and closes its lease too often")
            .with_fix("keep it open");
    }
    // Any other failure may have come after the lease was made.
    const bool worked =
        handout ? handout->fresh : handout.code() != EAGAIN && handout.code() != ESTALE;
    if (worked) request.budget->pay_for_lease(claim.units.size());
    return handout;
}

Step hand_back_step(const PodRequest& request, const std::string& address, int context_fd,
                    int table_fd, wire::Table table) {
    Attempt attempt = [=, claim = claim_on(address, request.grants()),
                       table = std::make_shared<wire::Table>(std::move(table))](
                          DeviceState& state) -> Result<Handout> {
        auto context = state.nic.adopt(context_fd);
        auto adopted =
            context ? state.book.hand_back(claim, *context, *table, table_fd) : context.error();
        // A reset that the holder had not yet noticed.
        if (adopted.code() == EIO) give_up_holds(request.credentials, address);
        if (!adopted && adopted.code() != EIO) return adopted.error();
        return Handout{};
    };
    return {address, [attempt] { return attempt; }};
}

}  // namespace

Ticket Broker::prepare(const std::vector<GrantPtr>& grants, std::chrono::milliseconds timeout,
                       Answer answer) {
    std::vector<Step> steps;
    for (const std::string& address : addresses_of(grants)) {
        const auto plan = [this, grants, claim = claim_on(address, grants)]() -> Attempt {
            return [claim, current = are_current(grants)](DeviceState& state) -> Result<Handout> {
                if (!current)
                    return fail(ESTALE, "these units went to a later pod")
                        .with_fix("recreate the pod");
                if (auto ready = state.book.prepare(claim); !ready) return ready.error();
                return Handout{};
            };
        };
        steps.push_back({address, plan});
    }
    return run_errand(loop_, devices_, std::move(steps), timeout, std::move(answer));
}

Ticket Broker::serve(const PodRequest& request, Answer answer) {
    const bool opens = request.kind == wire::RequestKind::kOpen;
    return opens ? open(request, std::move(answer)) : hand_back(request, std::move(answer));
}

Ticket Broker::open(const PodRequest& request, Answer answer) {
    const std::vector<GrantPtr> grants = request.grants();
    for (const GrantPtr& grant : grants) {
        grants_.note_open(grant);
    }
    std::vector<Step> steps;
    for (const std::string& address : addresses_of(grants)) {
        const auto plan = [this, request, claim = claim_on(address, grants)]() -> Attempt {
            return
                [request, claim, may_create = are_current(request.grants())](DeviceState& state) {
                    return open_within_budget(state.book, claim, request, may_create);
                };
        };
        steps.push_back({address, plan});
    }
    return run_errand(loop_, devices_, std::move(steps), request.timeout,
                      [this, answer = std::move(answer), began = Clock::now()](auto handouts) {
                          statistics_.record(handouts.code(), Clock::now() - began);
                          answer(std::move(handouts));
                      });
}

Ticket Broker::hand_back(const PodRequest& request, Answer answer) {
    const auto refuse = [&](const Error& error) {
        return loop_.after({}, [answer, error] { answer(error); });
    };
    std::vector<std::string> missing = addresses_of(request.grants());
    size_t max_entries = 0;  // a VAR unit has a VAR and a page
    for (const std::string& address : missing) {
        max_entries = std::max(max_entries, 2 * claim_on(address, request.grants()).units.size());
    }
    std::vector<Step> steps;
    for (const auto& [context_fd, table_fd] : request.devices) {
        auto table = wire::Table::read(table_fd, max_entries);
        if (!table) return refuse(table.error());
        const std::string address = table->header().address.data();
        if (std::erase(missing, address) == 0) {
            return refuse(
                fail(EINVAL, "a table is repeated, or is of a device that these grants lack"));
        }
        steps.push_back(hand_back_step(request, address, context_fd, table_fd, std::move(*table)));
    }
    for (const std::string& address : missing) {
        give_up_holds(request.credentials, address);
    }
    // The agent may have only just started, and not have found its devices yet.
    const auto timeout =
        std::max<std::chrono::milliseconds>(request.timeout, std::chrono::seconds(5));
    return run_errand(loop_, devices_, std::move(steps), timeout, std::move(answer));
}

bool Broker::are_current(const std::vector<GrantPtr>& grants) const {
    return std::ranges::none_of(
        grants, [this](const GrantPtr& grant) { return grants_.is_superseded(grant); });
}

void Broker::release(const GrantPtr& grant) {
    for (const Share& share : grant->shares) {
        Device* device = devices_.find(share.address);
        if (device == nullptr) continue;
        device->thread().submit([grant](DeviceState& state) { state.book.release(grant); });
    }
}

void Broker::settle(const std::vector<GrantPtr>& grants) {
    for (const std::string& address : addresses_of(grants)) {
        if (Device* device = devices_.find(address)) device->settle_soon();
    }
}

}  // namespace verbshare
