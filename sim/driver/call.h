#pragma once

#include <rdma/rdma_user_ioctl_cmds.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "sim/driver/context.h"
#include "sim/protocol.h"

// One RDMA_VERBS_IOCTL, and the description of a method that it is checked against.
namespace verbshare::sim {

class Call;

struct AttributeSpec {
    enum Type { kIn, kOut, kHandle, kFd };

    AttributeSpec optional() const { return {id, type, shortest, longest, false}; }

    uint16_t id;
    Type type;
    uint16_t shortest = 0;
    uint16_t longest = 0;
    bool mandatory = true;
};

inline constexpr uint16_t kAnyLength = UINT16_MAX;

inline AttributeSpec input(uint16_t id, uint16_t shortest, uint16_t longest = 0) {
    return {id, AttributeSpec::kIn, shortest, std::max(shortest, longest)};
}
inline AttributeSpec output(uint16_t id, uint16_t shortest, uint16_t longest = 0) {
    return {id, AttributeSpec::kOut, shortest, std::max(shortest, longest)};
}
inline AttributeSpec constant(uint16_t id) {
    return input(id, 8);
}
inline AttributeSpec flags(uint16_t id) {
    return input(id, 4, 8);
}
// A handle that is named or made, or an fd that is made.
inline AttributeSpec handle(uint16_t id) {
    return {id, AttributeSpec::kHandle};
}
inline AttributeSpec event_fd(uint16_t id) {
    return {id, AttributeSpec::kFd, 0, 0, false};
}
// The driver's own request and response.
inline const AttributeSpec kDriverIn = input(UVERBS_ATTR_UHW_IN, 0, kAnyLength).optional();
inline const AttributeSpec kDriverOut = output(UVERBS_ATTR_UHW_OUT, 0, kAnyLength).optional();

struct Method {
    std::string_view kind;  // its name in call counts and planned failures
    uint16_t object;
    uint16_t id;
    void (*run)(Call&);
    std::vector<AttributeSpec> attributes;
};

// A command of the older write() interface, which arrives inside INVOKE_WRITE.
struct WriteCommand {
    std::string_view kind;
    uint32_t id;
    void (*run)(Call&);
    size_t request_size;
    size_t response_size;
};

struct Methods {
    std::vector<Method> ioctls;
    std::vector<WriteCommand> writes;
};

Methods device_methods();
Methods memory_methods();
Methods page_methods();
Methods queue_methods();
Methods qp_methods();
Methods devx_methods();

// Whether the device has that type of object at all.
bool has_object_type(const DeviceSpec& spec, uint64_t type);

class Call {
public:
    // Reads the attributes, and refuses those that the method does not allow.
    Call(Context& context, std::shared_ptr<const Memory> memory, const Request& request,
         const ib_uverbs_ioctl_hdr& header, const Method& method);

    // An fd in the attributes that the shim has not yet identified.
    std::optional<int> unidentified_fd() const;

    bool has(uint16_t id) const { return find(id) != nullptr; }
    size_t length(uint16_t id) const { return has(id) ? find(id)->len : 0; }
    uint64_t handle(uint16_t id) const { return find(id)->data; }
    // Empty if it is absent.
    Bytes bytes(uint16_t id) const;
    // Zero where the attribute is shorter or absent.
    template <typename T>
    T in(uint16_t id) const {
        const Bytes given = bytes(id);
        T value{};
        std::copy_n(given.begin(), std::min(given.size(), sizeof value),
                    reinterpret_cast<uint8_t*>(&value));
        return value;
    }
    template <typename T>
    std::shared_ptr<T> object(uint16_t id) const {
        return context.find<T>(handle(id));
    }
    // Null if it is absent.
    std::shared_ptr<EventQueue> queue(uint16_t id, EventQueue::Type type) const;

    // Each writes as much as there is room for, and nothing if the attribute is absent.
    void out_bytes(uint16_t id, const void* data, size_t size);
    // Fills the rest with zeros.
    template <typename T>
    void out(uint16_t id, const T& value) {
        Bytes padded(std::max(length(id), sizeof value));
        memcpy(padded.data(), &value, sizeof value);
        out_bytes(id, padded.data(), padded.size());
    }

    // Gives the object a handle, which is taken back unless the call finishes.
    uint32_t create(std::shared_ptr<Object> object);
    void create(uint16_t id, std::shared_ptr<Object> object);
    // The fd's number goes into the attribute itself, or to the start of an output.
    void return_fd(uint16_t id, Fd fd);

    struct Outcome {
        Fd fd;
        uint64_t fd_address = 0;
    };
    Outcome finish();
    void abandon();

    Context& context;
    Device& device;
    const std::shared_ptr<const Memory> memory;
    const Method& method;

private:
    const ib_uverbs_attr* find(uint16_t id) const;
    ib_uverbs_attr& at(uint16_t id) { return attributes_[positions_.at(id)]; }
    std::optional<uint64_t> inode_of(int64_t fd) const;

    const Request& request_;
    uint64_t address_;  // of the attributes
    std::vector<ib_uverbs_attr> attributes_;
    std::map<uint16_t, size_t> positions_;  // of those that the method knows
    std::optional<std::pair<uint32_t, uint16_t>> created_;
    Outcome outcome_;
};

// Runs a method that destroys the object in its first attribute.
void destroy_object(Call& call);

}  // namespace verbshare::sim
