#pragma once

#include "sim/model/bits.h"

// The firmware commands that concern the data path. The layouts are those of Linux's mlx5_ifc.h.
namespace verbshare::sim::model {

enum Opcode : uint16_t {
    kCreateMkey = 0x200,
    kQueryMkey = 0x201,
    kDestroyMkey = 0x202,
    kCreateCq = 0x400,
    kDestroyCq = 0x401,
    kQueryCq = 0x402,
    kModifyCq = 0x403,
    kCreateQp = 0x500,
    kDestroyQp = 0x501,
    kResetToInit = 0x502,
    kInitToRtr = 0x503,
    kRtrToRts = 0x504,
    kRtsToRts = 0x505,
    kSendErrorToRts = 0x506,
    kToError = 0x507,
    kToReset = 0x50a,
    kQueryQp = 0x50b,
    kInitToInit = 0x50e,
    kAttachToGroup = 0x806,
    kDetachFromGroup = 0x807,
    kCreateRmp = 0x90c,
    kModifyRmp = 0x90d,
    kDestroyRmp = 0x90e,
    kQueryRmp = 0x90f,
    kCreateUmem = 0xa08,
    kDestroyUmem = 0xa0a,
};

enum class Status : uint8_t {
    kOk = 0x00,
    kBadOpcode = 0x02,
    kBadParameter = 0x03,
    kBadResource = 0x05,
    kNoneLeft = 0x08,
    kInUse = 0x09,
    kBadQpState = 0x10,
};

// Every command starts with these, and a response has the number of a new object in the same place.
namespace command {
inline constexpr size_t kHeaderSize = 16;
inline constexpr Field kOpcode{0x00, 16};
inline constexpr Field kModifier{0x30, 16};
inline constexpr Field kNumber{0x48, 24};
// What creates an mkey or a queue has this many bytes, and then a list of pages.
inline constexpr size_t kSize = 0x110;
inline constexpr Field kGroup{0x80, 128};
}  // namespace command

inline Bytes make_command(Opcode opcode, uint32_t number = 0) {
    Bytes made(command::kSize);
    set(made, command::kOpcode, opcode);
    set(made, command::kNumber, number);
    return made;
}

// In each group below, fields count from the start of a command. An object's context lies in the
// same place in the commands that create and modify it, and in the response to a query.

namespace umem {
inline constexpr Field kLogPageSize{0x11b, 5};
inline constexpr Field kPageOffset{0x120, 32};
inline constexpr size_t kPages = 0x30;
inline constexpr Field kWritable{0x1be, 1};  // in the first page's entry
}  // namespace umem

namespace mkey {
// The last two are lists of ranges under other keys. In the last, all have the key's page size.
enum Mode : uint8_t { kPhysical = 0, kPageList = 1, kIndirect = 2, kIndirectPages = 3 };
inline constexpr uint32_t kAnyQp = 0xffffff;

inline constexpr Field kOnUmem{0x61, 1};
inline constexpr Field kContext{0x80, 0x200};
inline constexpr Field kFree = kContext[{0x01, 1}];
inline constexpr Field kModeHigh = kContext[{0x03, 3}];
inline constexpr Field kReconfigurable = kContext[{0x10, 1}];
inline constexpr Field kAtomic = kContext[{0x11, 1}];
inline constexpr Field kRemoteWrite = kContext[{0x12, 1}];
inline constexpr Field kRemoteRead = kContext[{0x13, 1}];
inline constexpr Field kLocalWrite = kContext[{0x14, 1}];
inline constexpr Field kLocalRead = kContext[{0x15, 1}];
inline constexpr Field kModeLow = kContext[{0x16, 2}];
inline constexpr Field kQp = kContext[{0x20, 24}];
inline constexpr Field kVariant = kContext[{0x38, 8}];
inline constexpr Field kUnbounded = kContext[{0x60, 1}];
inline constexpr Field kRemoteInvalidation = kContext[{0x67, 1}];
inline constexpr Field kPd = kContext[{0x68, 24}];
inline constexpr Field kStart = kContext[{0x80, 64}];
inline constexpr Field kLength = kContext[{0xc0, 64}];
inline constexpr Field kListCapacity = kContext[{0x1a0, 32}];
inline constexpr Field kLogPageSize = kContext[{0x1da, 6}];
inline constexpr Field kUmem{0x320, 32};
inline constexpr Field kUmemOffset{0x340, 64};
}  // namespace mkey

// Where a command says that a queue's ring and doorbell record are.
struct Placement {
    Field log_page_size;
    Field page_offset;
    Field ring_on_umem;
    Field ring_umem;
    Field ring_offset;
    Field record_on_umem;
    Field record_umem;
    Field record_address;
};

namespace cq {
inline constexpr uint32_t kResize = 1;  // a modifier of kModifyCq

inline constexpr Field kContext{0x80, 0x200};
inline constexpr Field kStatus = kContext[{0x00, 4}];
inline constexpr Field kLargeEntries = kContext[{0x08, 3}];
inline constexpr Field kMayOverrun = kContext[{0x0e, 1}];
inline constexpr Field kLogSize = kContext[{0x63, 5}];
inline constexpr Field kPage = kContext[{0x68, 24}];
inline constexpr Field kEq = kContext[{0xa0, 32}];
inline constexpr Placement kPlacement{.log_page_size = kContext[{0xc3, 5}],
                                      .page_offset = kContext[{0x54, 6}],
                                      .ring_on_umem = {0x2e0, 1},
                                      .ring_umem = {0x2c0, 32},
                                      .ring_offset = {0x280, 64},
                                      .record_on_umem = kContext[{0x06, 1}],
                                      .record_umem = kContext[{0x20, 32}],
                                      .record_address = kContext[{0x1c0, 64}]};
}  // namespace cq

// A receive memory pool, which is what an SRQ is made of.
namespace rmp {
enum Order : uint8_t { kLinked = 0, kCyclic = 1 };

inline constexpr Field kChangesLimit{0xbf, 1};
inline constexpr Field kContext{0x100, 0x780};
inline constexpr Field kQueue = kContext[{0x180, 0x600}];
inline constexpr Field kOrder = kQueue[{0x00, 4}];
inline constexpr Field kLimit = kQueue[{0x30, 16}];
inline constexpr Field kPd = kQueue[{0x48, 24}];
inline constexpr Field kLogStride = kQueue[{0x10c, 4}];
inline constexpr Field kLogSize = kQueue[{0x11b, 5}];
inline constexpr Placement kPlacement{.log_page_size = kQueue[{0x113, 5}],
                                      .page_offset = kQueue[{0x2b, 5}],
                                      .ring_on_umem = kQueue[{0x121, 1}],
                                      .ring_umem = kQueue[{0x160, 32}],
                                      .ring_offset = kQueue[{0x180, 64}],
                                      .record_on_umem = kQueue[{0x120, 1}],
                                      .record_umem = kQueue[{0x140, 32}],
                                      .record_address = kQueue[{0x80, 64}]};
}  // namespace rmp

namespace qp {
// kManagement is QP1, and kRegistration is the kernel's QP for changing mkeys.
enum Service : uint8_t { kRc = 0, kUc = 1, kUd = 2, kManagement = 8, kRegistration = 12 };
enum State : uint8_t { kReset = 0, kInit = 1, kRtr = 2, kRts = 3, kSendError = 4, kError = 6 };
enum Receives : uint8_t { kOwnQueue = 0, kFromRmp = 1, kNone = 3 };
// The bits of kOptions: what a transition changes beyond what it must.
enum Option : uint32_t {
    kSetsRead = 1 << 1,
    kSetsAtomic = 1 << 2,
    kSetsWrite = 1 << 3,
    kSetsPkey = 1 << 4,
    kSetsQkey = 1 << 5,
    kSetsRnrTimer = 1 << 6,
};

inline constexpr Field kOptions{0x80, 32};
inline constexpr Field kContext{0xc0, 0x740};
inline constexpr Field kState = kContext[{0x00, 4}];
inline constexpr Field kService = kContext[{0x08, 8}];
inline constexpr Field kSigned = kContext[{0x20, 1}];
inline constexpr Field kPd = kContext[{0x28, 24}];
inline constexpr Field kMtu = kContext[{0x40, 3}];
inline constexpr Field kLogMessageSize = kContext[{0x43, 5}];
inline constexpr Field kLogReceiveSlots = kContext[{0x49, 4}];
inline constexpr Field kLogReceiveSegments = kContext[{0x4d, 3}];
inline constexpr Field kNoSendQueue = kContext[{0x50, 1}];
inline constexpr Field kLogSendBlocks = kContext[{0x51, 4}];
inline constexpr Field kPage = kContext[{0x68, 24}];
inline constexpr Field kUserIndex = kContext[{0x88, 24}];
inline constexpr Field kRemoteQp = kContext[{0xa8, 24}];
inline constexpr Field kLogReadsSent = kContext[{0x388, 3}];
inline constexpr Field kRetries = kContext[{0x38d, 3}];
inline constexpr Field kRnrRetries = kContext[{0x390, 3}];
inline constexpr Field kSendPsn = kContext[{0x3c8, 24}];
inline constexpr Field kSendCq = kContext[{0x3e8, 24}];
inline constexpr Field kLogReadsServed = kContext[{0x488, 3}];
inline constexpr Field kServesReads = kContext[{0x490, 1}];
inline constexpr Field kServesWrites = kContext[{0x491, 1}];
inline constexpr Field kServesAtomics = kContext[{0x492, 1}];
inline constexpr Field kRnrTimer = kContext[{0x4a3, 5}];
inline constexpr Field kReceivePsn = kContext[{0x4a8, 24}];
inline constexpr Field kReceiveCq = kContext[{0x4e8, 24}];
inline constexpr Field kQkey = kContext[{0x540, 32}];
inline constexpr Field kReceives = kContext[{0x565, 3}];
inline constexpr Field kRmp = kContext[{0x568, 24}];

inline constexpr Field kPath = kContext[{0xc0, 0x160}];
inline constexpr Field kPkeyIndex = kPath[{0x10, 16}];
inline constexpr Field kRoute = kPath[{0x20, 0x108}];  // all from here to the port
inline constexpr Field kRemoteLid = kPath[{0x30, 16}];
inline constexpr Field kAckTimeout = kPath[{0x40, 5}];
inline constexpr Field kRemoteGid = kPath[{0x80, 128}];
inline constexpr Field kServiceLevel = kPath[{0x124, 4}];
inline constexpr Field kPort = kPath[{0x128, 8}];

inline constexpr Placement kPlacement{.log_page_size = kContext[{0xa3, 5}],
                                      .page_offset = kContext[{0x494, 6}],
                                      .ring_on_umem = {0x860, 1},
                                      .ring_umem = {0x840, 32},
                                      .ring_offset = {0x800, 64},
                                      .record_on_umem = kContext[{0x683, 1}],
                                      .record_umem = kContext[{0x720, 32}],
                                      .record_address = kContext[{0x500, 64}]};
}  // namespace qp

}  // namespace verbshare::sim::model
