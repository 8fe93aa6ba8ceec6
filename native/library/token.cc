#include "native/library/token.h"

#include <bit>

namespace verbshare::library {
namespace {

// FNV-1a.
uint64_t checksum_of(const verbshare_token& token) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const uint8_t byte : std::span(token.bytes, offsetof(TokenFields, checksum))) {
        hash = (hash ^ byte) * 0x100000001b3;
    }
    return hash;
}

const char* name_of(TokenKind kind) {
    switch (kind) {
        case TokenKind::kMr:
            return "an MR";
        case TokenKind::kBuffer:
            return "a buffer";
        case TokenKind::kVar:
            return "a VAR";
    }
    return "an unknown object";
}

}  // namespace

verbshare_token encode_token(TokenFields fields) {
    fields.checksum = checksum_of(std::bit_cast<verbshare_token>(fields));
    return std::bit_cast<verbshare_token>(fields);
}

Result<RedeemedToken> redeem_token(verbshare_lease& owner, const verbshare_token& token,
                                   TokenKind kind) {
    if (auto own = owner.check_process(); !own) return own.error();
    const auto fields = std::bit_cast<TokenFields>(token);
    if (fields.magic != TokenFields().magic || fields.checksum != checksum_of(token)) {
        return fail(EINVAL, "this is not a token, or it is damaged")
            .with_fix("send all its ", sizeof token, " bytes unchanged");
    }
    if (fields.version != TokenFields().version) {
        return fail(EINVAL, "the token is of version ", fields.version)
            .with_fix("use the exporter's release of libverbshare");
    }
    if (fields.kind != kind) {
        return fail(EINVAL, "the token is for ", name_of(fields.kind), ", not ", name_of(kind));
    }
    for (const auto& device : owner.devices()) {
        if (device->held.header().lease_id != fields.lease_id) continue;
        if (auto alive = device->held.check(); !alive) return alive.error();
        return RedeemedToken{fields, device.get()};
    }
    return fail(ESTALE,
                "the token is from another lease: another container's, or one that has "
                "ended")
        .with_fix("export the object again in this container");
}

}  // namespace verbshare::library
