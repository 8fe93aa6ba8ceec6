#include "uverbs/command.h"

#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/ioctl.h>

#include <cstring>

namespace verbshare::uverbs {

Command::Command(const char* name, uint16_t object, uint16_t method) : name_(name) {
    header().length = sizeof(ib_uverbs_ioctl_hdr);
    header().object_id = object;
    header().method_id = method;
    header().driver_id = RDMA_DRIVER_MLX5;
}

Command& Command::add(uint16_t id, size_t length, uint64_t data) {
    ib_uverbs_attr attribute{};
    attribute.attr_id = id;
    attribute.len = length;
    attribute.flags = UVERBS_ATTR_F_MANDATORY;
    attribute.data = data;
    if (header().num_attrs == kMaxAttributes) __builtin_trap();
    header().attrs[header().num_attrs++] = attribute;
    header().length += sizeof attribute;
    return *this;
}

Command& Command::input(uint16_t id, std::span<const std::byte> bytes) {
    uint64_t data = 0;
    if (bytes.size() <= sizeof data) {
        memcpy(&data, bytes.data(), bytes.size());
    } else {
        data = reinterpret_cast<uintptr_t>(bytes.data());
    }
    return add(id, bytes.size(), data);
}

Command& Command::output(uint16_t id, std::span<std::byte> bytes) {
    return add(id, bytes.size(), reinterpret_cast<uintptr_t>(bytes.data()));
}

Result<> Command::run(int fd) {
    if (ioctl(fd, RDMA_VERBS_IOCTL, &header()) != 0) return fail_errno(name_);
    return {};
}

uint64_t Command::value(uint16_t id) {
    const ib_uverbs_attr* attribute = find_attribute(header(), id);
    return attribute != nullptr ? attribute->data : 0;
}

ib_uverbs_attr* find_attribute(ib_uverbs_ioctl_hdr& command, uint16_t id) {
    for (ib_uverbs_attr& attribute : std::span(&command.attrs[0], command.num_attrs)) {
        if (attribute.attr_id == id) return &attribute;
    }
    return nullptr;
}

bool write_output(ib_uverbs_attr* attribute, std::span<const std::byte> bytes) {
    if (attribute == nullptr) return false;
    void* target = reinterpret_cast<void*>(static_cast<uintptr_t>(attribute->data));
    memset(target, 0, attribute->len);
    memcpy(target, bytes.data(), std::min<size_t>(attribute->len, bytes.size()));
    attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
    return true;
}

}  // namespace verbshare::uverbs
