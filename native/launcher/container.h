#pragma once

#include <sys/resource.h>

#include <optional>

#include "base/result.h"

// What /proc tells of the container that this process is in. Whatever cannot be read counts as
// absent.
namespace verbshare::launcher {

// Whether the process shares the PID namespace of a container with a grant, and has none itself, as
// under `kubectl debug --target`.
bool is_beside_a_grant();

// For a lease that did not open. A container of `kubectl debug` cannot be given resources, so where
// this may be one, the fix says to use `kubectl exec`.
Error explain_debug_container(const Error& failure);

// The memlock limit of the container's first process. One that the runtime starts later, for
// `kubectl exec`, does not inherit it.
std::optional<rlim_t> first_process_memlock();

// The process's SELinux context, such as system_u:system_r:container_t:s0:c1,c2.
std::optional<Text<255>> selinux_context();

enum class FirstStage { kNotListed, kNotLoaded, kLoaded };
inline constexpr const char* kPreloadList = "/etc/ld.so.preload";
inline constexpr const char* kFirstStageName = "libverbshare-first-stage.so";

// Whether kPreloadList turns the preload on for every process.
FirstStage first_stage();

}  // namespace verbshare::launcher
