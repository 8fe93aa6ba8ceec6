#pragma once

#include <atomic>
#include <cstdint>

#include "base/result.h"

namespace verbshare::lease {

// Makes the loaded library `soname` call `replacement` in place of the function `symbol`, and first
// stores in `previous` what it called until now. Call it from one thread at a time, and never again
// after a success.
Result<> repoint_import(const char* soname, const char* symbol, void* replacement, void*& previous);

template <typename Function>
Result<> repoint_import(const char* soname, const char* symbol, Function* replacement,
                        Function*& previous) {
    return repoint_import(soname, symbol, reinterpret_cast<void*>(replacement),
                          reinterpret_cast<void*&>(previous));
}

// The same in every loaded object that links `soname` and calls `symbol`, where that is possible.
// `original` is that library's function. The first slot's old value goes into `next`, for the
// replacement to call. Slots that somebody else has repointed since then are left, since that hook
// calls this one. Not under the ProcessLock.
void repoint_in_dependents(const char* soname, const char* symbol, void* original,
                           void* replacement, std::atomic<void*>& next);
// How many objects this process has ever loaded.
uint64_t count_loads();

}  // namespace verbshare::lease
