#include "sim/nic/queues.h"

#include <endian.h>

#include <algorithm>

namespace verbshare::sim {
namespace {

constexpr size_t kConsumedCounter = 0;  // in a CQ's record
constexpr size_t kArmingCounter = 1;
constexpr size_t kReceiveCounter = 0;  // in a QP's

constexpr uint32_t kCountMask = 0xffffff;
constexpr uint32_t kSolicitedOnly = 1 << 24;
constexpr uint32_t kSequenceShift = 28;

using Entry = std::array<uint8_t, 64>;

// As struct mlx5_cqe64 and mlx5_err_cqe, without the owner bit.
Entry encode(const QueuePair& qp, const Completion& completion) {
    const auto bytes = [](size_t offset, size_t count) { return Field{8 * offset, 8 * count}; };
    Entry entry{};
    set(entry, bytes(22, 2), qp.attributes.dest.dlid);
    set(entry, bytes(25, 3), qp.attributes.dest_qp_num);
    set(entry, bytes(33, 3), qp.user_index);
    set(entry, bytes(36, 4), completion.immediate);
    set(entry, bytes(44, 4), completion.length);
    entry[55] = static_cast<uint8_t>(completion.syndrome);
    entry[56] = completion.opcode;
    set(entry, bytes(57, 3), qp.number);
    set(entry, bytes(60, 2), completion.index);
    entry[63] = completion.kind << 4 | (completion.solicited ? 2 : 0);
    return entry;
}

// A count that the queue could not hold is ignored.
uint32_t pending(uint16_t posted, uint16_t done, uint32_t capacity) {
    const uint16_t count = posted - done;
    return count <= capacity ? count : 0;
}

}  // namespace

uint32_t DoorbellRecord::read(size_t index) const {
    uint32_t value = 0;
    page->read(offset + index * sizeof value, &value, sizeof value);
    return be32toh(value);
}

void DoorbellRecord::write(size_t index, uint32_t value) const {
    const uint32_t stored = htobe32(value);
    page->write(offset + index * sizeof stored, &stored, sizeof stored);
}

void CompletionQueue::start() {
    arming = 3U << kSequenceShift;
    record.write(kArmingCounter, arming);
}

void CompletionQueue::add(const QueuePair& qp, const Completion& completion) {
    const auto full = [this] { return ((produced - consumed) & kCountMask) >= entries; };
    if (overrun) return;
    if (full()) consumed = record.read(kConsumedCounter);
    if (full() && !may_overrun) {
        overrun = true;
        on_error(Event::kCqError);
        return;
    }
    Entry entry = encode(qp, completion);
    entry.back() |= produced / entries & 1;
    // A larger entry has its padding in front. The last byte hands it over, so it goes last.
    const uint64_t end = uint64_t{produced % entries + 1} * entry_size;
    ring->write(end - entry.size(), entry.data(), entry.size() - 1);
    ring->write(end - 1, &entry.back(), 1);
    ++produced;
    if (completion.solicited || completion.syndrome != Syndrome::kSuccess) solicited = produced;
}

void CompletionQueue::read_arming() {
    arming = record.read(kArmingCounter);
}

// It is armed while the request's sequence number is that of the next event.
bool CompletionQueue::notify() {
    const uint32_t unseen = (produced - arming) & kCountMask;
    const uint32_t ignored = (arming & kSolicitedOnly) != 0 ? produced - solicited : 0;
    if (arming >> kSequenceShift != events % 4 || unseen <= ignored) return false;
    ++events;
    on_completion();
    return true;
}

uint32_t QueuePair::pending_blocks() const {
    return pending(progress.posted, progress.sent, send_blocks);
}

uint32_t QueuePair::pending_receives() const {
    return pending(record.read(kReceiveCounter), progress.received, receive_slots);
}

Bytes QueuePair::next_send() const {
    constexpr Field kSegmentCount{58, 6};
    const uint64_t start = uint64_t{receive_slots} * receive_size;
    Bytes request;
    size_t size = kBlock;
    // It may wrap around the end of the queue.
    for (uint32_t block = 0; request.size() < size; ++block) {
        request.resize(request.size() + kBlock);
        const uint64_t offset = start + (progress.sent + block) % send_blocks * kBlock;
        if (!buffer->read(offset, &request[block * kBlock], kBlock)) return {};
        size = std::max<size_t>(get(request, kSegmentCount), 1) * kSegment;
    }
    request.resize(size);
    return request;
}

Bytes QueuePair::next_receive() const {
    Bytes request(receive_size);
    const uint64_t offset = uint64_t{progress.received % receive_slots} * receive_size;
    return buffer->read(offset, request.data(), request.size()) ? request : Bytes();
}

}  // namespace verbshare::sim
