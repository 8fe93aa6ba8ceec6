#pragma once

#include "agent/grants/grant_store.h"
#include "agent/leases/lease_book.h"
#include "tests/model/fake_nic.h"

namespace verbshare::test {

struct FakeDevice {
    FakeDevice(const DeviceLimits& limits, Capacity capacity)
        : nic(limits), capacity(std::move(capacity)) {}

    FakeNic nic;
    Capacity capacity;
};
using FakeDevices = std::map<std::string, FakeDevice>;  // by address

inline FakeContext& fake(const Handout& handout) {
    return static_cast<FakeContext&>(*handout.context);
}

// What a holder has: a description of each record, and a handout for each address.
struct Holding {
    std::vector<std::pair<Path, Fd>> records;
    std::map<std::string, Handout> devices;
};

// The agent's grant store and lease books, with no threads, sockets or timers. Each call does what
// Broker, Device or Publisher does with them for one event. Destroying it is a SIGKILL.
class BareAgent {
public:
    BareAgent(const StateDir& state, FakeDevices& devices);

    Result<> prestart(const std::vector<Share>& units, const std::vector<Share>& linked,
                      WallTime now);
    void set_owners(const pb::OwnersRequest& owners);
    // These take `holding.records` as the credentials.
    Result<> open(Holding& holding);
    Result<> hand_back(const Holding& holding);

    // All that the agent does by itself in time.
    void upkeep();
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
    void release(const GrantPtr& grant);

    GrantStore grants_;
    std::map<std::string, Books> books_;
};

}  // namespace verbshare::test
