#pragma once

// The pages that an ibv_context may take for QPs outside a TD.
//
// libmlx5 fixes that number when it opens the context, and fails a QP whose page is refused later.
// So the pages are reserved during the open, and libmlx5 is told to stay within them, by answering
// its calls of getenv. A context for which none is left is told to do without BlueFlame. Its QPs
// then ring the non-cached page that the whole container shares.
//
// The budget is the least that libmlx5 accepts, whatever the quota, because nothing says how many
// contexts and TDs are still to come. A user who knows asks for more with libmlx5's own variables.
namespace verbshare::lease {

using GetenvCall = char* (*)(const char* name);

// libibverbs has begun an ibv_context on `fd` in this thread, and libmlx5 is about to read its
// limits.
void expect_budget_on(int fd);

// Stands in for getenv(3). Outside the open of a lease's context, it gives what `forward` does.
char* budget_or_forward(const char* name, GetenvCall forward);

}  // namespace verbshare::lease
