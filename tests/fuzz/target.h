#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

// Each fuzz target defines this. It returns 0, or aborts.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace verbshare::test {

// Unlike assert, it is there in every build.
inline void require(bool holds, const char* claim) {
    if (holds) return;
    fprintf(stderr, "false: %s\n", claim);
    abort();
}

}  // namespace verbshare::test
