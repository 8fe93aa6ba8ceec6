// Finds the work that was posted, and runs each request in one step: to the responder and back.

#include <algorithm>
#include <atomic>
#include <utility>

#include "sim/model/capabilities.h"
#include "sim/model/responder.h"

namespace verbshare::sim::model {
namespace {

using namespace std::chrono_literals;
using Fabric = std::span<Nic* const>;

// So that one busy QP holds up neither the others nor commands.
constexpr int kRequestsPerTurn = 32;
constexpr uint32_t kManagementQp = 1;
constexpr uint32_t kMulticastQp = 0xffffff;

bool is_connected_to(Endpoint from, Endpoint to) {
    return get(from.qp.context, qp::kRemoteQp) == to.qp.number &&
           Route::of_connection(from.qp.context).leads(from.nic.port, to.nic.port);
}

// The QP that is connected to this one and can answer, if there is one.
std::optional<Endpoint> peer_of(Fabric fabric, Endpoint end) {
    if (end.qp.service > qp::kUc) return std::nullopt;
    const uint32_t number = get(end.qp.context, qp::kRemoteQp);
    for (Nic* nic : fabric) {
        const auto found = nic->qps.find(number);
        if (found == nic->qps.end()) continue;
        const Endpoint peer{*nic, found->second};
        if (peer.qp.service == end.qp.service && peer.qp.can_receive() &&
            is_connected_to(end, peer) && is_connected_to(peer, end)) {
            return peer;
        }
    }
    return std::nullopt;
}

// The QPs of one NIC that a datagram is addressed to.
std::vector<QueuePair*> addressees(const Port& from, const SendRequest& request, Nic& nic) {
    const bool multicast = request.remote_qp == kMulticastQp;
    if (multicast ? !linked(from, nic.port) : !request.route.leads(from, nic.port)) return {};
    if (!multicast && request.remote_qp != kManagementQp) {
        const auto found = nic.qps.find(request.remote_qp);
        if (found == nic.qps.end()) return {};
        return {&found->second};
    }
    std::vector<QueuePair*> chosen;
    for (auto& [number, pair] : nic.qps) {
        if (multicast ? pair.groups.contains(request.route.gid) : pair.service == qp::kManagement) {
            chosen.push_back(&pair);
        }
    }
    return chosen;
}

// A datagram that nothing takes is lost, and its sender is not told.
void send_datagram(Fabric fabric, Endpoint end, Message& message) {
    constexpr uint32_t kUseOwnQkey = 1U << 31;
    const SendRequest& request = message.request;
    const Port& port = end.nic.port;
    const uint32_t qkey =
        (request.qkey & kUseOwnQkey) != 0 ? get(end.qp.context, qp::kQkey) : request.qkey;
    const auto header = header_for(port, request.route, message.data.size(),
                                   request.operation == Operation::kSendWithImmediate);
    message.header = header;
    message.sender = {port.lid, end.qp.service == qp::kManagement ? kManagementQp : end.qp.number,
                      request.route.service_level, header.has_value()};
    if (header && port.ethernet) message.sender.level_or_header = header->kind;
    for (Nic* nic : fabric) {
        for (QueuePair* pair : addressees(port, request, *nic)) {
            if (pair->is_datagram() && pair->can_receive() &&
                get(pair->context, qp::kQkey) == qkey) {
                respond({*nic, *pair}, message);
            }
        }
    }
}

bool has_valid_length(const QueuePair& pair, const SendRequest& request) {
    const uint64_t length = request.pieces.length();
    if (request.is_atomic() && length != sizeof(uint64_t)) return false;
    return request.pieces.sound() &&
           length <= (pair.is_datagram() ? kMaxDatagram : 1U << kLogMaxMessage);
}

Syndrome transfer(Fabric fabric, Endpoint end, const std::optional<Endpoint>& peer,
                  const SendRequest& request) {
    Message message{request, Bytes(request.pieces.length())};
    const auto copy = [&](Access access) {
        return request.pieces.copy(end.nic.keys, end.qp.key_user(), access, 0, message.data);
    };
    if (!request.fetches() && !copy(Access::kLocalRead)) return Syndrome::kLocalProtection;
    if (end.qp.is_datagram()) {
        send_datagram(fabric, end, message);
        return Syndrome::kSuccess;
    }
    message.sender = {end.nic.port.lid, end.qp.number,
                      Route::of_connection(end.qp.context).service_level};
    const Syndrome syndrome = peer ? respond(*peer, message) : Syndrome::kNoAnswer;
    if (end.qp.service == qp::kUc) return Syndrome::kSuccess;
    if (syndrome == Syndrome::kSuccess && request.fetches() && !copy(Access::kLocalWrite)) {
        return Syndrome::kLocalProtection;
    }
    return syndrome;
}

Syndrome attempt(Fabric fabric, Endpoint end, const std::optional<Endpoint>& peer,
                 const SendRequest& request) {
    if (end.qp.state != qp::kRts) return Syndrome::kFlushed;
    if (!request.suits(end.qp.service)) return Syndrome::kLocalOperation;
    if (request.operation == Operation::kNop) return Syndrome::kSuccess;
    if (request.operation == Operation::kUmr) {
        return end.nic.keys.reconfigure(end.qp.key_user(), end.qp.service == qp::kRegistration,
                                        request.immediate, request.body)
                   ? Syndrome::kSuccess
                   : Syndrome::kBindFailed;
    }
    if (!has_valid_length(end.qp, request)) return Syndrome::kLocalLength;
    // A retry that is bound to fail need not gather the data again.
    if (end.qp.sends.retrying_since) {
        if (!peer) return Syndrome::kNoAnswer;
        if (request.needs_receive() && !peer->has_receive()) return Syndrome::kReceiverNotReady;
    }
    return transfer(fabric, end, peer, request);
}

// For how long a request is retried before it ends with this syndrome.
std::chrono::nanoseconds patience(const QueuePair& pair, const std::optional<Endpoint>& peer,
                                  Syndrome syndrome) {
    constexpr auto kForever = std::chrono::nanoseconds::max();
    if (syndrome == Syndrome::kNoAnswer) {
        const uint64_t timeout = get(pair.context, qp::kAckTimeout);
        return timeout == 0 ? kForever
                            : 4096ns * static_cast<int64_t>((get(pair.context, qp::kRetries) + 1)
                                                            << timeout);
    }
    if (syndrome == Syndrome::kReceiverNotReady && peer) {
        // The receiver's timer doubles with every second code, and code 0 is the longest.
        const uint64_t code = get(peer->qp.context, qp::kRnrTimer);
        const auto retries = static_cast<int64_t>(get(pair.context, qp::kRnrRetries));
        return retries == 7 ? kForever : 10000ns * (retries << (code == 0 ? 32 : code) / 2);
    }
    return 0ns;
}

// False if the request has to be tried again.
bool run_send(Fabric fabric, Endpoint end) {
    SendQueue& queue = end.qp.sends;
    const Bytes bytes = queue.peek();
    if (bytes.empty()) {
        queue.sent = queue.posted;
        return false;
    }
    const SendRequest request(bytes, end.qp.is_datagram());
    const std::optional<Endpoint> peer = peer_of(fabric, end);
    const Syndrome syndrome = attempt(fabric, end, peer, request);
    const auto now = std::chrono::steady_clock::now();
    const auto since = queue.retrying_since.value_or(now);
    queue.retrying_since = since;
    if (now - since < patience(end.qp, peer, syndrome)) return false;

    const bool failed = syndrome != Syndrome::kSuccess;
    if (failed && end.qp.state == qp::kRts) {
        // An unreliable QP goes on receiving.
        const bool unreliable = end.qp.service == qp::kUc || end.qp.is_datagram();
        end.qp.state = unreliable ? qp::kSendError : qp::kError;
    }
    if (failed || request.signaled) {
        end.complete(qp::kSendCq, {failed ? Completion::kSendFailed : Completion::kSent, syndrome,
                                   request.operation, queue.sent,
                                   static_cast<uint32_t>(request.pieces.length())});
    }
    queue.retrying_since.reset();
    queue.sent += (bytes.size() + kBlock - 1) / kBlock;
    return true;
}

bool run_qp(Fabric fabric, Endpoint end) {
    if (end.qp.state < qp::kRts) return false;
    if (std::exchange(end.qp.sends.rung, false)) end.qp.sends.read_record();
    int sent = 0;
    while (sent < kRequestsPerTurn && end.qp.sends.pending() && run_send(fabric, end)) {
        ++sent;
    }
    return (end.qp.state == qp::kError && flush_receives(end)) || sent > 0;
}

// A doorbell holds its queue's number, so it is never 0.
bool take_doorbell(uint8_t* at) {
    const std::atomic_ref word(*reinterpret_cast<uint64_t*>(at));
    return word.load() != 0 && word.exchange(0) != 0;
}

// The registers are plain memory, where one doorbell can hide another. So a doorbell only tells
// every queue on its page to read its record, which the program wrote first.
void answer_doorbells(Nic& nic) {
    constexpr size_t kCqRegister = 0x20;
    // The second half of a page is BlueFlame buffers, with or without BlueFlame.
    constexpr size_t kBlueFlameBuffer = 0x100;
    std::map<uint32_t, bool> rung;
    for (auto& [number, pair] : nic.qps) {
        const auto [page, first] = rung.try_emplace(pair.page, false);
        for (size_t at = kPageSize / 2; first && at < kPageSize; at += kBlueFlameBuffer) {
            page->second |= take_doorbell(nic.host.doorbell_page(pair.page) + at);
        }
        // Just after a reset, the record still holds the old count.
        if (page->second && pair.state != qp::kReset) pair.sends.rung = true;
    }
    rung.clear();
    for (auto& [number, queue] : nic.cqs) {
        const auto [page, first] = rung.try_emplace(queue.page, false);
        if (first) page->second = take_doorbell(nic.host.doorbell_page(queue.page) + kCqRegister);
        if (page->second) queue.read_arming();
    }
}

}  // namespace

bool run_queues(Fabric fabric) {
    bool worked = false;
    for (Nic* nic : fabric) {
        answer_doorbells(*nic);
        for (auto& [number, pair] : nic->qps) {
            worked |= run_qp(fabric, {*nic, pair});
        }
    }
    for (Nic* nic : fabric) {
        for (auto& [number, queue] : nic->cqs) {
            if (!queue.take_event()) continue;
            nic->host.report({Event::kCompletion, number});
            worked = true;
        }
    }
    return worked;
}

}  // namespace verbshare::sim::model
