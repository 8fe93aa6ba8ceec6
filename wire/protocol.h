#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/result.h"

// What a holder and the agent say to each other. These layouts are released: they only grow at the
// end, and a reader ignores what it does not know. Both sides are on one machine, so numbers are in
// its byte order.
//
// A holder opens the record file of each of its grants, connects to the socket of any one, and
// sends one Request. The agent sends one Reply. After a success the holder keeps the connection and
// the record files open for as long as it uses the lease:
//
//   - The record fds are the credential. The agent also locks them, and those locks are how it, or
//     its successor, knows that the lease is held.
//   - The connection's end tells each side that the other has gone.
namespace verbshare::wire {

// A directory with a subdirectory for each grant. The variable overrides the default.
inline constexpr const char* kGrantsDirectory = "/run/verbshare/grants";
inline constexpr const char* kGrantsVariable = "VERBSHARE_GRANTS";
// In a grant's directory. The socket is SOCK_SEQPACKET, and is missing while the agent is away.
inline constexpr const char* kRecordFile = "record";
inline constexpr const char* kSocketFile = "socket";

inline constexpr uint32_t kMagic = 0x48535256;  // "VRSH"
inline constexpr uint16_t kVersion = 1;
inline constexpr size_t kMaxMessageSize = 4096;
inline constexpr uint32_t kMaxGrants = 32;
inline constexpr uint32_t kMaxDevices = 64;

enum class RequestKind : uint16_t {
    // Fds: the records. The reply brings the lease.
    kOpen = 1,
    // To a new agent. Fds: the same record fds as at open, then the uverbs fd and the table of each
    // device that still works. The lease on a device that is left out is given up.
    kHandBack = 2,
    // Only for a lease that came with owners files. Fds: the records. A PageToChange follows the
    // Request. The agent gives that page the type that wire/page_changes.h wants, and replies with
    // no fds. The connection holds nothing.
    kChangePage = 3,
};

// A flag of both messages: each device has a third fd, its owners file (wire/owners.h). 0.1.0 knows
// no flag, and refuses a surplus fd. So an agent sends that fd only to an opener that sets the
// flag. A holder hands it back only if it was given one, and asks again without it after EPROTO.
inline constexpr uint16_t kWithOwners = 1;

constexpr size_t fds_per_device(uint32_t flags) {
    return (flags & kWithOwners) != 0 ? 3 : 2;
}

struct Request {
    uint32_t magic = kMagic;
    uint16_t version = kVersion;
    RequestKind kind = RequestKind::kOpen;
    uint32_t grant_count = 0;
    uint32_t device_count = 0;  // 0 for kOpen
    uint32_t timeout_ms = 0;    // how long the agent may wait for the units before it says why not
    uint32_t flags = 0;
};
static_assert(sizeof(Request) == 24);

struct PageToChange {
    std::array<char, 64> address{};  // as in the device's table
    uint32_t index = 0;              // in that table
};
struct ChangePageRequest {
    Request request;
    PageToChange page;
};
static_assert(sizeof(ChangePageRequest) == 92);

// Fds after a successful kOpen: the uverbs fd and the table of each device, in order of address. A
// bundle's device that is out of order is left out.
struct Reply {
    uint32_t magic = kMagic;
    uint16_t version = kVersion;
    uint16_t flags = 0;
    int32_t error = 0;  // a positive errno; after EAGAIN, connect and ask again
    union {
        uint32_t device_count = 0;
        uint32_t fix_size;  // in a refusal: how much of the message's end is the fix; 0 from 0.1.0
    };
    std::array<char, 768> message{};  // the cause and the fix, ending in NUL
};
static_assert(sizeof(Reply) == 784);

Reply refusal(const Error& error);

// These check a message against the number of fds that came with it. EPROTO if it is malformed.
Result<Request> parse_request(std::span<const std::byte> bytes, size_t fd_count);
// Of a kChangePage request that has passed that check.
PageToChange page_to_change(std::span<const std::byte> bytes);
// A well-formed refusal is returned as the agent's Error.
Result<Reply> parse_reply(std::span<const std::byte> bytes, size_t fd_count);

}  // namespace verbshare::wire
