#pragma once

#include <verbshare.h>

#include "native/library/lease.h"

namespace verbshare::library {

enum class TokenKind : uint16_t { kMr = 1, kBuffer = 2, kVar = 3 };

// The bytes of a verbshare_token. The layout is released, since the processes of one container may
// use different releases. A kind leaves the fields that it has no use for zero.
struct TokenFields {
    uint32_t magic = 0x4b545356;  // "VSTK"
    uint16_t version = 1;
    TokenKind kind{};
    uint64_t lease_id = 0;
    uint64_t serial = 0;  // of the export: see exports.h
    uint64_t iova = 0;
    uint64_t length = 0;
    uint32_t handle = 0;  // an MR's handle, a buffer's umem id or a VAR's index
    uint32_t lkey = 0;
    uint32_t rkey = 0;
    uint32_t flags = 0;
    int32_t pid = 0;  // with `fd`, where a buffer's memfd can be opened
    int32_t fd = 0;
    uint64_t file_device = 0;
    uint64_t file_inode = 0;
    uint64_t reserved = 0;
    uint64_t checksum = 0;  // finds a torn or garbled token; it is no defence against forgery
};
static_assert(sizeof(TokenFields) == sizeof(verbshare_token));

verbshare_token encode_token(TokenFields fields);

struct RedeemedToken {
    TokenFields fields;
    Device* device;
};
// EINVAL unless `token` is a whole token of that kind. ESTALE if it is another lease's.
Result<RedeemedToken> redeem_token(verbshare_lease& owner, const verbshare_token& token,
                                   TokenKind kind);

}  // namespace verbshare::library
