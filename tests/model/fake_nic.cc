#include "tests/model/fake_nic.h"

#include <algorithm>

namespace verbshare::test {

using uverbs::Object;

uint32_t FakePool::count(Owner owner) const {
    return std::count(owners.begin(), owners.end(), owner);
}

// A page or a VAR, which comes free with its handle and its last mapping.
struct FakeContext::Slot {
    Slot(FakePool::Owner& owner, const FakeContext& context)
        : owner(owner), firmware(context.firmware_), faults(context.faults_) {
        owner = FakePool::kContext;
    }
    Slot(const Slot&) = delete;
    ~Slot() {
        if (owner == FakePool::kLost) return;
        const bool caught = faults->neighbour_catches && faults->neighbour_catches();
        owner = caught ? FakePool::kNeighbour : FakePool::kFree;
    }

    FakePool::Owner& owner;
    std::shared_ptr<FakeFirmware> firmware;  // holds `owner`
    std::shared_ptr<FakeFaults> faults;
};

FakeContext::FakeContext(uint64_t id, const DeviceLimits& limits,
                         std::shared_ptr<FakeFirmware> firmware, std::shared_ptr<FakeFaults> faults)
    : id_(id), limits_(limits), firmware_(std::move(firmware)), faults_(std::move(faults)) {}

Result<> FakeContext::admit(std::string_view call) const {
    const int code = !alive() ? EIO : faults_->refuse ? faults_->refuse(call) : 0;
    if (code != 0) return fail(code, call, ": ", describe_errno(code));
    return {};
}

uint32_t FakeContext::add(Object type, uint32_t number, std::shared_ptr<Slot> slot) {
    auto handle = static_cast<uint32_t>(objects_.size());
    if (objects_.contains(handle)) {
        for (handle = 0; objects_.contains(handle);) {
            ++handle;
        }
    }
    objects_[handle] = {type, number, std::move(slot)};
    return handle;
}

Result<uverbs::Mappable> FakeContext::take(Object type, FakePool& pool, int exhausted) {
    const auto free = std::find(pool.owners.begin(), pool.owners.end(), FakePool::kFree);
    if (free == pool.owners.end()) return fail(exhausted, "none is left");
    const auto index = static_cast<uint32_t>(free - pool.owners.begin());
    const uint32_t handle = add(type, index, std::make_shared<Slot>(*free, *this));
    return uverbs::Mappable{handle, index, limits_.page_bytes, uint64_t{handle} << 16};
}

Result<uverbs::Pd> FakeContext::alloc_pd() {
    if (auto admitted = admit("alloc_pd"); !admitted) return admitted.error();
    const uint32_t number = ++firmware_->last_pd;
    return uverbs::Pd{add(Object::kPd, number, nullptr), number};
}

// The kernel answers this by itself, so only a reset fails it.
Result<uint32_t> FakeContext::query_pd(uint32_t handle) {
    if (!alive()) return fail(EIO, "the device has gone");
    const auto found = objects_.find(handle);
    if (found == objects_.end()) return fail(ENOENT, "no such handle");
    if (found->second.type != Object::kPd) return fail(EINVAL, "not a PD");
    return found->second.number;
}

Result<uverbs::Mappable> FakeContext::alloc_page(uverbs::PageType type) {
    if (auto admitted = admit("alloc_page"); !admitted) return admitted.error();
    if (type == uverbs::PageType::kBlueFlame && !limits_.blueflame) {
        return fail(EOPNOTSUPP, "no BlueFlame");
    }
    return take(Object::kUar, firmware_->pages, ENOMEM);
}

Result<uverbs::Mappable> FakeContext::alloc_var() {
    if (auto admitted = admit("alloc_var"); !admitted) return admitted.error();
    return take(Object::kVar, firmware_->vars, ENOSPC);
}

Result<std::vector<uint32_t>> FakeContext::list(Object type) {
    if (auto admitted = admit("list"); !admitted) return admitted.error();
    std::vector<uint32_t> handles;
    for (const auto& [handle, entry] : objects_) {
        if (entry.type == type) handles.push_back(handle);
    }
    return handles;
}

Result<> FakeContext::destroy(Object type, uint32_t handle) {
    if (auto admitted = admit("destroy"); !admitted) return admitted;
    const auto found = objects_.find(handle);
    if (found == objects_.end()) return fail(ENOENT, "no such handle");
    if (found->second.type != type) return fail(EINVAL, "a handle of another type");
    if (type == Object::kUar && count(Object::kQp) > 0) found->second.slot->owner = FakePool::kLost;
    objects_.erase(found);
    return {};
}

Result<Context::Witness> FakeContext::witness() {
    if (auto admitted = admit("witness"); !admitted) return admitted.error();
    return Witness([self = weak_from_this(), firmware = firmware_] {
        return self.expired() || !firmware->alive;
    });
}

uint32_t FakeContext::count(Object type) const {
    return std::count_if(objects_.begin(), objects_.end(),
                         [type](const auto& object) { return object.second.type == type; });
}

bool FakeContext::has(Object type, uint32_t handle, uint32_t number) const {
    const auto found = objects_.find(handle);
    return found != objects_.end() && found->second.type == type && found->second.number == number;
}

std::shared_ptr<void> FakeContext::map_all() {
    auto kept = std::make_shared<std::vector<std::shared_ptr<void>>>();
    kept->push_back(shared_from_this());
    for (const auto& [handle, entry] : objects_) {
        kept->push_back(entry.slot);
    }
    return kept;
}

FakeNic::FakeNic(const DeviceLimits& limits) : limits_(limits) {
    come_back();
}

Result<ContextPtr> FakeNic::create_context() {
    const int code = !alive() ? ENOENT : faults_->refuse ? faults_->refuse("create_context") : 0;
    if (code != 0) return fail(code, "create_context: ", describe_errno(code));
    auto context = std::make_shared<FakeContext>(++last_context_, limits_, firmware_, faults_);
    contexts_.push_back(context);
    return context;
}

uint64_t FakeNic::page_of_var(uint32_t index) const {
    return (limits_.var_offset + uint64_t{index} * limits_.var_stride) / limits_.page_bytes;
}

std::vector<std::shared_ptr<FakeContext>> FakeNic::contexts() {
    std::erase_if(contexts_,
                  [](const auto& weak) { return weak.expired() || !weak.lock()->alive(); });
    return {contexts_.begin(), contexts_.end()};
}

void FakeNic::neighbour_drains() {
    hand_over(FakePool::kFree, FakePool::kNeighbour);
}

void FakeNic::neighbour_leaves() {
    hand_over(FakePool::kNeighbour, FakePool::kFree);
}

void FakeNic::hand_over(FakePool::Owner from, FakePool::Owner to) {
    for (FakePool* pool : {&firmware_->pages, &firmware_->vars}) {
        std::replace(pool->owners.begin(), pool->owners.end(), from, to);
    }
}

void FakeNic::come_back() {
    firmware_ = std::make_shared<FakeFirmware>();
    firmware_->pages.owners.resize(limits_.bar_bytes / limits_.page_bytes);
    firmware_->vars.owners.resize(limits_.var_count);
}

DeviceLimits fake_limits(uint32_t pages, uint32_t vars, uint32_t page_bytes) {
    return {.bar_bytes = uint64_t{pages} * page_bytes,
            .page_bytes = page_bytes,
            .var_count = vars,
            .var_stride = 4096,
            .blueflame = true};
}

}  // namespace verbshare::test
