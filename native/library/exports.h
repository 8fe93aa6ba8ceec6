#pragma once

#include <cstdint>

#include "native/library/lease.h"

// What makes a token stale. Handles and keys are reused, so they cannot tell an object from its
// successor. Each export therefore has a random serial, which is a byte of the lease's table far
// above its slots, and the exporter keeps that byte locked for as long as the object lives.
namespace verbshare::library {

// Under the ProcessLock.
Result<uint64_t> begin_export(Device& device);
void end_export(Device& device, uint64_t serial);
// An importer asks after it has taken the object, so that it cannot have taken a successor.
bool is_exported(const Device& device, uint64_t serial);

// The serial of an MR, which is the same until it is deregistered or registered anew.
Result<uint64_t> export_mr(Device& device, const ibv_mr& mr);
// Sees each of libibverbs' commands before the kernel does, since ibv_dereg_mr and ibv_rereg_mr
// tell nobody else. Afterwards would be too late: the handle may have a successor by then.
void revoke_if_ending_mr(int fd, unsigned long request, void* argument);
void revoke_all(Device& device);

}  // namespace verbshare::library
