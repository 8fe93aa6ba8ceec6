#include "native/library/pd.h"

#include "native/library/errors.h"
#include "native/library/lease.h"

namespace verbshare::library {
namespace {

Result<> import_on(verbshare_lease& owner, ibv_context& context, ibv_pd** result) {
    if (auto own = owner.check_process(); !own) return own;
    const auto device = owner.device_of(context);
    if (!device) return device.error();
    auto import = lease::make_owned<Import>(nullptr, *device);
    if (!import) return lease::no_memory();
    const auto pd = import_pd((*device)->held, &context);
    if (!pd) return pd.error();
    import->object = *result = *pd;
    owner.add_import(std::move(import));
    return {};
}

Result<> unimport(verbshare_lease& owner, ibv_pd* pd) {
    auto import = owner.take_import(pd);
    if (!import) return fail(EINVAL, "the PD is not from verbshare_import_pd on this lease");
    if (owner.origin.inherited()) return {};
    if (auto idle = check_no_parent_domain(import->device->held, pd); !idle) {
        owner.add_import(std::move(import));
        return idle;
    }
    if (pd != nullptr) ibv_unimport_pd(pd);
    return {};
}

}  // namespace

Result<ibv_pd*> import_pd(const lease::HeldDevice& device, ibv_context* context) {
    ibv_pd* pd = ibv_import_pd(context, device.header().pd_handle);
    if (pd == nullptr) return device.failure("ibv_import_pd", errno);
    return pd;
}

// libmlx5 has no query for this, but ibv_dealloc_pd makes the same test before it goes to the
// kernel. With a handle that cannot exist, the kernel then refuses and nothing is destroyed.
Result<> check_no_parent_domain(const lease::HeldDevice& device, ibv_pd*& pd) {
    if (pd == nullptr) return {};
    const uint32_t handle = std::exchange(pd->handle, UINT32_MAX);
    const int code = ibv_dealloc_pd(pd);
    if (code == 0) {  // RDMAV_ALLOW_DISASSOC_DESTROY turns EIO into success
        pd = nullptr;
        return {};
    }
    pd->handle = handle;
    if (code != EBUSY) return {};
    if (device.was_reset()) {
        pd = nullptr;
        return {};
    }
    return fail(EBUSY, "a parent domain on ", device.label(), " still uses the PD")
        .with_fix("free it with ibv_dealloc_pd first");
}

}  // namespace verbshare::library

using namespace verbshare::library;

int verbshare_import_pd(verbshare_lease* lease, ibv_context* context, ibv_pd** pd) {
    return run_call(__func__, {lease, context, pd},
                    [&] { return import_on(*lease, *context, pd); });
}

int verbshare_unimport_pd(verbshare_lease* lease, ibv_pd* pd) {
    return run_call(__func__, {lease, pd}, [&] { return unimport(*lease, pd); });
}
