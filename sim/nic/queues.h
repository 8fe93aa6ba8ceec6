#pragma once

#include <rdma/ib_user_verbs.h>

#include <chrono>
#include <functional>
#include <optional>

#include "sim/nic/bits.h"
#include "sim/nic/device.h"

// The rings that a program shares with the NIC.
namespace verbshare::sim {

// The values are those of ibv_event_type.
enum class Event : uint32_t {
    kCqError = 0,
    kQpRequestError = 2,
    kQpAccessError = 3,
    kDeviceFatal = 8,
    kPortActive = 9,
    kPortError = 10,
};

// Two big-endian counters in the program's memory.
struct DoorbellRecord {
    uint32_t read(size_t index) const;
    void write(size_t index, uint32_t value) const;

    std::shared_ptr<Pinned> page;
    uint64_t offset;
};

enum class Syndrome : uint8_t {
    kSuccess = 0x00,
    kLocalLength = 0x01,
    kLocalOperation = 0x02,
    kLocalProtection = 0x04,
    kFlushed = 0x05,
    kRemoteInvalidRequest = 0x12,
    kRemoteAccess = 0x13,
    kRemoteOperation = 0x14,
    kNoAnswer = 0x15,
    kReceiverNotReady = 0x16,
};

struct Completion {
    enum Kind : uint8_t {
        kSent = 0,
        kReceivedWrite = 1,
        kReceived = 2,
        kReceivedImmediate = 3,
        kSendFailed = 13,
        kReceiveFailed = 14,
    };

    Kind kind;
    Syndrome syndrome = Syndrome::kSuccess;
    uint8_t opcode = 0;
    uint16_t index = 0;
    uint32_t length = 0;
    uint32_t immediate = 0;
    bool solicited = false;
};

struct CompletionQueue {
    // Marks the record as not armed. A first request for an event writes zero there.
    void start();
    void add(const QueuePair& qp, const Completion& completion);
    // To be called when its page's CQ doorbell was rung.
    void read_arming();
    // Sends the event that it was armed for, if that is due.
    bool notify();

    std::unique_ptr<Pinned> ring;
    DoorbellRecord record;
    uint32_t page = 0;
    uint32_t entries = 0;
    uint32_t entry_size = 0;
    bool may_overrun = false;
    std::function<void()> on_completion;
    std::function<void(Event)> on_error;

    uint32_t produced = 0;
    uint32_t consumed = 0;   // when the record was last read
    uint32_t solicited = 0;  // what `produced` was after the last solicited entry
    uint32_t arming = 0;
    uint32_t events = 0;
    bool overrun = false;
};

// The values are those of ibv_qp_state.
enum class QpState : uint8_t { kReset = 0, kInit = 1, kRtr = 2, kRts = 3, kError = 6 };

// What a program set with modify_qp, under the kernel's names.
struct QpAttributes {
    ib_uverbs_qp_dest dest;
    uint32_t rq_psn, sq_psn, dest_qp_num, qp_access_flags;
    uint8_t path_mtu, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer;
    uint8_t port_num, timeout, retry_cnt, rnr_retry;
};

// An RC QP. Its buffer is the receive queue, and then the send queue.
struct QueuePair {
    static constexpr size_t kSegment = 16;
    static constexpr size_t kBlock = 64;

    struct Progress {
        uint16_t posted = 0;  // send blocks, as of the last doorbell
        uint16_t sent = 0;
        uint16_t received = 0;
        bool rung = false;
        std::optional<std::chrono::steady_clock::time_point> retrying_since;
    };

    uint32_t pending_blocks() const;
    uint32_t pending_receives() const;
    // The next work request of each queue, as it was posted. Empty if its process has gone.
    Bytes next_send() const;
    Bytes next_receive() const;

    Device* device = nullptr;
    uint32_t number = 0;
    uint32_t pd = 0;
    uint32_t user_index = 0;
    uint32_t page = 0;
    std::unique_ptr<Pinned> buffer;
    DoorbellRecord record;
    uint32_t send_blocks = 0;
    uint32_t receive_slots = 0;
    uint32_t receive_size = 0;
    CompletionQueue* send_cq = nullptr;
    CompletionQueue* receive_cq = nullptr;
    std::function<void(Event)> on_error;

    QpState state = QpState::kReset;
    QpAttributes attributes{};
    Progress progress;
};

}  // namespace verbshare::sim
