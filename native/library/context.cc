#include "native/library/context.h"

#include <atomic>

#include "native/lease/import_slot.h"
#include "native/lease/lending.h"
#include "native/lease/page_budget.h"
#include "native/lease/registers.h"
#include "native/library/errors.h"
#include "native/library/exports.h"
#include "native/preload/hooks.h"

#pragma weak verbshare_load_preload

namespace verbshare::library {
namespace {

// verbshare_open imports every device, wanted or not, and must leave all the pages for TDs.
lease::IoctlChain chain{.explain = explain, .reservation = lease::Reservation::kYielding};
lease::GetenvCall forward_getenv = nullptr;
bool budgeting = false;  // under the ProcessLock
std::atomic<bool> lending = false;
thread_local uint64_t commands_seen;

// The first stage would load the preload in the middle of our first open. That is too late for the
// preload's fork handlers, which must be added before ours: see watch_forks().
[[gnu::constructor]] void load_preload_first() {
    if (verbshare_load_preload != nullptr) verbshare_load_preload();
}

int intercept(int fd, unsigned long request, void* argument) {
    ++commands_seen;
    revoke_if_ending_mr(fd, request, argument);
    return lease::lend_or_forward(fd, request, argument, chain);
}

char* intercept_getenv(const char* name) {
    return lease::budget_or_forward(name, forward_getenv);
}

Error not_listed(const lease::HeldDevice& device) {
    const Text<63> node("/dev/infiniband/", device.header().node.data());
    if (access(node.c_str(), F_OK) != 0) {
        return fail(ENODEV, "libibverbs does not list ", device.label(), ", because ", node,
                    " is missing")
            .with_fix("if the device came back under a new number, recreate the pod");
    }
    return fail(ENODEV, "libibverbs does not list ", device.label())
        .with_fix("the node's RDMA netns mode must be shared (rdma system show)");
}

Error import_failure(const lease::HeldDevice& device, int code, bool sent_commands) {
    if (const auto alive = device.check(); alive.code() == EIO) return alive.error();
    if (code == ENODEV && !sent_commands) return not_listed(device);
    const Error error = device.failure("ibv_import_device", code);
    if (getenv(lease::kTotalVariable) != nullptr || getenv(lease::kDedicatedVariable) != nullptr) {
        return error.with_fix("check that MLX5_NUM_LOW_LAT_UUARS < MLX5_TOTAL_UUARS <= 512");
    }
    return error;
}

}  // namespace

Result<> start_lending() {
    if (lending) return {};
    const lease::ProcessLock lock;
    if (lending) return {};
    if (!budgeting) {
        auto repointed =
            lease::repoint_import("libmlx5.so.1", "getenv", intercept_getenv, forward_getenv);
        if (!repointed) return repointed;
        budgeting = true;
    }
    auto repointed = lease::repoint_import("libibverbs.so.1", "ioctl", intercept, chain.forward);
    lending = static_cast<bool>(repointed);
    return repointed;
}

Result<ibv_context*> import_context(const lease::HeldDevice& device) {
    auto fd = duplicate(device.uverbs.get());
    if (!fd) return fd.error();
    forget_explanation();
    const uint64_t seen_before = commands_seen;
    const lease::Unforkable unforkable;
    ibv_context* context = ibv_import_device(fd->get());
    const int code = errno;
    const bool sent_commands = commands_seen != seen_before;

    // libibverbs owns the fd once it has found the device and its provider, even if it then fails.
    const bool never_began = !sent_commands && (code == ENODEV || code == EOPNOTSUPP);
    if (context != nullptr || !never_began) fd->release();
    if (context == nullptr) return import_failure(device, code, sent_commands);
    if (lease::borrows_pages(context->cmd_fd)) return context;

    // libmlx5 carries on without its non-cached page, and would fail later at the first CQ.
    ibv_close_device(context);
    if (!sent_commands) {
        return fail(EOPNOTSUPP, "libibverbs' commands bypass this library, so it cannot lend pages")
            .with_fix("load only one copy of libibverbs");
    }
    if (auto alive = device.check(); !alive) return alive.error();
    return verb_failure(device, "mapping the lease's doorbell page", ENOMEM);
}

Error verb_failure(const lease::HeldDevice& device, const char* verb, int code) {
    if (auto explained = explanation(); explained && explained->code == code) return *explained;
    return device.failure(verb, code);
}

}  // namespace verbshare::library
