#include "native/library/errors.h"
#include "native/library/exports.h"
#include "native/library/lease.h"
#include "native/library/token.h"
#include "uverbs/objects.h"

namespace verbshare::library {
namespace {

bool is_imported(verbshare_lease& owner, const ibv_mr& mr) {
    const lease::ProcessLock lock;
    for (const Import* import = owner.imports; import != nullptr; import = import->next) {
        if (import->object == &mr) return true;
    }
    return false;
}

Result<> make_token(verbshare_lease& owner, const ibv_mr& mr, verbshare_token* token) {
    if (auto own = owner.check_process(); !own) return own;
    const auto found = owner.device_of(*mr.context);
    if (!found) return found.error();
    Device& device = **found;
    if (auto alive = device.held.check(); !alive) return alive;
    if (mr.pd->handle != device.held.header().pd_handle) {
        return fail(EINVAL, "the MR is on another PD").with_fix("register it on the lease's");
    }
    if (is_imported(owner, mr)) {
        return fail(EINVAL, "the MR was imported").with_fix("pass on the token that it came with");
    }
    const auto iova = uverbs::query_mr_iova(device.held.uverbs.get(), mr.handle);
    if (!iova) return device.held.failure("QUERY_MR", iova.code());
    const auto serial = export_mr(device, mr);
    if (!serial) return serial.error();
    *token = encode_token({.kind = TokenKind::kMr,
                           .lease_id = device.held.header().lease_id,
                           .serial = *serial,
                           .iova = *iova,
                           .length = mr.length,
                           .handle = mr.handle,
                           .lkey = mr.lkey,
                           .rkey = mr.rkey});
    return {};
}

Error stale_mr() {
    return fail(ESTALE,
                "the token's MR was deregistered or changed, or its exporter has closed the lease")
        .with_fix("export a live one");
}

Error lookup_failure(const Device& device, const char* call, int code) {
    return code == ENOENT || code == EINVAL ? stale_mr() : device.held.failure(call, code);
}

Result<> import_mr(verbshare_lease& owner, const verbshare_token& bytes, ibv_mr** result) {
    const auto token = redeem_token(owner, bytes, TokenKind::kMr);
    if (!token) return token.error();
    const auto& [fields, device] = *token;
    auto import = lease::make_owned<Import>(nullptr, device);
    if (!import) return lease::no_memory();

    const auto iova = uverbs::query_mr_iova(device->held.uverbs.get(), fields.handle);
    if (!iova) return lookup_failure(*device, "QUERY_MR", iova.code());
    ibv_mr* mr = ibv_import_mr(device->pd, fields.handle);
    if (mr == nullptr) return lookup_failure(*device, "ibv_import_mr", errno);
    // The fields catch what the exporter cannot see: another process that destroyed or changed it.
    if (!is_exported(*device, fields.serial) || mr->lkey != fields.lkey ||
        mr->rkey != fields.rkey || mr->length != fields.length || *iova != fields.iova) {
        ibv_unimport_mr(mr);
        return stale_mr();
    }
    mr->addr = reinterpret_cast<void*>(fields.iova);
    import->object = *result = mr;
    owner.add_import(std::move(import));
    return {};
}

Result<> unimport_mr(verbshare_lease& owner, ibv_mr* mr) {
    if (!owner.take_import(mr)) {
        return fail(EINVAL, "the MR is not from verbshare_import_mr on this lease");
    }
    ibv_unimport_mr(mr);
    return {};
}

}  // namespace
}  // namespace verbshare::library

using namespace verbshare::library;

int verbshare_export_mr(verbshare_lease* lease, ibv_mr* mr, verbshare_token* token) {
    return run_call(__func__, {lease, mr, token}, [&] { return make_token(*lease, *mr, token); });
}

int verbshare_import_mr(verbshare_lease* lease, const verbshare_token* token, ibv_mr** mr) {
    return run_call(__func__, {lease, token, mr}, [&] { return import_mr(*lease, *token, mr); });
}

int verbshare_unimport_mr(verbshare_lease* lease, ibv_mr* mr) {
    return run_call(__func__, {lease, mr}, [&] { return unimport_mr(*lease, mr); });
}
