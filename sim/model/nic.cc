// The commands that make, change and destroy keys and queues.

#include "sim/model/nic.h"

#include <algorithm>

namespace verbshare::sim::model {
namespace {

// That a card has these rules for an mkey on a umem is an assumption.
bool suits_umem(View command, const Window& memory, bool writable) {
    const uint64_t length = get(command, mkey::kLength);
    const bool changes = is_set(command, mkey::kLocalWrite) ||
                         is_set(command, mkey::kRemoteWrite) || is_set(command, mkey::kAtomic);
    return get(command, mkey::kModeLow) == mkey::kPageList &&
           get(command, mkey::kQp) == mkey::kAnyQp && !is_set(command, mkey::kUnbounded) &&
           length != 0 && memory.holds(0, length) &&
           get(command, mkey::kStart) % kPageSize == memory.start % kPageSize &&
           (writable || !changes);
}

template <typename Queue>
Status add_queue(std::map<uint32_t, Queue>& table, uint32_t number, Queue queue) {
    if (!queue.fits()) return Status::kBadParameter;
    table.insert_or_assign(number, std::move(queue));
    return Status::kOk;
}

struct Transition {
    Opcode opcode;
    std::optional<qp::State> from;
    qp::State to;
    std::vector<Field> required;
};

Status move_qp(QueuePair& pair, View command) {
    using namespace qp;
    static const std::vector<Transition> transitions{
        {kResetToInit,
         kReset,
         kInit,
         {kPort, kPkeyIndex, kQkey, kServesReads, kServesWrites, kServesAtomics}},
        {kInitToInit, kInit, kInit, {}},
        {kInitToRtr,
         kInit,
         kRtr,
         {kRoute, kRemoteQp, kMtu, kLogMessageSize, kRnrTimer, kReceivePsn, kLogReadsServed}},
        {kRtrToRts, kRtr, kRts, {kAckTimeout, kRetries, kRnrRetries, kSendPsn, kLogReadsSent}},
        {kRtsToRts, kRts, kRts, {}},
        {kSendErrorToRts, kSendError, kRts, {}},
        {kToError, std::nullopt, kError, {}},
        {kToReset, std::nullopt, kReset, {}}};
    constexpr std::array<std::pair<Option, Field>, 6> kOptional{{{kSetsRead, kServesReads},
                                                                 {kSetsAtomic, kServesAtomics},
                                                                 {kSetsWrite, kServesWrites},
                                                                 {kSetsPkey, kPkeyIndex},
                                                                 {kSetsQkey, kQkey},
                                                                 {kSetsRnrTimer, kRnrTimer}}};
    const auto transition =
        std::ranges::find(transitions, get(command, command::kOpcode), &Transition::opcode);
    if (transition == transitions.end()) return Status::kBadOpcode;
    if (transition->from.value_or(pair.state) != pair.state) return Status::kBadQpState;
    for (const Field field : transition->required) {
        copy_field(command, pair.context, field);
    }
    for (const auto& [option, field] : kOptional) {
        if ((get(command, kOptions) & option) != 0) copy_field(command, pair.context, field);
    }
    pair.state = transition->to;
    if (pair.state == kReset) pair.reset();
    return Status::kOk;
}

Status execute_on_qp(QueuePair& pair, View command, std::span<uint8_t> response) {
    switch (get(command, command::kOpcode)) {
        case kQueryQp:
            copy_field(pair.context, response, qp::kContext);
            set(response, qp::kState, pair.state);
            return Status::kOk;
        case kAttachToGroup:
            pair.groups.insert(gid_at(command, command::kGroup));
            return Status::kOk;
        case kDetachFromGroup:
            return pair.groups.erase(gid_at(command, command::kGroup)) > 0 ? Status::kOk
                                                                           : Status::kBadParameter;
        default:
            return move_qp(pair, command);
    }
}

template <typename Table>
Status copy_context(const Table& table, uint32_t number, Field context,
                    std::span<uint8_t> response) {
    const auto found = table.find(number);
    if (found == table.end()) return Status::kBadResource;
    copy_field(found->second.context, response, context);
    return Status::kOk;
}

template <typename Table>
Status erase_from(Table& table, uint32_t number) {
    return table.erase(number) > 0 ? Status::kOk : Status::kBadResource;
}

}  // namespace

// As struct mlx5_eqe.
std::array<uint8_t, 64> Event::encode() const {
    std::array<uint8_t, 64> entry{0, type};
    set(entry, bytes_at(type == kCqOverrun ? 32 : 56, 4), number);
    if (type == kCqOverrun) entry[43] = 1;
    return entry;
}

Window Nic::umem_at(uint32_t number, uint64_t offset) const {
    const auto found = umems_.find(number);
    return found == umems_.end() ? Window{} : found->second.memory.from(offset);
}

Buffers Nic::locate(View command, const Placement& placement) const {
    constexpr uint64_t kOffsetsPerPage = 64;
    Buffers buffers;
    if (is_set(command, placement.ring_on_umem)) {
        buffers.ring =
            umem_at(get(command, placement.ring_umem), get(command, placement.ring_offset));
    } else {
        const uint64_t page_size = kPageSize << get(command, placement.log_page_size);
        buffers.ring = join_pages(physical_, after(command, command::kSize), page_size)
                           .from(page_size / kOffsetsPerPage * get(command, placement.page_offset));
    }
    const uint64_t address = get(command, placement.record_address);
    buffers.record = is_set(command, placement.record_on_umem)
                         ? umem_at(get(command, placement.record_umem), address)
                         : physical_.from(address);
    return buffers;
}

Status Nic::create_mkey(uint32_t number, View command, const std::optional<Buffers>& pinned) {
    const uint64_t mode = get(command, mkey::kModeHigh) << 2 | get(command, mkey::kModeLow);
    const uint64_t start = get(command, mkey::kStart);
    const View list = after(command, command::kSize);
    Mkey key{get_bytes(command, bytes_at(0, command::kSize))};
    if (mode > mkey::kIndirectPages) return Status::kBadParameter;
    if (pinned) {
        key.memory = pinned->ring;
    } else if (is_set(command, mkey::kOnUmem)) {
        const auto umem = umems_.find(get(command, mkey::kUmem));
        if (umem == umems_.end()) return Status::kBadResource;
        key.memory = umem->second.memory.from(get(command, mkey::kUmemOffset));
        if (!suits_umem(command, key.memory, umem->second.writable)) return Status::kBadParameter;
    } else if (mode == mkey::kPhysical) {
        key.memory = physical_.from(start);
    } else if (mode == mkey::kPageList) {
        const uint64_t page_size = uint64_t{1} << get(command, mkey::kLogPageSize);
        key.memory = join_pages(physical_, list, page_size).from(start % page_size);
    } else {
        key.list.assign(list.begin(), list.end());
    }
    keys.by_index[number] = std::move(key);
    return Status::kOk;
}

Status Nic::create(uint32_t number, View command, const std::optional<Buffers>& pinned) {
    const auto buffers = [&](const Placement& placement) {
        return pinned ? *pinned : locate(command, placement);
    };
    switch (get(command, command::kOpcode)) {
        case kCreateUmem: {
            const uint64_t page_size = kPageSize << get(command, umem::kLogPageSize);
            umems_[number] = {pinned
                                  ? pinned->ring
                                  : join_pages(physical_, after(command, umem::kPages), page_size)
                                        .from(get(command, umem::kPageOffset)),
                              is_set(command, umem::kWritable)};
            return Status::kOk;
        }
        case kCreateMkey:
            return create_mkey(number, command, pinned);
        case kCreateCq: {
            const Status status =
                add_queue(cqs, number, CompletionQueue(command, buffers(cq::kPlacement)));
            if (status == Status::kOk) cqs.at(number).disarm();
            return status;
        }
        case kCreateRmp:
            return add_queue(rmps, number, SharedQueue(command, buffers(rmp::kPlacement)));
        case kCreateQp:
            return add_queue(qps, number, QueuePair(number, command, buffers(qp::kPlacement)));
        default:
            return Status::kBadOpcode;
    }
}

// Moderation is not modelled, and nor is a move to a umem, whose owner no host checks here.
Status Nic::resize_cq(uint32_t number, View command, const std::optional<Window>& pinned) {
    if (!cqs.contains(number)) return Status::kBadResource;
    const bool resized =
        get(command, command::kModifier) == cq::kResize &&
        !is_set(command, cq::kPlacement.ring_on_umem) &&
        cqs.at(number).resize(command, pinned ? *pinned : locate(command, cq::kPlacement).ring);
    return resized ? Status::kOk : Status::kBadParameter;
}

Status Nic::execute(View command, std::span<uint8_t> response,
                    const std::optional<Window>& pinned) {
    const uint32_t number = get(command, command::kNumber);
    switch (get(command, command::kOpcode)) {
        case kDestroyUmem:
            return erase_from(umems_, number);
        case kDestroyMkey:
            return erase_from(keys.by_index, number);
        case kDestroyCq:
            return erase_from(cqs, number);
        case kDestroyRmp:
            return erase_from(rmps, number);
        case kDestroyQp:
            active_qps_.erase(number);
            return erase_from(qps, number);
        case kQueryMkey:
            return copy_context(keys.by_index, number, mkey::kContext, response);
        case kQueryCq:
            return copy_context(cqs, number, cq::kContext, response);
        case kQueryRmp:
            return copy_context(rmps, number, rmp::kContext, response);
        case kModifyCq:
            return resize_cq(number, command, pinned);
        case kModifyRmp:
            if (!rmps.contains(number)) return Status::kBadResource;
            if (is_set(command, rmp::kChangesLimit)) {
                copy_field(command, rmps.at(number).context, rmp::kLimit);
            }
            return Status::kOk;
        default: {
            if (!qps.contains(number)) return Status::kBadResource;
            const Status status = execute_on_qp(qps.at(number), command, response);
            active_qps_.erase(number);
            if (qps.at(number).state >= qp::kRtr) active_qps_.insert(number);
            return status;
        }
    }
}

void Nic::clear() {
    qps.clear();
    active_qps_.clear();
    rmps.clear();
    cqs.clear();
    keys.by_index.clear();
    umems_.clear();
}

}  // namespace verbshare::sim::model
