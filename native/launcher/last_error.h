#pragma once

#include <verbshare.h>

#include <cstring>

#include "base/result.h"

namespace verbshare::launcher {

// The failure of the library call that has just returned `result`.
inline Error last_error(int result) {
    return {-result, Text<767>(verbshare_last_error()), strlen(verbshare_last_fix())};
}

}  // namespace verbshare::launcher
