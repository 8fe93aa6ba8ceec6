#include "native/preload/hooks.h"

#include "native/lease/page_budget.h"
#include "native/lease/process.h"
#include "native/preload/commands.h"
#include "native/preload/nodes.h"

namespace verbshare::preload {
namespace {

constexpr Hooks kHooks{open_node, stat_node, send_command, lease::budget_or_forward};

// The library's verbs come through here, so a fork must wait for them before it takes our lock.
[[gnu::constructor]] void watch_forks_first() {
    lease::watch_forks();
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

const verbshare::preload::Hooks verbshare_preload_hooks = verbshare::preload::kHooks;
