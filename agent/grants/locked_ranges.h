#pragma once

#include <sys/types.h>

#include <cstddef>
#include <vector>

#include "base/result.h"

namespace verbshare {

struct ByteRange {
    off_t begin;
    off_t end;
};

// The parts of `within` that another description of the file has locked, in no order. It stops at
// `limit` ranges, or when a pod has made the search slow with a great many locks.
Result<std::vector<ByteRange>> locked_ranges(int fd, ByteRange within, size_t limit);

}  // namespace verbshare
