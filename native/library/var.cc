#include "native/library/errors.h"
#include "native/library/lease.h"
#include "native/library/mapping.h"
#include "native/library/token.h"
#include "uverbs/objects.h"

namespace verbshare::library {
namespace {

struct Var : verbshare_var {
    explicit Var(Device& on) : verbshare_var{.device = &on}, owner(on) {}

    Device& owner;
    Mapping mapping;
    std::optional<lease::TableLocks> use;  // lets the agent report the VAR as used
};

Result<> map_page(Device& device, const wire::Page& page, uint32_t index, verbshare_var** result) {
    if (auto own = device.lease.check_process(); !own) return own;
    auto var = lease::make_owned<Var>(device);
    if (!var) return lease::no_memory();
    if (index != VERBSHARE_NO_INDEX) {
        auto locks = lease::TableLocks::open(device.held);
        if (!locks) return locks.error();
        if (auto locked = locks->lock_shared(wire::mapped_var_slot(index)); !locked) return locked;
        var->use = std::move(*locks);
    }
    if (!var->mapping.map(device.held.uverbs.get(), page.length, page.mmap_offset)) {
        return device.held.failure("mmap of the VAR", errno);
    }
    var->doorbell = var->mapping.start() + page.doorbell_offset;
    var->mmap_offset = page.mmap_offset;
    var->length = page.length;
    var->page_id = page.id;
    var->handle = page.handle;
    var->index = index;
    ++device.lease.vars;
    *result = var.release();
    return {};
}

Result<> map_index(Device& device, uint32_t index, verbshare_var** result) {
    if (index >= device.var_units) {
        return fail(EDQUOT, "VAR ", index, " is past the lease's ", device.var_units, " on ",
                    device.held.label())
            .with_fix(lease::quota_fix(device.held, lease::Kind::kVar));
    }
    return map_page(device, device.held.table.vars()[index], index, result);
}

Result<> map_handle(Device& device, uint32_t handle, verbshare_var** result) {
    if (!device.lease.var_query) {
        return fail(EOPNOTSUPP, "the VAR query is off, since no upstream kernel has it")
            .with_fix(
                "use verbshare_map_var, or on a patched kernel open with VERBSHARE_OPEN_VAR_QUERY");
    }
    const auto found = uverbs::query_var(device.held.uverbs.get(), handle);
    if (found.code() == EPROTONOSUPPORT) {
        return fail(EOPNOTSUPP, "this kernel has no MLX5_IB_METHOD_VAR_OBJ_QUERY for ",
                    device.held.label())
            .with_fix("use verbshare_map_var");
    }
    if (found.code() == ENOENT || found.code() == EINVAL) {
        return fail(ESTALE, "handle ", handle, " is not a VAR of the lease on ",
                    device.held.label());
    }
    if (!found) return device.held.failure("the VAR query", found.code());

    // Only the agent knows where a doorbell sits in a page that is larger than a VAR.
    const auto vars = device.held.table.vars();
    const auto known = std::ranges::find_if(vars, [&](const wire::Page& var) {
        return var.handle == handle && var.mmap_offset == found->mmap_offset;
    });
    const wire::Page page{.handle = handle,
                          .id = found->page_id,
                          .length = found->length,
                          .doorbell_offset = known != vars.end() ? known->doorbell_offset : 0,
                          .mmap_offset = found->mmap_offset};
    return map_page(device, page, known != vars.end() ? known - vars.begin() : VERBSHARE_NO_INDEX,
                    result);
}

Result<> unmap(Var* var) {
    --var->owner.lease.vars;
    lease::Free()(var);
    return {};
}

Result<> export_var(const Var& var, verbshare_token* token) {
    if (var.index == VERBSHARE_NO_INDEX) {
        return fail(EINVAL, "only the lease's own VARs have tokens")
            .with_fix("send this one's handle");
    }
    *token = encode_token({.kind = TokenKind::kVar,
                           .lease_id = var.owner.held.header().lease_id,
                           .handle = var.index});
    return {};
}

Result<> import_var(verbshare_lease& owner, const verbshare_token& bytes, verbshare_var** result) {
    const auto token = redeem_token(owner, bytes, TokenKind::kVar);
    if (!token) return token.error();
    return map_index(*token->device, token->fields.handle, result);
}

}  // namespace
}  // namespace verbshare::library

using namespace verbshare::library;

int verbshare_map_var(const verbshare_device* device, uint32_t index, verbshare_var** var) {
    return run_call(__func__, {device, var},
                    [&] { return map_index(Device::of(device), index, var); });
}

int verbshare_map_var_handle(const verbshare_device* device, uint32_t handle, verbshare_var** var) {
    return run_call(__func__, {device, var},
                    [&] { return map_handle(Device::of(device), handle, var); });
}

int verbshare_unmap_var(verbshare_var* var) {
    return run_call(__func__, {var}, [&] { return unmap(static_cast<Var*>(var)); });
}

int verbshare_export_var(const verbshare_var* var, verbshare_token* token) {
    return run_call(__func__, {var, token},
                    [&] { return export_var(*static_cast<const Var*>(var), token); });
}

int verbshare_import_var(verbshare_lease* lease, const verbshare_token* token,
                         verbshare_var** var) {
    return run_call(__func__, {lease, token, var}, [&] { return import_var(*lease, *token, var); });
}
