#include "native/preload/hooks.h"

#include "native/lease/page_budget.h"
#include "native/lease/process.h"
#include "native/preload/commands.h"
#include "native/preload/nodes.h"

namespace verbshare::preload {
namespace {

constexpr Hooks kHooks{open_node, stat_node, send_command, lease::budget_or_forward};

// The lock's first use adds our fork handlers. That must be before the library adds its own: its
// verbs come through here, so a fork must wait for them before it takes our lock. It also sets up
// our thread-locals, for which a glibc before 2.35 would take the dynamic linker's lock under ours.
[[gnu::constructor]] void use_lock_first() {
    const lease::ProcessLock lock;
}

}  // namespace

const Hooks* hooks_to_open_node() {
    return &kHooks;
}

const Hooks* hooks_to_stat_node() {
    return &kHooks;
}

const Hooks* current_hooks() {
    return &kHooks;
}

}  // namespace verbshare::preload

const verbshare::preload::Hooks* verbshare_preload_hooks() {
    return &verbshare::preload::kHooks;
}
