#include "base/result.h"

#include <cstring>

namespace verbshare {

const char* describe_errno(int code) {
    const char* description = strerrordesc_np(code);
    return description != nullptr ? description : "Unknown error";
}

}  // namespace verbshare
