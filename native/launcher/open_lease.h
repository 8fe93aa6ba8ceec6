#pragma once

#include <verbshare.h>

#include <cstdlib>
#include <cstring>
#include <memory>

#include "native/launcher/container.h"
#include "native/lease/registers.h"

namespace verbshare::launcher {

// The failure of the library call that has just returned `result`.
inline Error last_error(int result) {
    return {-result, Text<767>(verbshare_last_error()), strlen(verbshare_last_fix())};
}

// The lease as a program that links the library has it.
class OpenLease {
public:
    static Result<OpenLease> open() {
        // It then takes no page from the container's own programs.
        setenv(lease::kNoBlueFlameVariable, "1", 1);
        verbshare_lease* lease = nullptr;
        const int result = verbshare_open(nullptr, &lease);
        if (result != 0) return explain_debug_container(last_error(result));
        return OpenLease(lease);
    }

    // Null past the last.
    const verbshare_device* device(uint32_t index) const {
        const verbshare_device* device = nullptr;
        return verbshare_get_device(lease_.get(), index, &device) == 0 ? device : nullptr;
    }

private:
    explicit OpenLease(verbshare_lease* lease) : lease_(lease, verbshare_close) {}

    std::unique_ptr<verbshare_lease, decltype(&verbshare_close)> lease_;
};

}  // namespace verbshare::launcher
