#include "sim/model/responder.h"

#include <cstring>

namespace verbshare::sim::model {
namespace {

SharedQueue* rmp_of(Endpoint end) {
    const auto found = end.qp.rmp ? end.nic.rmps.find(*end.qp.rmp) : end.nic.rmps.end();
    return found == end.nic.rmps.end() ? nullptr : &found->second;
}

ReceiveQueue& receives_of(Endpoint end) {
    SharedQueue* shared = rmp_of(end);
    return shared != nullptr ? shared->receives : end.qp.receives;
}

// An RMP's limit gives one event, and must then be set again.
ReceiveQueue::Request take_receive(Endpoint end) {
    ReceiveQueue::Request request = receives_of(end).take();
    SharedQueue* shared = rmp_of(end);
    const uint32_t limit = shared != nullptr ? get(shared->context, rmp::kLimit) : 0;
    if (limit > 0 && shared->receives.pending() < limit) {
        set(shared->context, rmp::kLimit, 0);
        end.nic.host.report({Event::kRmpLimit, end.qp.rmp.value_or(0)});
    }
    return request;
}

void fail_receive(Endpoint end, uint16_t index, Syndrome syndrome) {
    end.qp.state = qp::kError;
    end.complete(qp::kReceiveCq,
                 {.kind = Completion::kReceiveFailed, .syndrome = syndrome, .index = index});
}

// For a request that no receive request stands for. Only a reliable QP takes that as an error.
Syndrome reject(Endpoint end, Syndrome syndrome) {
    if (end.qp.service != qp::kRc) return syndrome;
    end.qp.state = qp::kError;
    end.nic.host.report(
        {syndrome == Syndrome::kRemoteAccess ? Event::kAccessError : Event::kInvalidRequest,
         end.qp.number});
    return syndrome;
}

void finish_receive(Endpoint end, uint16_t index, const Message& message, size_t length) {
    constexpr uint32_t kDefaultPkey = 0xffff;
    const SendRequest& request = message.request;
    Completion completion{.kind = Completion::kReceivedImmediate,
                          .index = index,
                          .length = static_cast<uint32_t>(length),
                          .immediate = request.immediate,
                          .solicited = request.solicited,
                          .sender = message.sender};
    if (request.is_write()) completion.kind = Completion::kReceivedWrite;
    if (request.operation == Operation::kSendWithInvalidate) {
        completion.kind = Completion::kReceivedInvalidate;
    }
    if (request.operation == Operation::kSend) {
        completion.kind = Completion::kReceived;
        completion.immediate = end.qp.service == qp::kManagement ? kDefaultPkey : 0;
    }
    end.complete(qp::kReceiveCq, completion);
}

// A datagram's buffer starts with room for a network header, whether or not one came.
Syndrome serve_send(Endpoint end, Message& message) {
    const ReceiveQueue::Request receive = take_receive(end);
    const Pieces pieces(receive.segments);
    const size_t start = end.qp.is_datagram() ? NetworkHeader::kSize : 0;
    if (!pieces.sound() || pieces.length() < start + message.data.size()) {
        fail_receive(end, receive.index, Syndrome::kLocalLength);
        return Syndrome::kRemoteInvalidRequest;
    }
    const auto scatter = [&](size_t offset, std::span<uint8_t> data) {
        return pieces.copy(end.nic.keys, {receives_of(end).pd, end.qp.number}, Access::kLocalWrite,
                           offset, data);
    };
    const SendRequest& request = message.request;
    if ((message.header && !scatter(0, message.header->bytes)) || !scatter(start, message.data) ||
        (request.operation == Operation::kSendWithInvalidate &&
         !end.nic.keys.invalidate(end.qp.key_user(), request.immediate))) {
        fail_receive(end, receive.index, Syndrome::kLocalProtection);
        return Syndrome::kRemoteOperation;
    }
    finish_receive(end, receive.index, message, start + message.data.size());
    return Syndrome::kSuccess;
}

bool copy_remote(Endpoint end, const SendRequest& request, Access access, std::span<uint8_t> data) {
    return end.nic.keys.copy(end.qp.key_user(), access, request.remote_key, request.remote_address,
                             data);
}

Syndrome serve_rdma(Endpoint end, Message& message) {
    const SendRequest& request = message.request;
    const bool write = request.is_write();
    if (!is_set(end.qp.context, write ? qp::kServesWrites : qp::kServesReads)) {
        return reject(end, Syndrome::kRemoteInvalidRequest);
    }
    if (!copy_remote(end, request, write ? Access::kRemoteWrite : Access::kRemoteRead,
                     message.data)) {
        return reject(end, Syndrome::kRemoteAccess);
    }
    if (request.needs_receive()) {
        finish_receive(end, take_receive(end).index, message, message.data.size());
    }
    return Syndrome::kSuccess;
}

// It is atomic towards other requests, and not towards the CPU. The word has the host's byte order.
Syndrome serve_atomic(Endpoint end, Message& message) {
    const SendRequest& request = message.request;
    uint64_t value = 0;
    if (!is_set(end.qp.context, qp::kServesAtomics) || request.remote_address % sizeof value != 0) {
        return reject(end, Syndrome::kRemoteInvalidRequest);
    }
    if (!copy_remote(end, request, Access::kAtomicRead, message.data)) {
        return reject(end, Syndrome::kRemoteAccess);
    }
    memcpy(&value, message.data.data(), sizeof value);
    const bool add = request.operation == Operation::kFetchAndAdd;
    if (!add && value != request.expected) return Syndrome::kSuccess;
    value = request.operand + (add ? value : 0);
    return copy_remote(end, request, Access::kAtomicWrite,
                       {reinterpret_cast<uint8_t*>(&value), sizeof value})
               ? Syndrome::kSuccess
               : reject(end, Syndrome::kRemoteAccess);
}

}  // namespace

void Endpoint::complete(Field cq, Completion completion) const {
    completion.qp = qp.number;
    completion.user_index = get(qp.context, qp::kUserIndex);
    const auto found = nic.cqs.find(get(qp.context, cq));
    if (found != nic.cqs.end() && !found->second.add(completion)) {
        nic.host.report({Event::kCqOverrun, found->first});
    }
}

bool Endpoint::has_receive() const {
    return receives_of(*this).pending() > 0;
}

Syndrome respond(Endpoint end, Message& message) {
    const SendRequest& request = message.request;
    if (request.needs_receive() && !end.has_receive()) return Syndrome::kReceiverNotReady;
    const auto serve = request.is_send()     ? serve_send
                       : request.is_atomic() ? serve_atomic
                                             : serve_rdma;
    const Syndrome syndrome = serve(end, message);
    if (syndrome == Syndrome::kSuccess) end.nic.bytes_served += message.data.size();
    return syndrome;
}

// An RMP's requests stay for its other QPs.
bool flush_receives(Endpoint end) {
    if (end.qp.rmp) {
        if (end.qp.drained) return false;
        end.qp.drained = true;
        end.nic.host.report({Event::kLastReceive, end.qp.number});
        return true;
    }
    const uint32_t count = end.qp.receives.pending();
    for (uint32_t i = 0; i < count; ++i) {
        fail_receive(end, end.qp.receives.take().index, Syndrome::kFlushed);
    }
    return count > 0;
}

}  // namespace verbshare::sim::model
