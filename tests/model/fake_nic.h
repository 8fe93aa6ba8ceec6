#pragma once

#include <map>

#include "agent/discovery/capacity.h"
#include "agent/leases/nic.h"

namespace verbshare::test {

// The pages or the VARs of a device. As in the kernel, the lowest free one goes first.
struct FakePool {
    enum Owner : uint8_t { kFree, kContext, kNeighbour, kLost };

    uint32_t count(Owner owner) const;

    std::vector<Owner> owners;
};

// A device between two resets.
struct FakeFirmware {
    FakePool pages;
    FakePool vars;
    uint32_t last_pd = 0;
    bool alive = true;
};

struct FakeFaults {
    // Asked before each call that the driver could fail. It returns an errno, or 0.
    std::function<int(std::string_view call)> refuse;
    // Asked whenever a page or a VAR comes free.
    std::function<bool()> neighbour_catches;
};

class FakeContext : public Context, public std::enable_shared_from_this<FakeContext> {
public:
    FakeContext(uint64_t id, const DeviceLimits& limits, std::shared_ptr<FakeFirmware> firmware,
                std::shared_ptr<FakeFaults> faults);

    int fd() const override { return -1; }
    Result<uverbs::Pd> alloc_pd() override;
    Result<uint32_t> query_pd(uint32_t handle) override;
    Result<uverbs::Mappable> alloc_page(uverbs::PageType type) override;
    Result<uverbs::Mappable> alloc_var() override;
    Result<std::vector<uint32_t>> list(uverbs::Object type) override;
    Result<> destroy(uverbs::Object type, uint32_t handle) override;
    Result<Witness> witness() override;

    uint64_t id() const { return id_; }
    bool alive() const { return firmware_->alive; }
    uint32_t count(uverbs::Object type) const;
    bool has(uverbs::Object type, uint32_t handle, uint32_t number) const;
    // A page that is destroyed before the QP is lost until the next reset.
    void create_qp() { add(uverbs::Object::kQp, 0, nullptr); }
    // Keeps the context alive, and its present pages and VARs taken, as their mappings do.
    std::shared_ptr<void> map_all();

private:
    struct Slot;
    struct Entry {
        uverbs::Object type;
        uint32_t number;
        std::shared_ptr<Slot> slot;
    };

    Result<> admit(std::string_view call) const;
    uint32_t add(uverbs::Object type, uint32_t number, std::shared_ptr<Slot> slot);
    Result<uverbs::Mappable> take(uverbs::Object type, FakePool& pool, int exhausted);

    uint64_t id_;
    DeviceLimits limits_;
    std::shared_ptr<FakeFirmware> firmware_;
    std::shared_ptr<FakeFaults> faults_;
    std::map<uint32_t, Entry> objects_;  // by handle
};

// What agent/leases/ needs of the driver, with the kernel's lifetimes and errnos, in memory.
class FakeNic : public verbshare::Nic {
public:
    // It has the pages of `limits.bar_bytes`, all usable.
    explicit FakeNic(const DeviceLimits& limits);
    FakeNic(const FakeNic&) = delete;
    ~FakeNic() override { *faults_ = {}; }

    Result<ContextPtr> create_context() override;

    const DeviceLimits& limits() const { return limits_; }
    const FakePool& pages() const { return firmware_->pages; }
    const FakePool& vars() const { return firmware_->vars; }
    // The system page that a VAR lies in.
    uint64_t page_of_var(uint32_t index) const;
    // Those that have neither ended nor been reset.
    std::vector<std::shared_ptr<FakeContext>> contexts();
    FakeFaults& faults() { return *faults_; }

    // A neighbour takes all that is free, or gives back all that it has.
    void neighbour_drains();
    void neighbour_leaves();

    // Ends every context. No new one can be made until come_back().
    void crash() { firmware_->alive = false; }
    void come_back();
    bool alive() const { return firmware_->alive; }

private:
    void hand_over(FakePool::Owner from, FakePool::Owner to);

    DeviceLimits limits_;
    std::shared_ptr<FakeFirmware> firmware_;
    std::shared_ptr<FakeFaults> faults_ = std::make_shared<FakeFaults>();
    std::vector<std::weak_ptr<FakeContext>> contexts_;
    uint64_t last_context_ = 0;
};

// With BlueFlame, and VARs of 4 KiB from the start of the BAR.
DeviceLimits fake_limits(uint32_t pages, uint32_t vars, uint32_t page_bytes = 4096);

}  // namespace verbshare::test
