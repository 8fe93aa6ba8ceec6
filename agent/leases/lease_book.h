#pragma once

#include <list>
#include <optional>

#include "agent/grants/holds.h"
#include "agent/leases/lease.h"

namespace verbshare {

// How a table names its device.
struct DeviceLabel {
    std::string address;
    std::string name;
    std::string node;
    int numa_node = -1;
};

// The stock and the leases of one device, on that device's thread. A unit backs one lease at a
// time.
//
// EAGAIN from any call means that the units are not free yet: try again shortly.
class LeaseBook {
public:
    // How many drained contexts one container may keep alive.
    static constexpr int kMaxLingering = 16;

    LeaseBook(Nic& nic, DeviceLabel label) : nic_(nic), label_(std::move(label)) {}
    LeaseBook(const LeaseBook&) = delete;

    void relabel(DeviceLabel label) { label_ = std::move(label); }

    // Finds the leases that an earlier agent handed out. Until a holder hands one back, all that is
    // known is that its pages must not be reserved again.
    void recover(const std::vector<GrantPtr>& grants);

    void open_stock(ContextPtr context, const DeviceLimits& limits);
    // Ready leases go with it. Open ones go on, and no new one is made.
    void close_stock();
    // After a reset, which has ended every context.
    void forget_all();
    void reserve(Reservation reservation);

    // Pre-creates the lease of a container that is starting.
    Result<> prepare(const Claim& claim);
    // Drops the ready lease of a container that will not start.
    void release(const GrantPtr& grant);
    // Makes the presenter a holder. Unless `may_create`, it can only join a lease that is open.
    Result<Handout> open(const Claim& claim, const std::vector<Credential>& credentials,
                         bool may_create);
    // `table_fd` is a pod's, and is not kept.
    Result<> hand_back(const Claim& claim, const ContextPtr& context, const wire::Table& table,
                       int table_fd);

    // Drains the leases that have no holder, forgets the drained, and refills the stock.
    void settle();
    void audit_open_leases();

    LeaseReport report() const;

private:
    struct Entry : Lease {
        Contents contents;  // with no context while it awaits its hand-back, and once drained
        std::shared_ptr<Fd> table;
        Context::Witness has_ended;
    };

    Amount quota_for(const UnitSet& units) const;
    uint32_t wanted_shared_pages() const;
    Amount wanted() const;
    Amount shortfall() const;
    bool is_short() const { return shortfall() != Amount{}; }
    bool has_holder(const Entry& lease) const;
    void drain_abandoned(const UnitSet& units);
    void forget_ended();
    void drain(Entry& lease);
    void refill(Amount amount);
    Result<Entry*> make_ready(const Claim& claim);
    Result<> check_lingering(const Claim& claim) const;
    Result<> publish(Entry& lease);
    Result<Entry*> find_open(const Claim& claim);
    Error why_not_free(const Entry& lease, const Claim& claim) const;

    Nic& nic_;
    DeviceLabel label_;
    Reservation reservation_;
    std::optional<Stock> stock_;
    bool blueflame_ = true;
    std::list<Entry> leases_;
};

}  // namespace verbshare
