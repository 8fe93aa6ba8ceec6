#pragma once

#include "base/result.h"
#include "native/lease/claims.h"
#include "native/lease/owner.h"

// Lending: libmlx5's requests for UAR pages and VARs are answered from a lease's table.
//
// An ibv_context borrows when its thread sends QUERY_CONTEXT and then asks for its non-cached page,
// as ibv_import_device does, on an fd that is the context of an open Holding. It then keeps that
// Holding open, and its claims, until ibv_close_device gives the page back. Code that turns
// GET_CONTEXT into QUERY_CONTEXT must pass the new command through lend_or_forward.
//
// The library and the preload each have a copy of this code. The first copy that sees a context
// begin answers for it, and the table's locks keep the contexts of both apart.
namespace verbshare::lease {

struct IoctlChain {
    // Takes whatever is not answered here.
    IoctlCall forward;
    // Gets the reason for a failure on a lease's fd, which errno alone would lose: EDQUOT past the
    // quota, ENOMEM for memlock, and so on. No lock is held.
    void (*explain)(const Error& error);
    // Of the pages for a context's QPs outside a TD.
    Reservation reservation = Reservation::kFirm;
    Opening opening = Opening::kImported;
};

// Stands in for ioctl(2), on any fd and from any thread. It may be reentered through `chain`.
int lend_or_forward(int fd, unsigned long request, void* argument, const IoctlChain& chain);

// Whether this thread has begun an ibv_context that will borrow through this copy.
bool start_borrowing();
// For that context. False if the lease has too few pages left.
bool reserve_for_new_context(uint32_t pages);

// For an export or import that sends no command. An export does not name its context, so it counts
// for each of this process's that has such an object.
void keep_exported(uverbs::Object type, uint32_t handle);
void keep_imported(int fd, uverbs::Object type, uint32_t handle);

// Whether an ibv_context on `fd` borrows through this copy.
bool borrows_pages(int fd);

// The live CQs of the ibv_contexts that borrow on `fd`. No QP or WQ outlives its CQ.
uint32_t count_completion_queues(int fd);

}  // namespace verbshare::lease
