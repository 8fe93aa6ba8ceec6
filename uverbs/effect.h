#pragma once

#include <rdma/ib_user_verbs.h>

#include "uverbs/command.h"
#include "uverbs/objects.h"

namespace verbshare::uverbs {

// What someone else's command does to the objects of its context, if it succeeds. It points into
// the command.
class Effect {
public:
    enum class Kind : uint8_t { kNone, kCreate, kDestroy, kImport, kAttach, kDetach };

    // kNone for a command that lacks the attribute with the handle: the kernel refuses it.
    static Effect of(ib_uverbs_ioctl_hdr& command);

    // Of a create, only once it has succeeded.
    uint32_t handle() const;
    // Of kAttach and kDetach, whose requests are alike.
    ib_uverbs_attach_mcast group() const;

    Kind kind = Kind::kNone;
    Object type{};
    // Whether it creates a PD, memory or a key to memory, which serve QPs of any process.
    bool is_memory = false;
    // Of an MR that it creates.
    uint32_t pd_handle = 0;

private:
    static Effect of_method(ib_uverbs_ioctl_hdr& command);
    static Effect of_write(ib_uverbs_ioctl_hdr& command);

    const ib_uverbs_attr* attribute_ = nullptr;
    // For a command of the write() interface: its request or response, and the handle's place.
    const std::byte* bytes_ = nullptr;
    size_t offset_ = 0;
};

}  // namespace verbshare::uverbs
