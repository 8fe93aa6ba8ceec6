#include "sim/model/keys.h"

#include <algorithm>
#include <array>

#include "sim/model/capabilities.h"

namespace verbshare::sim::model {
namespace {

constexpr size_t kListEntry = 16;

bool writes(Access access) {
    return access == Access::kLocalWrite || access == Access::kRemoteWrite ||
           access == Access::kAtomicWrite;
}

Field right_for(Access access) {
    // In the order of Access.
    constexpr std::array kRights{mkey::kLocalRead,   mkey::kLocalWrite, mkey::kRemoteRead,
                                 mkey::kRemoteWrite, mkey::kAtomic,     mkey::kAtomic};
    return kRights[static_cast<size_t>(access)];
}

bool serves_qp(View context, uint32_t qp) {
    const uint32_t owner = get(context, mkey::kQp);
    return owner == mkey::kAnyQp || owner == qp;
}

// A range of an indirect key's list.
struct Extent {
    uint32_t key;
    uint64_t address;
    uint64_t length;
};

// The list is pages, plain ranges, or a pattern of strided ranges that repeats. Returns the range
// that starts at `offset`, which is empty beyond the list's end.
Extent extent_at(const Mkey& key, uint64_t offset) {
    constexpr uint32_t kPatternMark = 0x400;
    constexpr Field kLength = bytes_at(0, 4), kKey = bytes_at(4, 4), kAddress = bytes_at(8, 8);
    constexpr Field kRepeats = bytes_at(8, 4), kStride = bytes_at(0, 2), kRun = bytes_at(2, 2);
    View list = key.list;
    if (get(key.context, mkey::kModeLow) == mkey::kIndirectPages) {
        const uint64_t size = uint64_t{1} << get(key.context, mkey::kLogPageSize);
        if (offset / size >= list.size() / kListEntry) return {};
        const View page = list.subspan(offset / size * kListEntry);
        return {static_cast<uint32_t>(get(page, kKey)), get(page, kAddress) + offset % size,
                size - offset % size};
    }
    const bool pattern = get(list, kKey) == kPatternMark;
    uint64_t round = 0;
    if (pattern) {
        const uint64_t period = get(list, kLength);
        if (period == 0 || offset / period >= get(list, kRepeats)) return {};
        round = offset / period;
        offset %= period;
        list = after(list, kListEntry);
    }
    for (; !list.empty(); list = after(list, kListEntry)) {
        const uint64_t length = get(list, pattern ? kRun : kLength);
        if (offset < length) {
            return {static_cast<uint32_t>(get(list, kKey)),
                    get(list, kAddress) + round * get(list, kStride) + offset, length - offset};
        }
        offset -= length;
    }
    return {};
}

// A UMR request: a control segment, an mkey context, and then a list.
namespace umr {
constexpr Field kInline{0, 1};
constexpr Field kFailIfFree{1, 1};
constexpr Field kFailIfValid{2, 1};
constexpr Field kHasOffset{3, 1};
constexpr Field kChecksQp{4, 1};
constexpr Field kListEntries = bytes_at(4, 2);
constexpr Field kListOffset = bytes_at(6, 2);
constexpr Field kMask = bytes_at(8, 8);
// From here on it has the layout of a command.
constexpr size_t kCommandStart = 48 - mkey::kContext.offset / 8;
constexpr size_t kList = 48 + 64;

// By the bit of the mask that selects them.
constexpr std::array<std::pair<int, Field>, 12> kChanges{{{0, mkey::kLength},
                                                          {6, mkey::kStart},
                                                          {7, mkey::kPd},
                                                          {8, mkey::kRemoteInvalidation},
                                                          {13, mkey::kVariant},
                                                          {14, mkey::kQp},
                                                          {17, mkey::kLocalRead},
                                                          {18, mkey::kLocalWrite},
                                                          {19, mkey::kRemoteRead},
                                                          {20, mkey::kRemoteWrite},
                                                          {21, mkey::kAtomic},
                                                          {29, mkey::kFree}}};
}  // namespace umr

// Only an indirect key's list can be changed, and only by entries that are in the request.
bool change_list(Mkey& key, View request) {
    const uint64_t size = get(request, umr::kListEntries) * kListEntry;
    if (size == 0) return true;
    const uint64_t start =
        is_set(request, umr::kHasOffset) ? get(request, umr::kListOffset) * kListEntry : 0;
    const View entries = after(request, umr::kList);
    if (get(key.context, mkey::kModeLow) != mkey::kIndirect || !is_set(request, umr::kInline) ||
        size > entries.size() ||
        start + size > get(key.context, mkey::kListCapacity) * kListEntry) {
        return false;
    }
    key.list.resize(std::max(key.list.size(), start + size));
    std::ranges::copy(entries.first(size), &key.list[start]);
    return true;
}

}  // namespace

const Mkey* Keys::find_valid(KeyUser user, uint32_t key) const {
    const auto found = by_index.find(key >> 8);
    if (found == by_index.end()) return nullptr;
    const Bytes& context = found->second.context;
    const bool valid = get(context, mkey::kVariant) == (key & 0xff) &&
                       !is_set(context, mkey::kFree) && get(context, mkey::kPd) == user.pd &&
                       serves_qp(context, user.qp);
    return valid ? &found->second : nullptr;
}

bool Keys::copy(KeyUser user, Access access, uint32_t key, uint64_t address,
                std::span<uint8_t> data) const {
    return data.empty() ||
           copy({user, access, 0}, key, address, data);  // an empty one needs no key
}

bool Keys::copy(Transfer transfer, uint32_t key, uint64_t address, std::span<uint8_t> data) const {
    const Mkey* found = find_valid(transfer.user, key);
    if (found == nullptr || !is_set(found->context, right_for(transfer.access))) return false;
    const Bytes& context = found->context;
    const uint64_t offset = address - get(context, mkey::kStart);
    const uint64_t length =
        is_set(context, mkey::kUnbounded) ? UINT64_MAX : get(context, mkey::kLength);
    if (offset > length || data.size() > length - offset) return false;
    if (get(context, mkey::kModeLow) >= mkey::kIndirect) {
        return copy_through(transfer, *found, offset, data);
    }
    if (!writes(transfer.access)) return found->memory.read(offset, data);
    // Programs poll the end of a buffer to learn that all of it has come.
    const size_t body = data.size() > 2 * sizeof(uint64_t) ? data.size() - sizeof(uint64_t) : 0;
    return found->memory.write(offset, data.first(body)) &&
           found->memory.write(offset + body, data.subspan(body));
}

// The outer key decides what a peer may do. Those under it need only the local right.
bool Keys::copy_through(Transfer transfer, const Mkey& key, uint64_t offset,
                        std::span<uint8_t> data) const {
    if (++transfer.depth > kMaxIndirection) return false;
    transfer.access = writes(transfer.access) ? Access::kLocalWrite : Access::kLocalRead;
    while (!data.empty()) {
        const Extent extent = extent_at(key, offset);
        const size_t count = std::min<uint64_t>(extent.length, data.size());
        if (count == 0 || !copy(transfer, extent.key, extent.address, data.first(count))) {
            return false;
        }
        offset += count;
        data = data.subspan(count);
    }
    return true;
}

bool Keys::reconfigure(KeyUser user, bool by_kernel, uint32_t key, View request) {
    const auto found = by_index.find(key >> 8);
    if (found == by_index.end() || request.size() < umr::kList) return false;
    Bytes& context = found->second.context;
    if (!is_set(context, mkey::kReconfigurable) ||
        (!by_kernel && get(context, mkey::kPd) != user.pd) ||
        is_set(request, is_set(context, mkey::kFree) ? umr::kFailIfFree : umr::kFailIfValid) ||
        (is_set(request, umr::kChecksQp) && !serves_qp(context, user.qp)) ||
        !change_list(found->second, request)) {
        return false;
    }
    const uint64_t mask = get(request, umr::kMask);
    for (const auto& [bit, field] : umr::kChanges) {
        if ((mask >> bit & 1) != 0) copy_field(request.subspan(umr::kCommandStart), context, field);
    }
    return true;
}

bool Keys::invalidate(KeyUser user, uint32_t key) {
    const Mkey* found = find_valid(user, key);
    if (found == nullptr || !is_set(found->context, mkey::kRemoteInvalidation)) return false;
    set(by_index.at(key >> 8).context, mkey::kFree, 1);
    return true;
}

}  // namespace verbshare::sim::model
