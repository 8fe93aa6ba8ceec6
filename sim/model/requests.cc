#include "sim/model/requests.h"

#include <algorithm>

namespace verbshare::sim::model {

Pieces::Pieces(View segments) {
    constexpr uint32_t kEndOfListKey = 0x100;
    constexpr size_t kInlineHeader = 4;
    while (segments.size() >= kSegment) {
        Piece piece{static_cast<uint32_t>(get(segments, {1, 31})),
                    static_cast<uint32_t>(get(segments, {32, 32})), get(segments, {64, 64})};
        size_t size = kSegment;
        if (is_set(segments, {0, 1})) {
            piece.inline_data = &segments[kInlineHeader];
            size = (kInlineHeader + piece.length + kSegment - 1) / kSegment * kSegment;
            sound_ = size <= segments.size();
            if (!sound_) return;
        } else if (piece.key == kEndOfListKey) {
            return;
        }
        list_.push_back(piece);
        length_ += piece.length;
        segments = segments.subspan(size);
    }
}

bool Pieces::copy(const Keys& keys, KeyUser user, Access access, uint64_t offset,
                  std::span<uint8_t> data) const {
    for (const Piece& piece : list_) {
        const uint64_t skipped = std::min<uint64_t>(offset, piece.length);
        const auto part = data.first(std::min<uint64_t>(piece.length - skipped, data.size()));
        offset -= skipped;
        data = data.subspan(part.size());
        if (piece.inline_data == nullptr) {
            if (!keys.copy(user, access, piece.key, piece.address + skipped, part)) return false;
        } else {
            if (access != Access::kLocalRead) return false;
            std::copy_n(piece.inline_data + skipped, part.size(), part.begin());
        }
    }
    return true;
}

SendRequest::SendRequest(View bytes, bool datagram)
    : operation(static_cast<Operation>(bytes[3])),
      solicited((bytes[11] & 2) != 0),
      signaled((bytes[11] & 8) != 0),
      immediate(get(bytes, bytes_at(12, 4))),
      body(after(bytes, kSegment)) {
    View rest = body;
    const auto take = [&rest](size_t segments) {
        const View taken = rest.first(std::min(rest.size(), segments * kSegment));
        rest = rest.subspan(taken.size());
        return taken;
    };
    if (is_write() || fetches()) {
        const View remote = take(1);
        remote_address = get(remote, bytes_at(0, 8));
        remote_key = get(remote, bytes_at(8, 4));
    } else if (!is_send()) {
        return;
    }
    if (is_atomic()) {
        const View operands = take(1);
        operand = get(operands, bytes_at(0, 8));
        expected = get(operands, bytes_at(8, 8));
    }
    if (datagram) {
        constexpr Field kExtended{64, 1};
        const View vector = take(is_set(rest, kExtended) ? 3 : 1);
        qkey = get(vector, bytes_at(0, 4));
        remote_qp = get(vector, bytes_at(9, 3));
        route = Route::of_datagram(vector);
    }
    pieces = Pieces(rest);
}

bool SendRequest::is_send() const {
    return operation == Operation::kSend || operation == Operation::kSendWithImmediate ||
           operation == Operation::kSendWithInvalidate;
}

bool SendRequest::is_write() const {
    return operation == Operation::kWrite || operation == Operation::kWriteWithImmediate;
}

bool SendRequest::is_atomic() const {
    return operation == Operation::kCompareAndSwap || operation == Operation::kFetchAndAdd;
}

bool SendRequest::suits(qp::Service service) const {
    if (operation == Operation::kNop) return true;
    const bool umr = operation == Operation::kUmr;
    switch (service) {
        case qp::kRc:
            return umr || is_send() || is_write() || fetches();
        case qp::kUc:
            return umr || is_send() || is_write();
        case qp::kRegistration:
            return umr;
        default:
            return is_send() && operation != Operation::kSendWithInvalidate;
    }
}

}  // namespace verbshare::sim::model
