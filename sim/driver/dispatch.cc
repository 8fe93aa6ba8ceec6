#include "sim/driver/dispatch.h"

#include <rdma/ib_user_ioctl_verbs.h>
#include <sys/mman.h>

#include "sim/driver/call.h"

namespace verbshare::sim {
namespace {

const Methods& all_methods() {
    static const Methods all = [] {
        Methods joined;
        for (const Methods& part : {device_methods(), memory_methods(), page_methods(),
                                    queue_methods(), qp_methods(), devx_methods()}) {
            std::ranges::copy(part.ioctls, std::back_inserter(joined.ioctls));
            std::ranges::copy(part.writes, std::back_inserter(joined.writes));
        }
        return joined;
    }();
    return all;
}

const Method kInvokeWrite{
    "",
    UVERBS_OBJECT_DEVICE,
    UVERBS_METHOD_INVOKE_WRITE,
    nullptr,
    {constant(UVERBS_ATTR_WRITE_CMD), input(UVERBS_ATTR_CORE_IN, 4, kAnyLength).optional(),
     output(UVERBS_ATTR_CORE_OUT, 0, kAnyLength).optional(), kDriverIn, kDriverOut}};

const Method& find_method(const DeviceSpec& spec, const ib_uverbs_ioctl_hdr& header) {
    const auto matches = [&](const Method& method) {
        return method.object == header.object_id && method.id == header.method_id;
    };
    if (matches(kInvokeWrite)) return kInvokeWrite;
    const auto found = std::ranges::find_if(all_methods().ioctls, matches);
    require(found != all_methods().ioctls.end() && has_object_type(spec, found->object) &&
                (found->kind != "query-var" || spec.var_query) &&
                (found->kind != "query-context" || spec.importable),
            EPROTONOSUPPORT);
    return *found;
}

// rdma-core probes for INVOKE_WRITE with a request that is too short, and expects ENOSPC.
const WriteCommand& find_write(const Call& call) {
    const auto& writes = all_methods().writes;
    const auto found =
        std::ranges::find(writes, call.in<uint64_t>(UVERBS_ATTR_WRITE_CMD), &WriteCommand::id);
    require(found != writes.end(), EOPNOTSUPP);
    require(call.length(UVERBS_ATTR_CORE_IN) >= found->request_size &&
                call.length(UVERBS_ATTR_CORE_OUT) >= found->response_size,
            ENOSPC);
    return *found;
}

Answer run_ioctl(Context& context, CallLog& log, const Request& request, Fd memory_fd) {
    const auto memory = std::make_shared<const Memory>(std::move(memory_fd), request.caller);
    ib_uverbs_ioctl_hdr header{};
    require(memory->read(request.address, &header, sizeof header), EFAULT);
    require(header.length <= kAdapterPage &&
                header.length == sizeof header + header.num_attrs * sizeof(ib_uverbs_attr),
            EINVAL);
    require(header.reserved1 == 0 && header.reserved2 == 0, EPROTONOSUPPORT);
    require(header.driver_id == RDMA_DRIVER_MLX5 && context.device.spec.is_mlx5(), EINVAL);
    const Method& method = find_method(context.device.spec, header);
    require(!context.ended(), EIO);

    Call call(context, memory, request, header, method);
    if (const auto fd = call.unidentified_fd()) return {{EBADF, *fd}};
    const WriteCommand* write = &method == &kInvokeWrite ? &find_write(call) : nullptr;
    const std::string_view kind = write != nullptr ? write->kind : method.kind;
    log.enter(kind);
    require(context.transport_domain || kind == "get-context", EINVAL);
    try {
        (write != nullptr ? write->run : method.run)(call);
        Call::Outcome outcome = call.finish();
        return {{.address = outcome.fd_address}, std::move(outcome.fd)};
    } catch (const Refusal&) {
        call.abandon();
        throw;
    }
}

Answer run_mmap(const Context& context, CallLog& log, const Request& request) {
    const Device& device = context.device;
    if (context.ended() || !device.bar) throw Refusal{EIO};
    log.enter("mmap");
    const Page* page = context.page_at(request.address);
    const uint64_t pages = (request.length + kAdapterPage - 1) / kAdapterPage;
    require(page != nullptr && (request.map_flags & MAP_SHARED) != 0 &&
                pages == device.spec.uars_per_page(),
            EINVAL);
    return {{.address = page->bar_offset}, device.bar->lend(page->tag)};
}

}  // namespace

CallLog::CallLog() : counts_{{"open", 0}, {"mmap", 0}} {
    for (const Method& method : all_methods().ioctls) {
        counts_[method.kind] = 0;
    }
    for (const WriteCommand& write : all_methods().writes) {
        counts_[write.kind] = 0;
    }
}

void CallLog::enter(std::string_view kind) {
    ++counts_.at(kind);
    if (!plan_ || (plan_->kind != "any" && plan_->kind != kind) || --plan_->calls_left > 0) return;
    const int error = plan_->error;
    plan_.reset();
    throw Refusal{error};
}

Result<> CallLog::plan_failure(const std::string& kind, uint64_t nth, int error) {
    if (kind != "any" && !counts_.contains(kind)) {
        std::string kinds = "any";
        for (const auto& entry : counts_) {
            kinds.append(", ").append(entry.first);
        }
        return fail(EINVAL, "unknown kind of call").with_fix("use ", kinds);
    }
    plan_ = {kind, nth, error};
    return {};
}

Answer dispatch(Context& context, CallLog& log, const Request& request, Fd memory) {
    try {
        switch (request.syscall) {
            case Syscall::kOpen:
                require(!context.ended(), EIO);
                log.enter("open");
                return {};
            case Syscall::kIoctl:
                return run_ioctl(context, log, request, std::move(memory));
            case Syscall::kMmap:
                return run_mmap(context, log, request);
        }
        return {{ENOSYS}};
    } catch (const Refusal& refusal) {
        return {{refusal.error}};
    }
}

}  // namespace verbshare::sim
