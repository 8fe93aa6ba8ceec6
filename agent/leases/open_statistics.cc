#include "agent/leases/open_statistics.h"

namespace verbshare {
namespace {

enum Series : uint8_t { kOk, kRefused, kTimeout, kFailed };
constexpr std::array kSeriesNames{"ok", "refused", "timeout", "failed"};
constexpr std::array kBounds{0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 30.0};

Series series_of(int code) {
    if (code == 0) return kOk;
    if (code == ETIMEDOUT) return kTimeout;
    return code == ESTALE || code == EBUSY || code == EACCES ? kRefused : kFailed;
}

}  // namespace

pb::OpenStatistics no_opens() {
    pb::OpenStatistics totals;
    totals.mutable_bounds_seconds()->Assign(kBounds.begin(), kBounds.end());
    for (const char* name : kSeriesNames) {
        auto& series = *totals.add_series();
        series.set_result(name);
        series.mutable_cumulative_counts()->Resize(kBounds.size(), 0);
    }
    return totals;
}

void count_open(pb::OpenStatistics& totals, int code, Clock::duration took) {
    const double seconds = std::chrono::duration<double>(took).count();
    auto& series = *totals.mutable_series(series_of(code));
    series.set_count(series.count() + 1);
    series.set_sum_seconds(series.sum_seconds() + seconds);
    for (size_t i = 0; i < kBounds.size(); ++i) {
        if (seconds <= kBounds[i]) ++series.mutable_cumulative_counts()->at(static_cast<int>(i));
    }
}

}  // namespace verbshare
