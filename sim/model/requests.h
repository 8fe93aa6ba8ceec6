#pragma once

#include "sim/model/keys.h"
#include "sim/model/network.h"

// Work requests, as programs write them into their queues.
namespace verbshare::sim::model {

// A request is made of segments. In a send queue it fills whole blocks.
inline constexpr size_t kSegment = 16;
inline constexpr size_t kBlock = 64;

// A request's data segments. They point into the request's bytes.
class Pieces {
public:
    Pieces() = default;
    explicit Pieces(View segments);

    // False if inline data runs past the end of the request.
    bool sound() const { return sound_; }
    uint64_t length() const { return length_; }
    // Gathers or scatters `data` at `offset`, where the pieces must have room for it.
    bool copy(const Keys& keys, KeyUser user, Access access, uint64_t offset,
              std::span<uint8_t> data) const;

private:
    // A range under a key, or inline bytes.
    struct Piece {
        uint32_t length;
        uint32_t key;
        uint64_t address;
        const uint8_t* inline_data;
    };

    std::vector<Piece> list_;
    uint64_t length_ = 0;
    bool sound_ = true;
};

enum class Operation : uint8_t {
    kNop = 0x00,
    kSendWithInvalidate = 0x01,
    kWrite = 0x08,
    kWriteWithImmediate = 0x09,
    kSend = 0x0a,
    kSendWithImmediate = 0x0b,
    kRead = 0x10,
    kCompareAndSwap = 0x11,
    kFetchAndAdd = 0x12,
    kUmr = 0x25,
};

struct SendRequest {
    SendRequest(View bytes, bool datagram);

    bool is_send() const;
    bool is_write() const;
    bool is_atomic() const;
    // Whether its data comes back from the responder.
    bool fetches() const { return operation == Operation::kRead || is_atomic(); }
    bool needs_receive() const { return is_send() || operation == Operation::kWriteWithImmediate; }
    // Whether a QP of that service can do it.
    bool suits(qp::Service service) const;

    Operation operation;
    bool solicited;
    bool signaled;
    uint32_t immediate;  // or the key to invalidate or reconfigure
    View body;           // all after the control segment

    uint64_t remote_address = 0;
    uint32_t remote_key = 0;
    uint64_t operand = 0;
    uint64_t expected = 0;
    Route route;
    uint32_t remote_qp = 0;
    uint32_t qkey = 0;
    Pieces pieces;
};

}  // namespace verbshare::sim::model
