#pragma once

#include <list>
#include <optional>

#include "agent/leases/lease.h"
#include "agent/leases/lease_owners.h"

namespace verbshare {

namespace pb {
class Book;
}
struct ReceivedBook;
class UverbsNic;

// How a table names its device.
struct DeviceLabel {
    std::string address;
    std::string name;
    std::string node;
    int numa_node = -1;
};

// The stock and the leases of one device, on that device's worker. A unit backs one lease at a
// time. lease_service.cc puts these steps together.
class LeaseBook {
public:
    // How many drained contexts one container may keep alive.
    static constexpr int kMaxLingering = 16;
    // Asked between the driver's calls. Work that it interrupts goes on at the next settle().
    using Interrupt = std::function<bool()>;

    LeaseBook(Nic& nic, DeviceLabel label) : nic_(nic), label_(std::move(label)) {}
    LeaseBook(const LeaseBook&) = delete;

    const std::string& address() const { return label_.address; }
    void relabel(DeviceLabel label) { label_ = std::move(label); }

    // Finds the leases that an earlier agent handed out. Until a holder hands one back, all that is
    // known is that its pages must not be reserved again. If the holds cannot be read, later calls
    // try again, and no lease is made meanwhile.
    void recover(const Grants& grants);

    // For the next agent. The fds stay this book's.
    void describe(pb::Book& book, std::vector<int>& fds) const;
    // From the last one, before anything else.
    void inherit(ReceivedBook& received, UverbsNic& nic, const Grants& grants);

    // The stock that it has already, as from that agent. Null if none, or a reset has ended it.
    const Stock* keep_stock();
    void open_stock(ContextPtr context, const DeviceLimits& limits);
    // Ready leases go with it. Open ones go on, and no new one is made.
    void close_stock();
    // After a reset, which has ended every context.
    void forget_all();
    void reserve(Reservation reservation);

    // Drains the leases on these units that nobody holds or will open. A large one must be waited
    // for. A lease that waits for the next process of `opener`'s container is left for it.
    Outcome drain_abandoned(const UnitSet& units, const Grants& opener = {});
    // Whether a ready or open lease has all of these grants.
    bool covers(const LeaseRequest& request) const;
    // Makes a ready lease of exactly these grants.
    Outcome make_ready(const LeaseRequest& request);
    // Opens the lease that make_ready() has just made.
    Result<OpenedLease> hand_out(const LeaseRequest& request);
    // The container's own open lease, if it has one that works.
    Result<std::optional<OpenedLease>> find_open(const LeaseRequest& request);
    // Gives a recovered lease its contents. `table_fd` is a pod's, and is not kept.
    Result<> take_back(const LeaseRequest& request, uint64_t id, Contents contents, int table_fd);
    // Of a lease that one of those three has just returned or taken.
    LeaseOwners& owners_of(const LeaseRequest& request);
    // Gives a page of the container's open lease the type that its holder wants.
    Outcome change_page(const LeaseRequest& request, uint32_t index);

    // Drains the abandoned leases, forgets those that have ended, and refills the stock.
    void settle(const Interrupt& interrupt);
    void sweep_leases(const Interrupt& interrupt);
    void audit_leases(Clock::time_point due_by, const Interrupt& interrupt);

    LeaseReport report() const;

private:
    struct Entry : Lease {
        Contents contents;  // with no context while it awaits its hand-back, and once emptied
        std::shared_ptr<Fd> table;
        LeaseOwners owners;
        Context::Witness has_ended;  // once it has been open
        Clock::time_point next_audit;
        Emptying emptying;
        Amount missing_before;  // from the stock, when it began to drain

        void enter(LeaseState next);
        void schedule_audit();
        bool occupies(const UnitSet& units) const {
            return has_units() && overlap(request.units, units);
        }
    };

    Result<> finish_recovery();
    // Keeps a dead lease in the report for as long as a process holds it.
    void note_reset(Lease lease);
    bool is_still_held(const Lease& reset) const;
    Error explain_failure(const Error& error);
    std::list<Entry>::iterator open_lease_of(const LeaseRequest& request);
    bool is_abandoned(const Entry& lease) const;
    bool waits_for_next_process(Entry& lease);
    void begin_drain(Entry& lease);
    void drain(Entry& lease, const Interrupt& interrupt);
    void drop_ready(Entry& lease);
    void refill(Amount amount);
    Outcome check_lingering(const LeaseRequest& request) const;
    Outcome why_not_free(const Entry& lease, const LeaseRequest& request) const;

    Amount quota_for(const UnitSet& units) const;
    uint32_t wanted_shared_pages(const Entry* gone = nullptr) const;
    // What the stock should hold, now or once `gone` has given its units back.
    Amount wanted(const Entry* gone = nullptr) const;
    Amount shortfall() const { return stock_ ? wanted().beyond(stock_->held()) : Amount{}; }
    bool is_short() const { return shortfall() != Amount{}; }

    Nic& nic_;
    DeviceLabel label_;
    Reservation reservation_;
    std::optional<Stock> stock_;
    bool blueflame_ = true;
    Grants unrecovered_;
    std::list<Entry> leases_;
    std::vector<Lease> reset_leases_;
    std::optional<Shortage> shortage_;
    Amount audited_shortfall_;
};

}  // namespace verbshare
