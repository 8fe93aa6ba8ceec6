#pragma once

#include <chrono>
#include <optional>
#include <set>

#include "sim/model/requests.h"

// The rings that a program shares with the NIC.
namespace verbshare::sim::model {

struct Buffers {
    Window ring;
    Window record;
};

enum class Syndrome : uint8_t {
    kSuccess = 0x00,
    kLocalLength = 0x01,
    kLocalOperation = 0x02,
    kLocalProtection = 0x04,
    kFlushed = 0x05,
    kBindFailed = 0x06,
    kRemoteInvalidRequest = 0x12,
    kRemoteAccess = 0x13,
    kRemoteOperation = 0x14,
    kNoAnswer = 0x15,
    kReceiverNotReady = 0x16,
};

// Who sent a message, as its receiver is told.
struct Sender {
    uint16_t lid = 0;
    uint32_t qp = 0;
    uint8_t level_or_header = 0;  // the service level, or on RoCE the kind of network header
    bool has_header = false;
};

struct Completion {
    enum Kind : uint8_t {
        kSent = 0,
        kReceivedWrite = 1,
        kReceived = 2,
        kReceivedImmediate = 3,
        kReceivedInvalidate = 4,
        kResized = 5,
        kSendFailed = 13,
        kReceiveFailed = 14,
    };

    Kind kind;
    Syndrome syndrome = Syndrome::kSuccess;
    Operation operation = Operation::kNop;
    uint16_t index = 0;  // of the request, in its queue
    uint32_t length = 0;
    uint32_t immediate = 0;
    bool solicited = false;
    Sender sender;
    uint32_t qp = 0;
    uint32_t user_index = 0;
};

class CompletionQueue {
public:
    CompletionQueue(View command, Buffers buffers);

    bool fits() const;
    // Marks the record as not armed. A first request for an event writes zero there.
    void disarm();
    // False at the first entry for which there is no room. It then takes no more.
    bool add(const Completion& completion);
    // Ends the ring with an entry that says so, and goes on in another, of the command's size. The
    // program copies over what it has not polled. False if either ring lacks the room.
    bool resize(View command, Window ring);
    // To be called when its page's CQ doorbell was rung.
    void read_arming();
    // True once for each time that it was armed, when there is something new.
    bool take_event();

    Bytes context;  // in a command's layout, like the others below
    uint32_t page;

private:
    Buffers buffers_;
    uint32_t entries_;
    uint32_t entry_size_;
    uint32_t produced_ = 0;
    uint32_t consumed_ = 0;   // when the record was last read
    uint32_t solicited_ = 0;  // what produced_ was after the last solicited entry
    uint32_t arming_ = 0;
    uint32_t events_ = 0;
};

// A QP's own receive queue, or an RMP's.
struct ReceiveQueue {
    struct Request {
        uint16_t index;
        Bytes segments;
    };

    uint64_t size() const { return uint64_t{slots} * stride; }
    uint32_t pending() const;
    // One must be pending.
    Request take();

    Buffers buffers;
    uint32_t pd = 0;
    uint32_t slots = 0;
    uint32_t stride = 0;
    bool has_header = false;  // each request starts with a segment that is not data
    bool linked = false;      // which holds the index of the next
    uint16_t taken = 0;
    uint16_t next = 0;
};

struct SharedQueue {
    SharedQueue(View command, const Buffers& buffers);

    bool fits() const;

    Bytes context;
    ReceiveQueue receives;
};

struct SendQueue {
    // To be called after a doorbell on its page.
    void read_record();
    bool pending() const;
    // The next request, as it was posted. Empty if its memory has gone.
    Bytes peek() const;

    Buffers buffers;
    uint32_t blocks = 0;
    uint16_t posted = 0;
    uint16_t sent = 0;
    bool rung = false;
    std::optional<std::chrono::steady_clock::time_point> retrying_since;
};

// Its ring is the receive queue, and then the send queue.
struct QueuePair {
    QueuePair(uint32_t number, View command, const Buffers& buffers);

    bool fits() const;
    void reset();
    bool is_datagram() const { return service == qp::kUd || service == qp::kManagement; }
    bool can_receive() const { return state >= qp::kRtr && state != qp::kError; }
    KeyUser key_user() const { return {receives.pd, number}; }

    Bytes context;
    uint32_t number;
    qp::Service service;
    uint32_t page;
    std::optional<uint32_t> rmp;
    ReceiveQueue receives;
    SendQueue sends;
    qp::State state = qp::kReset;
    bool drained = false;  // it has said that it takes no more from its RMP
    std::set<Gid> groups;
};

}  // namespace verbshare::sim::model
