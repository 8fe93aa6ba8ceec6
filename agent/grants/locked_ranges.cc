#include "agent/grants/locked_ranges.h"

#include <fcntl.h>

#include <algorithm>

#include "base/thread_time.h"

namespace verbshare {

// The kernel names one lock in a range, whichever it meets first, so both sides are searched again.
Result<std::vector<ByteRange>> locked_ranges(int fd, ByteRange within, size_t limit) {
    constexpr int64_t kBudgetNs = 50'000'000;
    const int64_t deadline = limit > 1 ? thread_cpu_ns() + kBudgetNs : 0;
    std::vector<ByteRange> found;
    std::vector<ByteRange> unsearched{within};
    while (!unsearched.empty()) {
        const ByteRange range = unsearched.back();
        unsearched.pop_back();
        if (range.begin >= range.end) continue;
        struct flock lock {
            .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = range.begin,
            .l_len = range.end - range.begin
        };
        if (fcntl(fd, F_OFD_GETLK, &lock) != 0) return fail_errno("cannot read a file's locks");
        if (lock.l_type == F_UNLCK) continue;
        const bool runs_past = lock.l_len == 0 || lock.l_len > range.end - lock.l_start;
        found.push_back({std::max(range.begin, lock.l_start),
                         runs_past ? range.end : lock.l_start + lock.l_len});
        if (found.size() >= limit || thread_cpu_ns() > deadline) break;
        unsearched.push_back({range.begin, found.back().begin});
        unsearched.push_back({found.back().end, range.end});
    }
    return found;
}

}  // namespace verbshare
