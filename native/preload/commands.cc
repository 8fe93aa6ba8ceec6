#include "native/preload/commands.h"

#include "native/lease/holding.h"
#include "native/preload/complain.h"
#include "uverbs/command.h"

namespace verbshare::preload {
namespace {

// Linux 6.15's UVERBS_ATTR_GET_CONTEXT_FD_ARR, whose fds give a new context more rights.
constexpr uint16_t kCapabilityFds = 2;

struct SameOutput {
    uint16_t get_context;
    uint16_t query_context;
};
constexpr std::array<SameOutput, 3> kOutputs{{
    {UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, UVERBS_ATTR_QUERY_CONTEXT_NUM_COMP_VECTORS},
    {UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, UVERBS_ATTR_QUERY_CONTEXT_CORE_SUPPORT},
    {UVERBS_ATTR_UHW_OUT, MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX},
}};

void explain(const Error& error) {
    complain_once(error.message.view());
}

// Answers GET_CONTEXT, which a context accepts only once, with QUERY_CONTEXT. The latter has the
// same outputs under other ids, and no inputs.
int join_context(int fd, ib_uverbs_ioctl_hdr& request, const lease::IoctlChain& chain) {
    if (uverbs::find_attribute(request, kCapabilityFds) != nullptr) {
        complain_once("a lease's context takes no RDMA capabilities; open the device without fds");
        errno = EPERM;
        return -1;
    }
    alignas(ib_uverbs_ioctl_hdr)
        std::array<std::byte, sizeof request + kOutputs.size() * sizeof(ib_uverbs_attr)>
            storage{};
    auto& query = *reinterpret_cast<ib_uverbs_ioctl_hdr*>(storage.data());
    query.object_id = UVERBS_OBJECT_DEVICE;
    query.method_id = UVERBS_METHOD_QUERY_CONTEXT;
    query.driver_id = request.driver_id;
    for (const SameOutput& output : kOutputs) {
        const ib_uverbs_attr* wanted = uverbs::find_attribute(request, output.get_context);
        if (wanted == nullptr) continue;
        query.attrs[query.num_attrs] = *wanted;
        query.attrs[query.num_attrs++].attr_id = output.query_context;
    }
    query.length = sizeof query + query.num_attrs * sizeof(ib_uverbs_attr);
    if (lease::lend_or_forward(fd, RDMA_VERBS_IOCTL, &query, chain) != 0) return -1;
    for (const SameOutput& output : kOutputs) {
        if (ib_uverbs_attr* wanted = uverbs::find_attribute(request, output.get_context)) {
            wanted->flags = uverbs::find_attribute(query, output.query_context)->flags;
        }
    }
    return 0;
}

[[gnu::noinline]] int get_context(int fd, ib_uverbs_ioctl_hdr& command, IoctlCall forward) {
    const lease::IoctlChain chain{
        .forward = forward, .explain = explain, .opening = lease::Opening::kOpened};
    if (lease::Holding::find_context(fd).holding) return join_context(fd, command, chain);
    return lease::lend_or_forward(fd, RDMA_VERBS_IOCTL, &command, chain);
}

}  // namespace

int send_command(int fd, unsigned long request, void* argument, IoctlCall forward) {
    if (static_cast<uint32_t>(request) != RDMA_VERBS_IOCTL || argument == nullptr) {
        return forward(fd, request, argument);
    }
    using uverbs::is_method;
    auto& command = *static_cast<ib_uverbs_ioctl_hdr*>(argument);
    if (is_method(command, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT)) {
        return get_context(fd, command, forward);
    }
    return lease::lend_or_forward(fd, request, argument, {forward, explain});
}

}  // namespace verbshare::preload
