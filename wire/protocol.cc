#include "wire/protocol.h"

#include <cstring>

namespace verbshare::wire {
namespace {

template <typename Message>
Result<Message> parse_header(std::span<const std::byte> bytes) {
    Message message;
    if (bytes.size() < sizeof message || bytes.size() > kMaxMessageSize) {
        return fail(EPROTO, "a message must have ", sizeof message, " to ", kMaxMessageSize,
                    " bytes")
            .with_fix("use libverbshare to open a lease");
    }
    memcpy(&message, bytes.data(), sizeof message);
    if (message.magic != kMagic) {
        return fail(EPROTO, "not a verbshare message").with_fix("use libverbshare to open a lease");
    }
    if (message.version != kVersion) {
        return fail(EPROTO, "protocol version ", message.version, " is not ", kVersion)
            .with_fix("use the node's library in /run/verbshare/lib");
    }
    return message;
}

Error wrong_fd_count(size_t received, size_t announced) {
    return fail(EPROTO, "the message announces ", announced, " fds and brings ", received);
}

}  // namespace

Reply refusal(const Error& error) {
    Reply reply{.error = error.code, .fix_size = static_cast<uint32_t>(error.fix_size)};
    const std::string_view text = error.message.view();
    memcpy(reply.message.data(), text.data(), std::min(text.size(), reply.message.size() - 1));
    return reply;
}

Result<Request> parse_request(std::span<const std::byte> bytes, size_t fd_count) {
    auto request = parse_header<Request>(bytes);
    if (!request) return request;
    const bool hands_back = request->kind == RequestKind::kHandBack;
    if (request->kind == RequestKind::kChangePage) {
        if (bytes.size() < sizeof(ChangePageRequest))
            return fail(EPROTO, "the request names no page");
    } else if (!hands_back && request->kind != RequestKind::kOpen) {
        return fail(EPROTO, "unknown request ", static_cast<uint16_t>(request->kind))
            .with_fix("use the node's library in /run/verbshare/lib");
    }
    if (request->grant_count == 0 || request->grant_count > kMaxGrants) {
        return fail(EPROTO, "a request presents 1 to ", kMaxGrants, " grants, not ",
                    request->grant_count);
    }
    if (request->device_count > (hands_back ? kMaxDevices : 0)) {
        return fail(EPROTO, "this request cannot bring ", request->device_count, " devices");
    }
    const size_t announced =
        request->grant_count + fds_per_device(request->flags) * request->device_count;
    if (fd_count != announced) return wrong_fd_count(fd_count, announced);
    return request;
}

PageToChange page_to_change(std::span<const std::byte> bytes) {
    ChangePageRequest message;
    memcpy(&message, bytes.data(), sizeof message);
    return message.page;
}

Result<Reply> parse_reply(std::span<const std::byte> bytes, size_t fd_count) {
    auto reply = parse_header<Reply>(bytes);
    if (!reply) return reply;
    reply->message.back() = '\0';
    if (reply->error > 0) {
        Error refused = fail(reply->error, reply->message.data());
        if (size_t{reply->fix_size} + 2 <= refused.message.view().size())
            refused.fix_size = reply->fix_size;
        return refused;
    }
    if (reply->error < 0 || reply->device_count > kMaxDevices) {
        return fail(EPROTO, "the agent's reply is malformed");
    }
    const size_t announced = fds_per_device(reply->flags) * reply->device_count;
    if (fd_count != announced) return wrong_fd_count(fd_count, announced);
    return reply;
}

}  // namespace verbshare::wire
