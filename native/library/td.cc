#include "native/library/context.h"
#include "native/library/errors.h"
#include "native/library/lease.h"

namespace verbshare::library {
namespace {

struct Td : verbshare_td {
    explicit Td(Device& owner) : verbshare_td{}, device(owner) {}

    Device& device;
};

ibv_pd* alloc_parent_domain(const Td& td) {
    ibv_parent_domain_init_attr attr{.pd = td.device.pd, .td = td.td};
    return ibv_alloc_parent_domain(td.device.context, &attr);
}

Result<> alloc_td(Device& device, verbshare_td** result) {
    if (auto own = device.lease.check_process(); !own) return own;
    // A spare register needs no command, so nothing else would notice a reset.
    if (auto alive = device.held.check(); !alive) return alive;
    // Without BlueFlame, rdma-core 60 and later would make TDs that all share one register.
    if (!device.held.has_blueflame()) return lease::no_blueflame(device.held);
    auto td = lease::make_owned<Td>(device);
    if (!td) return lease::no_memory();

    forget_explanation();
    const lease::Unforkable unforkable;
    ibv_td_init_attr attr{};
    td->td = ibv_alloc_td(device.context, &attr);
    if (td->td == nullptr) return verb_failure(device.held, "ibv_alloc_td", errno);
    td->pd = alloc_parent_domain(*td);
    if (td->pd == nullptr) {
        const int code = errno;
        ibv_dealloc_td(td->td);
        return device.held.failure("ibv_alloc_parent_domain", code);
    }
    ++device.lease.tds;
    *result = td.release();
    return {};
}

// Neither verb goes to the kernel.
Result<> dealloc_domains(Td& td) {
    const lease::Unforkable unforkable;
    if (td.pd != nullptr && ibv_dealloc_pd(td.pd) != 0) {
        return fail(EBUSY, "a queue on ", td.device.held.label(), " still uses the TD")
            .with_fix("destroy it first");
    }
    if (ibv_dealloc_td(td.td) != 0) {
        td.pd = alloc_parent_domain(td);
        return fail(EBUSY, "another parent domain on ", td.device.held.label(),
                    " still uses the TD")
            .with_fix("free it with ibv_dealloc_pd first");
    }
    return {};
}

Result<> free_td(Td* td) {
    const auto freed = dealloc_domains(*td);
    // A QP that is the parent's, or that a reset has ended, cannot be destroyed. It would keep the
    // lease open for good.
    if (!freed && !td->device.lease.origin.inherited() && !td->device.held.was_reset())
        return freed;
    --td->device.lease.tds;
    lease::Free()(td);
    return {};
}

}  // namespace
}  // namespace verbshare::library

using namespace verbshare::library;

int verbshare_alloc_td(const verbshare_device* device, verbshare_td** td) {
    return run_call(__func__, {device, td}, [&] { return alloc_td(Device::of(device), td); });
}

int verbshare_free_td(verbshare_td* td) {
    return run_call(__func__, {td}, [&] { return free_td(static_cast<Td*>(td)); });
}
