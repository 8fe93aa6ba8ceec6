#pragma once

#include <map>
#include <set>

#include "sim/model/queues.h"

// The data path of an mlx5 NIC: its keys and queues, and the work requests that run on them.
//
// It has two hosts, the simulator and the firmware of tests/mlx5-vm. A host numbers the objects,
// and knows who owns them and what is in use. The model needs only the standard library.
namespace verbshare::sim::model {

struct Event {
    enum Type : uint8_t {
        kCompletion = 0x00,
        kCqOverrun = 0x04,
        kInvalidRequest = 0x10,
        kAccessError = 0x11,
        kLastReceive = 0x13,
        kRmpLimit = 0x14,
    };

    // As an entry of an event queue.
    std::array<uint8_t, 64> encode() const;

    Type type;
    uint32_t number;  // of the CQ, QP or RMP
};

class Host {
public:
    virtual ~Host() = default;

    // A UAR page that a queue names.
    virtual uint8_t* doorbell_page(uint32_t page) = 0;
    virtual void report(const Event& event) = 0;
};

class Nic {
public:
    // Without `physical`, the machine's memory, no command can list pages.
    explicit Nic(Host& host, Window physical = {}) : host(host), physical_(std::move(physical)) {}

    // Makes a umem, an mkey, a CQ, an RMP or a QP. The command says where its memory is, unless the
    // host has `pinned` that itself.
    Status create(uint32_t number, View command, const std::optional<Buffers>& pinned = {});
    // Modifies, queries or destroys one. `pinned` is for a CQ's new ring.
    Status execute(View command, std::span<uint8_t> response = {},
                   const std::optional<Window>& pinned = {});
    // Forgets every object.
    void clear();
    // Whether a QP could have work, so that the doorbells must be watched.
    bool is_active() const { return !active_qps_.empty(); }

    Host& host;
    Port port;
    // The payload of the requests that it has taken as a responder.
    uint64_t bytes_served = 0;
    Keys keys;
    std::map<uint32_t, CompletionQueue> cqs;
    std::map<uint32_t, SharedQueue> rmps;
    std::map<uint32_t, QueuePair> qps;

private:
    struct Umem {
        Window memory;
        bool writable;
    };

    Window umem_at(uint32_t number, uint64_t offset) const;
    Buffers locate(View command, const Placement& placement) const;
    Status create_mkey(uint32_t number, View command, const std::optional<Buffers>& pinned);
    Status resize_cq(uint32_t number, View command, const std::optional<Window>& pinned);

    Window physical_;
    std::map<uint32_t, Umem> umems_;
    // Those past INIT. Hosts ask at every call, which must not get slower with each idle QP.
    std::set<uint32_t> active_qps_;
};

// Runs some of the work that was posted on NICs that can all reach each other, in order for each
// QP. True if there was any.
bool run_queues(std::span<Nic* const> fabric);

}  // namespace verbshare::sim::model
