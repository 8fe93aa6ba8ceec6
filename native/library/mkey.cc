#include "native/library/mkey.h"

#include <endian.h>

#include <ctime>

namespace verbshare::library {
namespace {

// create_mkey_in and create_mkey_out of the kernel's mlx5_ifc.h, as big-endian words.
enum InputWord : size_t {
    kOpcode = 0,
    kUmemValid = 3,
    kAccess = 4,
    kQpAndVariant = 5,
    kPd = 7,
    kStart = 8,
    kLength = 10,
    kUmemId = 25,
    kInputWords = 68,
};
enum OutputWord : size_t { kStatus = 0, kSyndrome = 1, kIndex = 2, kOutputWords = 4 };

constexpr uint32_t kCreateMkey = 0x200;
constexpr uint32_t kPageList = 1 << 8;
constexpr uint32_t kLocalReadWrite = 3 << 10;
constexpr uint32_t kRemoteRead = 1 << 12;
constexpr uint32_t kRemoteWrite = 1 << 13;
constexpr uint32_t kAnyQp = 0xffffff;

// The firmware reuses indexes. A key's low byte varies, so that a peer's late write to a freed
// buffer is unlikely to land in its successor. The clock keeps processes out of step.
uint8_t next_variant() {
    static std::atomic<uint32_t> counter = 0;
    uint32_t unset = 0;
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    counter.compare_exchange_strong(unset, now.tv_nsec / 1000);
    return ++counter;
}

}  // namespace

Result<Mkey> create_mkey(const Device& device, const verbshare_buffer& buffer) {
    uint32_t access = kPageList | kLocalReadWrite;
    if ((buffer.flags & VERBSHARE_BUFFER_REMOTE_READ) != 0) access |= kRemoteRead;
    if ((buffer.flags & VERBSHARE_BUFFER_REMOTE_WRITE) != 0) access |= kRemoteWrite;
    const uint8_t variant = next_variant();

    std::array<uint32_t, kInputWords> in{};
    in[kOpcode] = htobe32(kCreateMkey << 16);
    in[kUmemValid] = htobe32(1 << 30);
    in[kAccess] = htobe32(access);
    in[kQpAndVariant] = htobe32(kAnyQp << 8 | variant);
    in[kPd] = htobe32(device.pd_number);
    in[kStart] = htobe32(buffer.iova >> 32);
    in[kStart + 1] = htobe32(buffer.iova);
    in[kLength] = htobe32(buffer.length >> 32);
    in[kLength + 1] = htobe32(buffer.length);
    in[kUmemId] = htobe32(buffer.umem_id);

    std::array<uint32_t, kOutputWords> out{};
    mlx5dv_devx_obj* object =
        mlx5dv_devx_obj_create(device.context, in.data(), sizeof in, out.data(), sizeof out);
    if (object != nullptr) return Mkey{object, be32toh(out[kIndex]) << 8 | variant};
    if (errno != EREMOTEIO) return device.held.failure("CREATE_MKEY", errno);
    return fail(EREMOTEIO, "the firmware of ", device.held.label(), " refused CREATE_MKEY (status ",
                Hex{be32toh(out[kStatus]) >> 24}, ", syndrome ", Hex{be32toh(out[kSyndrome])}, ")")
        .with_fix("use ibv_reg_mr instead");
}

}  // namespace verbshare::library
