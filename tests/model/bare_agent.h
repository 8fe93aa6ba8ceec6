#pragma once

#include "agent/leases/lease_service.h"
#include "tests/model/fake_nic.h"

namespace verbshare::test {

struct FakeDevice {
    FakeDevice(const DeviceLimits& limits, Capacity capacity)
        : nic(limits), capacity(std::move(capacity)) {}

    FakeNic nic;
    Capacity capacity;
};
using FakeDevices = std::map<std::string, FakeDevice>;  // by address

inline FakeContext& fake(const OpenedLease& lease) {
    return static_cast<FakeContext&>(*lease.context);
}

// EAGAIN where the request would wait.
Result<Done> without_waiting(Outcome outcome);

// What a holder has: a description of each record, and a lease for each address.
struct Holding {
    std::vector<std::pair<Path, Fd>> records;
    std::map<std::string, OpenedLease> devices;
};

// The agent's grant store, lease books and the lease service's work on them, with no threads,
// sockets or timers. Destroying it is a SIGKILL.
class BareAgent {
public:
    BareAgent(const StateDir& state, FakeDevices& devices);

    Result<> prestart(const std::vector<std::string>& names);
    void note_use(const pb::UseRequest& uses);
    // These take `holding.records` as the credentials.
    Result<> open(Holding& holding);
    Result<> hand_back(const Holding& holding);

    // All that the agent does by itself in time, or as much as `interrupt` lets it.
    void upkeep(const LeaseBook::Interrupt& interrupt);
    void mend_directory();
    void notice_reset(const std::string& address);
    void set_paused(const std::string& address, bool paused);

    bool paused(const std::string& address) const { return books_.at(address).paused; }
    LeaseReport report(const std::string& address) const {
        return books_.at(address).book.report();
    }
    // Null if it has none.
    std::shared_ptr<FakeContext> stock(const std::string& address) const;

private:
    struct Books {
        Books(const std::string& address, FakeDevice& device)
            : device(device), book(device.nic, {.address = address}) {}

        void open_stock();

        FakeDevice& device;
        LeaseBook book;
        std::weak_ptr<Context> stock;
        bool paused = false;
    };

    Result<std::vector<Credential>> identify(const Holding& holding);

    GrantStore grants_;
    std::map<std::string, Books> books_;
};

}  // namespace verbshare::test
