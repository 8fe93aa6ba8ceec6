#include "sim/model/queues.h"

#include <algorithm>

#include "sim/model/capabilities.h"

namespace verbshare::sim::model {
namespace {

constexpr size_t kConsumedCounter = 0;  // in a CQ's record
constexpr size_t kArmingCounter = 1;
constexpr size_t kReceiveCounter = 0;  // in a QP's or an RMP's
constexpr size_t kSendCounter = 1;
constexpr size_t kRecordSize = 8;

constexpr uint32_t kCountMask = 0xffffff;
constexpr uint32_t kSolicitedOnly = 1 << 24;
constexpr uint32_t kSequenceShift = 28;

using Entry = std::array<uint8_t, 64>;

// As struct mlx5_cqe64 and mlx5_err_cqe, without the owner bit.
Entry encode(const Completion& completion) {
    Entry entry{};
    set(entry, bytes_at(22, 2), completion.sender.lid);
    entry[24] = (completion.sender.has_header ? 0x10 : 0) | completion.sender.level_or_header;
    set(entry, bytes_at(25, 3), completion.sender.qp);
    set(entry, bytes_at(33, 3), completion.user_index);
    set(entry, bytes_at(36, 4), completion.immediate);
    set(entry, bytes_at(44, 4), completion.length);
    if (completion.syndrome == Syndrome::kSuccess) {
        const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
        set(entry, bytes_at(48, 8), now.count());
    } else {
        entry[55] = static_cast<uint8_t>(completion.syndrome);
    }
    entry[56] = static_cast<uint8_t>(completion.operation);
    set(entry, bytes_at(57, 3), completion.qp);
    set(entry, bytes_at(60, 2), completion.index);
    entry[63] = completion.kind << 4 | (completion.solicited ? 2 : 0);
    return entry;
}

// A count that the queue could not hold is ignored.
uint32_t count_pending(uint16_t posted, uint16_t done, uint32_t capacity) {
    const uint16_t count = posted - done;
    return count <= capacity ? count : 0;
}

Bytes context_of(View command) {
    return get_bytes(command, bytes_at(0, command::kSize));
}

}  // namespace

CompletionQueue::CompletionQueue(View command, Buffers buffers)
    : context(context_of(command)),
      page(get(command, cq::kPage)),
      buffers_(std::move(buffers)),
      entries_(1U << get(command, cq::kLogSize)),
      entry_size_(is_set(command, cq::kLargeEntries) ? 128 : 64) {}

bool CompletionQueue::fits() const {
    return entries_ <= 1U << kLogMaxCqSize &&
           buffers_.ring.holds(0, uint64_t{entries_} * entry_size_) &&
           buffers_.record.holds(0, kRecordSize);
}

void CompletionQueue::disarm() {
    arming_ = 3U << kSequenceShift;
    buffers_.record.write_counter(kArmingCounter, arming_);
}

bool CompletionQueue::add(const Completion& completion) {
    constexpr uint64_t kOverrun = 9;
    const auto full = [this] { return ((produced_ - consumed_) & kCountMask) >= entries_; };
    if (is_set(context, cq::kStatus)) return true;
    if (full()) consumed_ = buffers_.record.read_counter(kConsumedCounter).value_or(consumed_);
    if (full() && !is_set(context, cq::kMayOverrun)) {
        set(context, cq::kStatus, kOverrun);
        return false;
    }
    Entry entry = encode(completion);
    entry.back() |= produced_ / entries_ & 1;
    // A larger entry has its padding in front. The last byte hands it over, so it goes last.
    const uint64_t end = uint64_t{produced_ % entries_ + 1} * entry_size_;
    buffers_.ring.write(end - entry.size(), View(entry).first(entry.size() - 1));
    buffers_.ring.write(end - 1, View(entry).last(1));
    ++produced_;
    if (completion.solicited || completion.syndrome != Syndrome::kSuccess) solicited_ = produced_;
    return true;
}

bool CompletionQueue::resize(View command, Window ring) {
    const CompletionQueue wanted(command, {std::move(ring), buffers_.record});
    consumed_ = buffers_.record.read_counter(kConsumedCounter).value_or(consumed_);
    const uint32_t unpolled = (produced_ - consumed_) & kCountMask;
    if (!wanted.fits() || is_set(context, cq::kStatus) ||
        unpolled >= std::min(entries_, wanted.entries_)) {
        return false;
    }
    add({Completion::kResized});
    buffers_ = wanted.buffers_;
    entries_ = wanted.entries_;
    entry_size_ = wanted.entry_size_;
    copy_field(command, context, cq::kLogSize);
    copy_field(command, context, cq::kLargeEntries);
    return true;
}

void CompletionQueue::read_arming() {
    arming_ = buffers_.record.read_counter(kArmingCounter).value_or(arming_);
}

// It is armed while the request's sequence number is that of the next event.
bool CompletionQueue::take_event() {
    const uint32_t unseen = (produced_ - arming_) & kCountMask;
    const uint32_t ignored = (arming_ & kSolicitedOnly) != 0 ? produced_ - solicited_ : 0;
    if (produced_ == 0 || arming_ >> kSequenceShift != events_ % 4 || unseen <= ignored)
        return false;
    ++events_;
    return true;
}

uint32_t ReceiveQueue::pending() const {
    if (slots == 0) return 0;
    return count_pending(buffers.record.read_counter(kReceiveCounter).value_or(taken), taken,
                         slots);
}

ReceiveQueue::Request ReceiveQueue::take() {
    Request request{next, Bytes(stride)};
    buffers.ring.read(uint64_t{next % slots} * stride, request.segments);
    ++taken;
    next = linked ? get(request.segments, bytes_at(2, 2)) : taken;
    if (has_header)
        request.segments.erase(request.segments.begin(), request.segments.begin() + kSegment);
    return request;
}

SharedQueue::SharedQueue(View command, const Buffers& buffers)
    : context(context_of(command)),
      receives{.buffers = buffers,
               .pd = static_cast<uint32_t>(get(command, rmp::kPd)),
               .slots = 1U << get(command, rmp::kLogSize),
               .stride = 1U << get(command, rmp::kLogStride),
               .has_header = true,
               .linked = get(command, rmp::kOrder) == rmp::kLinked} {}

bool SharedQueue::fits() const {
    return get(context, rmp::kOrder) <= rmp::kCyclic && receives.stride >= kSegment &&
           receives.slots <= 1U << kLogMaxQueueSize &&
           receives.buffers.ring.holds(0, receives.size()) &&
           receives.buffers.record.holds(0, sizeof(uint32_t));
}

void SendQueue::read_record() {
    posted = buffers.record.read_counter(kSendCounter).value_or(sent);
}

bool SendQueue::pending() const {
    return count_pending(posted, sent, blocks) > 0;
}

Bytes SendQueue::peek() const {
    constexpr Field kSegmentCount{58, 6};
    Bytes request;
    size_t size = kBlock;
    // It may wrap around the end of the queue.
    for (uint32_t block = 0; request.size() < size; ++block) {
        request.resize(request.size() + kBlock);
        const uint64_t offset = (sent + block) % blocks * kBlock;
        if (!buffers.ring.read(offset, std::span(request).last(kBlock))) return {};
        size = std::max<size_t>(get(request, kSegmentCount), 1) * kSegment;
    }
    request.resize(size);
    return request;
}

QueuePair::QueuePair(uint32_t number, View command, const Buffers& buffers)
    : context(context_of(command)),
      number(number),
      service(static_cast<qp::Service>(get(command, qp::kService))),
      page(get(command, qp::kPage)),
      receives{.buffers = buffers,
               .pd = static_cast<uint32_t>(get(command, qp::kPd)),
               .stride = static_cast<uint32_t>(kSegment << get(command, qp::kLogReceiveSegments)),
               .has_header = is_set(command, qp::kSigned)} {
    const uint64_t source = get(command, qp::kReceives);
    if (source == qp::kFromRmp) rmp = get(command, qp::kRmp);
    if (source == qp::kOwnQueue) receives.slots = 1U << get(command, qp::kLogReceiveSlots);
    sends.buffers = {buffers.ring.from(receives.size()), buffers.record};
    if (!is_set(command, qp::kNoSendQueue)) sends.blocks = 1U << get(command, qp::kLogSendBlocks);
}

bool QueuePair::fits() const {
    const uint64_t size = receives.size() + sends.blocks * kBlock;
    return (service <= qp::kUc || service == qp::kRegistration || is_datagram()) &&
           (size == 0 || receives.buffers.ring.holds(0, size)) &&
           receives.buffers.record.holds(0, kRecordSize);
}

void QueuePair::reset() {
    sends = {.buffers = sends.buffers, .blocks = sends.blocks};
    receives.taken = receives.next = 0;
    drained = false;
}

}  // namespace verbshare::sim::model
