#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/result.h"

namespace verbshare::uverbs {

// One RDMA_VERBS_IOCTL. What it points to must outlive run().
class Command {
public:
    // `name` is for the error message.
    Command(const char* name, uint16_t object, uint16_t method);

    // A handle, fd or constant. For a new handle or fd, read value() afterwards.
    Command& handle(uint16_t id, uint64_t value = 0) { return add(id, 0, value); }
    Command& constant(uint16_t id, uint64_t value) { return add(id, sizeof value, value); }
    Command& input(uint16_t id, std::span<const std::byte> bytes);
    Command& output(uint16_t id, std::span<std::byte> bytes);

    template <typename T>
    Command& input_of(uint16_t id, const T& value) {
        return input(id, std::as_bytes(std::span(&value, 1)));
    }
    template <typename T>
    Command& output_of(uint16_t id, T& value) {
        return output(id, std::as_writable_bytes(std::span(&value, 1)));
    }

    Result<> run(int fd);
    uint64_t value(uint16_t id);

private:
    static constexpr size_t kMaxAttributes = 8;

    Command& add(uint16_t id, size_t length, uint64_t data);
    ib_uverbs_ioctl_hdr& header() { return *reinterpret_cast<ib_uverbs_ioctl_hdr*>(bytes_.data()); }

    const char* name_;
    alignas(ib_uverbs_ioctl_hdr) std::array<
        std::byte, sizeof(ib_uverbs_ioctl_hdr) + kMaxAttributes * sizeof(ib_uverbs_attr)> bytes_{};
};

inline bool is_method(const ib_uverbs_ioctl_hdr& command, uint16_t object, uint16_t method) {
    return command.object_id == object && command.method_id == method;
}

// For code that answers or rewrites someone else's command. Null if it has no such attribute.
ib_uverbs_attr* find_attribute(ib_uverbs_ioctl_hdr& command, uint16_t id);

// Fills an output attribute as the kernel would: zero-padded, and marked valid. False if it is
// null.
bool write_output(ib_uverbs_attr* attribute, std::span<const std::byte> bytes);

}  // namespace verbshare::uverbs
