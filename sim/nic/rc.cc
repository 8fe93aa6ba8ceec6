// The data path. Each work request runs in one step, from the requester to the responder and back.

#include "sim/nic/rc.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "sim/nic/capabilities.h"
#include "sim/nic/queues.h"

namespace verbshare::sim {
namespace {

using namespace std::chrono_literals;

constexpr size_t kSegment = QueuePair::kSegment;
constexpr size_t kSendCounter = 1;
constexpr uint32_t kEndOfListKey = 0x100;
// So that one busy QP holds up neither the others nor system calls.
constexpr int kRequestsPerTurn = 32;

enum Opcode : uint8_t {
    kNop = 0x00,
    kWrite = 0x08,
    kWriteWithImmediate = 0x09,
    kSend = 0x0a,
    kSendWithImmediate = 0x0b,
    kRead = 0x10,
};

// A data segment: a range under a key, or inline bytes.
struct Piece {
    uint32_t length;
    uint32_t key;
    uint64_t address;
    const uint8_t* inline_data;
};

struct Pieces {
    std::vector<Piece> list;
    uint64_t length = 0;  // UINT64_MAX if inline data runs past the end
};

Pieces parse_pieces(std::span<const uint8_t> bytes) {
    constexpr size_t kInlineHeader = 4;
    Pieces pieces;
    while (bytes.size() >= kSegment) {
        Piece piece{static_cast<uint32_t>(get(bytes, {1, 31})),
                    static_cast<uint32_t>(get(bytes, {32, 32})), get(bytes, {64, 64})};
        size_t size = kSegment;
        if (get(bytes, {0, 1}) != 0) {
            piece.inline_data = &bytes[kInlineHeader];
            size = (kInlineHeader + piece.length + kSegment - 1) / kSegment * kSegment;
            if (size > bytes.size()) return {{}, UINT64_MAX};
        } else if (piece.key == kEndOfListKey && piece.length == 0) {
            break;
        }
        pieces.list.push_back(piece);
        pieces.length += piece.length;
        bytes = bytes.subspan(size);
    }
    return pieces;
}

// Gathers or scatters a message, which the pieces must have room for.
bool copy_pieces(const QueuePair& qp, const Pieces& pieces, Access access, Bytes& message) {
    size_t done = 0;
    for (const Piece& piece : pieces.list) {
        const size_t size = std::min<size_t>(piece.length, message.size() - done);
        if (size == 0) continue;
        if (piece.inline_data != nullptr) {
            if (access != kLocalRead) return false;
            memcpy(&message[done], piece.inline_data, size);
        } else if (!qp.device->copy(qp.pd, access, piece.key, piece.address, &message[done],
                                    size)) {
            return false;
        }
        done += size;
    }
    return true;
}

struct SendRequest {
    explicit SendRequest(std::span<const uint8_t> bytes)
        : opcode(static_cast<Opcode>(bytes[3])),
          solicited((bytes[11] & 2) != 0),
          signaled((bytes[11] & 8) != 0),
          immediate(get(bytes, {96, 32})),
          remote_address(get(bytes, {128, 64})),
          remote_key(get(bytes, {192, 32})),
          pieces(
              parse_pieces(bytes.subspan(std::min(bytes.size(), (is_rdma() ? 2 : 1) * kSegment)))) {
    }

    bool is_rdma() const {
        return opcode == kWrite || opcode == kWriteWithImmediate || opcode == kRead;
    }
    bool needs_receive() const {
        return opcode == kSend || opcode == kSendWithImmediate || opcode == kWriteWithImmediate;
    }

    Opcode opcode;
    bool solicited;
    bool signaled;
    uint32_t immediate;
    uint64_t remote_address;
    uint32_t remote_key;
    Pieces pieces;
};

// The responder. Its functions return what the requester is told.

void finish_receive(QueuePair& qp, Completion completion) {
    completion.index = qp.progress.received++;
    qp.receive_cq->add(qp, completion);
}

void fail_receive(QueuePair& qp, Syndrome syndrome) {
    qp.state = QpState::kError;
    finish_receive(qp, {Completion::kReceiveFailed, syndrome});
}

Syndrome serve_send(QueuePair& qp, Bytes& message) {
    const Bytes request = qp.next_receive();
    const Pieces pieces = parse_pieces(request);
    if (pieces.length < message.size() || pieces.length == UINT64_MAX) {
        fail_receive(qp, Syndrome::kLocalLength);
        return Syndrome::kRemoteInvalidRequest;
    }
    if (!copy_pieces(qp, pieces, kLocalWrite, message)) {
        fail_receive(qp, Syndrome::kLocalProtection);
        return Syndrome::kRemoteOperation;
    }
    return Syndrome::kSuccess;
}

Syndrome serve_rdma(QueuePair& qp, const SendRequest& request, Bytes& message) {
    const Access access = request.opcode == kRead ? kRemoteRead : kRemoteWrite;
    const bool enabled = (qp.attributes.qp_access_flags & access) != 0;
    if (enabled && qp.device->copy(qp.pd, access, request.remote_key, request.remote_address,
                                   message.data(), message.size())) {
        return Syndrome::kSuccess;
    }
    qp.state = QpState::kError;
    qp.on_error(enabled ? Event::kQpAccessError : Event::kQpRequestError);
    return enabled ? Syndrome::kRemoteAccess : Syndrome::kRemoteInvalidRequest;
}

Syndrome respond(QueuePair& qp, const SendRequest& request, Bytes& message) {
    if (request.needs_receive() && qp.pending_receives() == 0) return Syndrome::kReceiverNotReady;
    const Syndrome syndrome =
        request.is_rdma() ? serve_rdma(qp, request, message) : serve_send(qp, message);
    if (syndrome != Syndrome::kSuccess || !request.needs_receive()) return syndrome;

    Completion completion{.kind = Completion::kReceived,
                          .length = static_cast<uint32_t>(message.size()),
                          .solicited = request.solicited};
    if (request.opcode != kSend) {
        completion.kind =
            request.is_rdma() ? Completion::kReceivedWrite : Completion::kReceivedImmediate;
        completion.immediate = request.immediate;
    }
    finish_receive(qp, completion);
    return syndrome;
}

// The fabric.

bool is_addressed(const Device& device, const QueuePair& from) {
    const ib_uverbs_qp_dest& path = from.attributes.dest;
    if (!device.binding.port_up || device.spec.ethernet != from.device->spec.ethernet) return false;
    if (!device.spec.ethernet) return path.dlid == device.spec.lid();
    return std::ranges::any_of(device.spec.gids, [&](const Gid& gid) {
        return !gid.empty() && std::ranges::equal(gid.bytes, path.dgid);
    });
}

// The QP that is connected to this one and can answer, if there is one.
QueuePair* peer_of(const Fabric& fabric, const QueuePair& qp) {
    for (Device* device : fabric) {
        const auto found = device->qps.find(qp.attributes.dest_qp_num);
        if (found == device->qps.end() || !is_addressed(*device, qp)) continue;
        QueuePair& peer = *found->second;
        if (peer.attributes.dest_qp_num == qp.number && is_addressed(*qp.device, peer) &&
            (peer.state == QpState::kRtr || peer.state == QpState::kRts)) {
            return &peer;
        }
    }
    return nullptr;
}

// The requester.

Syndrome attempt(const QueuePair& qp, QueuePair* peer, const SendRequest& request) {
    if (qp.state == QpState::kError) return Syndrome::kFlushed;
    if (request.opcode == kNop) return Syndrome::kSuccess;
    if (!request.is_rdma() && !request.needs_receive()) return Syndrome::kLocalOperation;
    if (request.pieces.length > 1U << kLogMaxMessage) return Syndrome::kLocalLength;
    Bytes message(request.pieces.length);
    const bool read = request.opcode == kRead;
    if (!read && !copy_pieces(qp, request.pieces, kLocalRead, message)) {
        return Syndrome::kLocalProtection;
    }
    const Syndrome syndrome = peer ? respond(*peer, request, message) : Syndrome::kNoAnswer;
    if (syndrome == Syndrome::kSuccess && read &&
        !copy_pieces(qp, request.pieces, kLocalWrite, message)) {
        return Syndrome::kLocalProtection;
    }
    return syndrome;
}

// For how long a request is retried before it ends with this syndrome.
std::chrono::nanoseconds patience(const QueuePair& qp, const QueuePair* peer, Syndrome syndrome) {
    constexpr auto kForever = std::chrono::nanoseconds::max();
    const QpAttributes& own = qp.attributes;
    if (syndrome == Syndrome::kNoAnswer) {
        const int timeout = own.timeout & 31;
        return timeout == 0 ? kForever : 4096ns * (int64_t{own.retry_cnt + 1} << timeout);
    }
    if (syndrome == Syndrome::kReceiverNotReady) {
        // The receiver's timer doubles with every second code, and code 0 is the longest.
        const int code = peer->attributes.min_rnr_timer & 31;
        return own.rnr_retry == 7
                   ? kForever
                   : 10000ns * (int64_t{own.rnr_retry} << (code == 0 ? 32 : code) / 2);
    }
    return 0ns;
}

// False if the request has to be tried again.
bool run_send(const Fabric& fabric, QueuePair& qp) {
    QueuePair::Progress& progress = qp.progress;
    const Bytes bytes = qp.next_send();
    if (bytes.empty()) {
        progress.sent = progress.posted;
        return false;
    }
    const SendRequest request(bytes);
    QueuePair* peer = peer_of(fabric, qp);
    const Syndrome syndrome = attempt(qp, peer, request);
    const auto now = std::chrono::steady_clock::now();
    const auto since = progress.retrying_since.value_or(now);
    progress.retrying_since = since;
    if (now - since < patience(qp, peer, syndrome)) return false;

    const bool failed = syndrome != Syndrome::kSuccess;
    if (failed) qp.state = QpState::kError;
    if (failed || request.signaled) {
        qp.send_cq->add(
            qp, {failed ? Completion::kSendFailed : Completion::kSent, syndrome, request.opcode,
                 progress.sent, static_cast<uint32_t>(request.pieces.length)});
    }
    progress.retrying_since.reset();
    progress.sent += (bytes.size() + QueuePair::kBlock - 1) / QueuePair::kBlock;
    return true;
}

bool run_qp(const Fabric& fabric, QueuePair& qp) {
    if (qp.state != QpState::kRts && qp.state != QpState::kError) return false;
    if (std::exchange(qp.progress.rung, false)) qp.progress.posted = qp.record.read(kSendCounter);
    const uint32_t flushed = qp.state == QpState::kError ? qp.pending_receives() : 0;
    for (uint32_t i = 0; i < flushed; ++i) {
        fail_receive(qp, Syndrome::kFlushed);
    }
    int sent = 0;
    while (sent < kRequestsPerTurn && qp.pending_blocks() > 0 && run_send(fabric, qp)) {
        ++sent;
    }
    return flushed > 0 || sent > 0;
}

// A doorbell wakes every queue on its page, and none on another.
void answer_doorbells(Device& device, Bar& bar) {
    std::set<uint32_t> rung;
    for (const auto& [number, qp] : device.qps) {
        if (bar.take_send_doorbell(qp->page)) rung.insert(qp->page);
    }
    for (const auto& [number, qp] : device.qps) {
        // Just after a reset, the record still holds the old count.
        if (rung.contains(qp->page) && qp->state != QpState::kReset) qp->progress.rung = true;
    }
    rung.clear();
    for (const auto& [number, cq] : device.cqs) {
        if (bar.take_cq_doorbell(cq->page)) rung.insert(cq->page);
    }
    for (const auto& [number, cq] : device.cqs) {
        if (rung.contains(cq->page)) cq->read_arming();
    }
}

}  // namespace

bool has_active_qps(const Fabric& fabric) {
    return std::ranges::any_of(fabric, [](const Device* device) {
        return std::ranges::any_of(
            device->qps, [](const auto& entry) { return entry.second->state >= QpState::kRtr; });
    });
}

bool run_queues(const Fabric& fabric) {
    bool worked = false;
    for (Device* device : fabric) {
        if (device->bar) answer_doorbells(*device, *device->bar);
        for (const auto& [number, qp] : device->qps) {
            worked |= run_qp(fabric, *qp);
        }
    }
    for (Device* device : fabric) {
        for (const auto& [number, cq] : device->cqs) {
            worked |= cq->notify();
        }
    }
    return worked;
}

}  // namespace verbshare::sim
